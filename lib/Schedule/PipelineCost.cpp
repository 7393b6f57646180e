//===- PipelineCost.cpp - How long a pipeline takes -----------------------===//
//
// Tiles run in waves. Each wave goes along K at the pace of the slowest of the
// tensor cores, shared memory, the path from L2, and memory, which must deliver
// the wave's share of the operands.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;
using namespace kiln::wgmma;

namespace {

/// The cycles that an SM needs for one block of K, once its operands are there.
double getComputeCycles(const Products &products, const Pipeline &p,
                        const Gpu &gpu, const CostConstants &k) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  double tensor = rows * columns * 64 / gpu.mmaPerCycle;
  // Each instruction reads both of its operands, at one line a cycle.
  double width = p.swapped ? rows : products.promotes ? getPanel(p) : columns;
  double reads = rows * columns / (64 * width) * (64 + width);
  double shared = (reads + (rows + columns) / 2) * k.sharedSlack;

  // A warpgroup waits, scales and adds while the other has the tensor cores.
  double alone = std::max(tensor, reads) / p.warpgroups;
  if (!products.promotes)
    return join({tensor, shared, alone + k.stepCycles / p.depth},
                k.stepExponent);
  double sums = rows * columns / 128 / p.warpgroups;
  double panels = columns / getPanel(p) * getLayers(p);
  alone += k.promotedStepCycles / p.depth + sums * k.addingSlack +
           panels * (k.panelCycles +
                     k.stripCycles * (ceilDiv(getPanel(p), getStrip(p)) - 1));
  // Swapped, a thread reads a factor for every second sum.
  if (p.swapped)
    alone += k.swappedFactorCycles * rows * columns / getPanel(p);
  else if (products.hasColumnFactors()) {
    alone += sums * k.columnFactorSlack;
    shared += k.factorReadCycles * columns * p.warpgroups;
  }
  return join({tensor, shared, alone}, k.stepExponent);
}

double getCyclesPerByte(const Access &access, const Pipeline &p,
                        const CostConstants &k) {
  if (p.swapped)
    return k.swappedCyclesPerByte;
  if (!access.isStore)
    return k.loadCyclesPerByte;
  if (p.staged && canStage(access))
    return k.stagedCyclesPerByte;
  // Four lanes trade their pairs for wide stores only in groups of 32 columns.
  return p.tile[1] % 32 == 0 ? k.storeCyclesPerByte : k.narrowCyclesPerByte;
}

double getEpilogueCycles(const Problem &problem, const Pipeline &p,
                         const CostConstants &k) {
  double perPoint = (problem.work + 1) / 128 * k.epilogueSlack *
                    (p.warpgroups == 1 ? 1.5 : 1);
  for (const Access &access : problem.accesses)
    if (access.block == Pair{1, 1})
      perPoint += access.elementBytes * getCyclesPerByte(access, p, k);
  return k.epilogueCycles + perPoint * p.tile[0] * p.tile[1];
}

/// What tiles at the operands' edges cost the copy engine in each block of K:
/// lines that lie outside, and the further boxes that avoid more of those.
struct Edges {
  Edges() = default;
  Edges(const Problem &problem, const Pipeline &p, int64_t m, double waves) {
    const Products &products = *problem.products;
    for (int dim : {0, 1}) {
      int64_t extent = problem.extents[dim].at(m);
      int64_t span = p.tile[dim] * p.multicast[dim];
      int64_t units = std::max<int64_t>(ceilDiv(extent, span), 1);
      int64_t present = llvm::alignTo(extent, dim ? 1 : products.rowMultiple);
      int64_t beyond = std::max<int64_t>(units * span - present, 0);
      bool isKMajor = (dim ? products.rhs.front() : products.lhs).isKMajor;
      int64_t box = isKMajor ? kEdgeBoxRows : 64;
      int64_t lines =
          beyond % box + beyond / box * std::max<int64_t>(box - present, 0);
      double boxes = isKMajor && beyond >= box
                         ? ceilDiv(p.tile[dim] / p.multicast[1 - dim], box) - 1
                         : 0;
      // The busiest block has the edge in one of its waves at least, and in its
      // share of all.
      double operands = dim ? products.rhs.size() : 1;
      double share = operands / std::clamp<double>(waves, 1, units);
      busiestLines += share * lines;
      busiestBoxes += share * boxes;
    }
  }

  double busiestLines = 0, busiestBoxes = 0;
};

/// The instructions of the copy engine for one block of K.
double countBoxes(const Products &products, const Pipeline &p) {
  double boxes = products.lhs.isKMajor ? 1 : p.tile[0] / 64.0 / p.multicast[1];
  for (const Multiplicand &rhs : products.rhs)
    boxes += rhs.isKMajor ? 1 : p.tile[1] / 64.0 / p.multicast[0];
  return boxes;
}

/// Tiles that run at the same time.
struct Wave {
  double tiles;
  /// The blocks that split each tile's K.
  double ranks;
  Pair multicast;
};

/// What a pipeline has at every m.
struct Invariants {
  Invariants(const Problem &problem, const Pipeline &p, const Gpu &gpu,
             const CostConstants &k, const GemmPlan &plan)
      : stages(plan.stages), rows(plan.stage.getCodeBytes(0) / 128.0),
        columns(plan.stage.getCodeBytes(1) / 128.0),
        computeCycles(getComputeCycles(*problem.products, p, gpu, k)),
        epilogueCycles(getEpilogueCycles(problem, p, k)) {}

  double stages;
  /// The lines of 128 bytes in a block of K: of the left operand, and of all
  /// right ones.
  double rows, columns;
  double computeCycles, epilogueCycles;
};

/// One pipeline at one m.
class Run : Invariants {
public:
  Run(const Problem &problem, const Pipeline &p, const Gpu &gpu, int64_t m,
      const CostConstants &k, const Invariants &invariants)
      : Invariants(invariants), problem(problem), products(*problem.products),
        p(p), gpu(gpu), m(m), k(k),
        blocks(ceilDiv(products.k.at(m), products.getBlockElements())),
        otherBytes(countBytes(problem, m)) {
    for (int dim : {0, 1})
      tiles *= countClusters(dim, p.multicast) * p.multicast[dim];
    // A cluster stays within one group of 16 or 18 SMs, so large ones leave
    // gaps.
    int64_t size = p.getClusterSize();
    tilesPerWave =
        std::floor(gpu.sms * (size > 2 ? 0.91 : 1.0) / size) * size / p.split;
    edges = Edges(problem, p, m, countWaves());
  }

  double getCycles() const {
    double whole = std::floor(tiles / tilesPerWave);
    Wave wave = {tilesPerWave, static_cast<double>(p.split), p.multicast};
    double cycles = whole > 0 ? whole * getCycles(wave) : 0;
    wave.tiles = tiles - whole * tilesPerWave;
    if (p.splitTail && 2 * wave.tiles <= tilesPerWave)
      wave = {wave.tiles, 2, {1, 1}};
    if (wave.tiles > 0)
      cycles += getCycles(wave);
    // Over milliseconds, blocks that nothing ties together drift apart until L2
    // no longer holds what they share. The fit's timings are too short for
    // that.
    constexpr double firstSteps = 1500, lossPerStep = 6e-5, mostLoss = 0.15;
    if (products.promotes && p.getClusterSize() == 1)
      cycles *= 1 + std::clamp((whole * blocks - firstSteps) * lossPerStep, 0.0,
                               mostLoss);
    if (problem.precedesProducts)
      cycles += k.successorCycles *
                (wave.tiles > 0 ? wave.tiles * wave.ranks / gpu.sms : 1);
    // Blocks that split K do not stay, so each wave starts with an empty ring.
    if (p.split > 1)
      cycles += (countWaves() - 1) * k.restartCycles;
    return cycles +
           k.fillSteps * p.depth * 128 * (rows + columns) / k.l2BytesAlone;
  }

private:
  double countClusters(int dim, Pair multicast) const {
    return ceilDiv(problem.extents[dim].at(m), p.tile[dim] * multicast[dim]);
  }
  double countWaves() const {
    return std::max(std::ceil(tiles / tilesPerWave), 1.0);
  }
  /// The clusters that each ask L2 for the same weights.
  double countReaders(const Wave &wave) const {
    return std::clamp<double>(countClusters(0, wave.multicast), 1, p.getBand());
  }

  double getCycles(const Wave &wave) const {
    double pace = join({getSmPace(wave), getMemoryPace(wave)}, k.waveExponent);
    double cycles =
        std::ceil(blocks / wave.ranks) * pace + epilogueCycles / wave.ranks;
    if (wave.ranks > 1)
      cycles += (p.swapped ? k.swappedExchangeCycles : k.exchangeCycles) +
                p.tile[0] * p.tile[1] * products.rhs.size() *
                    (2 - 2 / wave.ranks) * k.exchangeCyclesPerSum;
    return cycles;
  }

  /// The cycles for one block of K, if memory keeps up.
  double getSmPace(const Wave &wave) const {
    bool merges = p.getClusterSize() == 1 && countReaders(wave) > 1;
    // Blocks start in step, and each further wave finds them further apart.
    double merged = std::lerp(
        1.0, products.promotes ? k.promotedMergedShare : k.mergedShare,
        1 / (1 + (countWaves() - 1) * blocks / k.unmergingSteps));
    double lines = rows * (wave.multicast[1] > 1 ? k.multicastShare : 1) +
                   columns * (wave.multicast[0] > 1 ? k.multicastShare
                              : merges              ? merged
                                                    : 1);
    double l2 = 128 * lines * wave.tiles * wave.ranks / gpu.sms /
                (products.promotes ? k.promotedL2BytesShared : k.l2BytesShared);
    double copy = 128 * lines / k.l2BytesAlone +
                  edges.busiestLines * k.missingLineCycles +
                  (countBoxes(products, p) + edges.busiestBoxes) * k.boxCycles;
    double compute = computeCycles;
    // A stage is filled and then used before it can be asked for again.
    double latency = (k.loadedLatencyCycles / p.depth + compute) / stages;
    if (wave.multicast != Pair{1, 1}) {
      compute += (products.promotes ? k.promotedMulticastCycles
                                    : k.multicastStepCycles) /
                 p.depth;
      copy += (rows + columns) * k.multicastLineCycles;
    }
    // Each line from L2 takes power from the tensor cores. Short timings hardly
    // show it, so it is not fitted: in long ones, multicast gains about 1%.
    constexpr double cyclesPerLine = 0.08;
    double power = cyclesPerLine *
                   (rows / wave.multicast[1] + columns / wave.multicast[0]);
    return join({compute, copy, l2, latency}, k.stepExponent) + power;
  }

  /// The cycles in which memory delivers one block of K to all of the wave.
  double getMemoryPace(const Wave &wave) const {
    double readers = countReaders(wave);
    double asked = wave.tiles * wave.ranks * stages * p.depth * 128 * columns /
                   (readers * wave.multicast[0]);
    // The logarithm of the excess, with a rounded knee.
    double excess = asked / k.enoughBytes, cube = excess * excess * excess;
    double drift = std::log(1 + cube * cube) / 6;
    // A stage takes this many times 128 adjacent bytes from a line of weights.
    bool isKMajor = products.rhs.front().isKMajor;
    double stretch = isKMajor ? p.depth : p.tile[1] / 64.0;
    double waste = k.shortReadBlocks / stretch +
                   (isKMajor ? k.driftShareAlongK : k.driftShare) * drift;
    if (p.getClusterSize() == 1)
      waste += k.neighbourRereadShare * (readers - 1) +
               (isKMajor ? k.rereadShareAlongK * (1 - 1 / readers) : 0);
    else
      waste += (wave.multicast[0] > 1 ? k.rereadShare : k.clusterRereadShare) *
               (1 - 1 / readers);

    double lines = problem.extents[0].at(m) +
                   columns / p.tile[1] * problem.extents[1].at(m) * (1 + waste);
    double bytes = 128 * lines + otherBytes / std::max(blocks, 1.0);
    return bytes * wave.tiles * wave.ranks / tiles /
           (gpu.memoryBytesPerMicrosecond * k.readSpeedup) *
           gpu.cyclesPerMicrosecond;
  }

  const Problem &problem;
  const Products &products;
  const Pipeline &p;
  const Gpu &gpu;
  int64_t m;
  const CostConstants &k;
  /// Along K.
  double blocks;
  /// What the epilogue moves.
  double otherBytes;
  double tiles = 1, tilesPerWave = 0;
  Edges edges;
};

} // namespace

Times wgmma::estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                      llvm::ArrayRef<int64_t> ms, const CostConstants &k) {
  Invariants invariants(problem, p, gpu, k, plan(problem, p, gpu));
  return llvm::map_to_vector(ms, [&](int64_t m) {
    return k.pipelineLaunchMicroseconds +
           (p.getClusterSize() > 1 ? k.clusterMicroseconds : 0) +
           Run(problem, p, gpu, m, k, invariants).getCycles() /
               gpu.cyclesPerMicrosecond;
  });
}
