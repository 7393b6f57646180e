//===- WgmmaCost.cpp - How long a pipeline takes on wgmma -----------------===//
//
// Tiles run in waves. Each wave goes along K at the pace of the slowest of the
// tensor cores, shared memory, the path from L2, and memory, which must deliver
// the wave's share of the operands.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Remainder.h"
#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;
using namespace kiln::wgmma;

namespace {

/// Set by hand from benchmarks/programs/qkv.mlir: what RoPE adds to each point
/// whose partner is in another warp, and to an unswapped tile that splits K.
constexpr double kPartnerCycles = 0.3, kRotatedSplitMicroseconds = 1.7;

/// Like a maximum, but resources that are nearly as scarce add a little. This
/// is the norm whose exponent is 2 to the power of `squarings`.
template <int squarings>
double join(std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times) {
    for (int i = 0; i < squarings; ++i)
      time *= time;
    sum += time;
  }
  for (int i = 0; i < squarings; ++i)
    sum = std::sqrt(sum);
  return sum;
}

/// The cycles that an SM needs for one block of K, once its operands are there.
double getComputeCycles(const Products &products, const Pipeline &p,
                        const Gpu &gpu, const CostConstants &k) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  double tensor = rows * columns * 64 / gpu.mmaPerCycle;
  auto [reads, writes, scales] = countSharedLines(products, p);
  double shared = transposes(p) ? reads * k.swappedReadCycles +
                                      writes * k.swappedWriteCycles +
                                      scales * k.rowScaleCycles
                                : (reads + writes / 2) * k.sharedSlack;

  // A warpgroup waits, scales and adds while the other has the tensor cores.
  double alone =
      std::max(tensor, reads) / p.warpgroups + k.stepCycles / p.depth;
  if (products.promotes && p.swapped)
    alone += transposes(p)
                 ? 0
                 : k.swappedFactorCycles * rows * columns / getPanel(p);
  else if (products.promotes && products.hasColumnFactors())
    alone += k.columnFactorCycles * rows * columns / 128 / p.warpgroups;
  // Each further span scales and adds every sum again, 128 of them a cycle.
  alone += static_cast<double>(countSpans(products) - 1) * rows * columns /
           128 * (products.hasColumnFactors() ? 2 : 1);
  return join<3>({tensor, shared, alone});
}

/// The same for a fine pipeline, from what the usual rule gives.
double refineComputeCycles(double cycles, const Products &products,
                           const Pipeline &p, const CostConstants &k) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  if (p.swapped && !transposes(p))
    return cycles * k.smallSlack;
  if (!products.promotes)
    return cycles;
  if (p.warpgroups == 3)
    return cycles + k.triplePromotionCycles * rows * columns / 128;
  return cycles * k.promotedSwappedSlack +
         (columns == getPanel(p) ? k.lonePanelCycles / p.depth : 0);
}

double getCyclesPerByte(const Access &access, const Pipeline &p,
                        const CostConstants &k) {
  if (p.swapped && !transposes(p))
    return k.epilogueCyclesPerByte + k.swappedCyclesPerByte;
  // Four lanes trade their pairs for wide stores only in groups of 32 columns.
  bool isNarrow = access.isStore && p.tile[1] % 32 != 0;
  return k.epilogueCyclesPerByte + (isNarrow ? k.narrowCyclesPerByte : 0);
}

double getEpilogueCycles(const Problem &problem, const Pipeline &p,
                         const CostConstants &k) {
  // An SM issues instructions for 128 threads in a cycle.
  double perPoint = (problem.work + 1) / 128;
  for (const Access &access : problem.accesses)
    if (access.block == Pair{1, 1})
      perPoint += access.elementBytes * getCyclesPerByte(access, p, k);
  if (p.swapped && !transposes(p) && rotates(problem))
    perPoint += kPartnerCycles;
  if (p.swapped && !transposes(p) && !problem.reductions.empty())
    perPoint += k.swappedReductionCycles;
  if (!transposes(p))
    return perPoint * p.tile[0] * p.tile[1];
  double products = problem.products->rhs.size();
  return (perPoint + products * k.transposeCyclesPerSum) *
         getTransposedLayout(p, /*parts=*/1).getShape()[0] * p.tile[1];
}

int64_t countResidentClusters(const Pipeline &p, const Gpu &gpu) {
  int64_t size = p.getClusterSize();
  return static_cast<int64_t>(gpu.sms * (size > 2 ? kClusterPacking : 1)) /
         size;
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
             const CostConstants &k)
      : computeCycles(getComputeCycles(*problem.products, p, gpu, k)),
        epilogueCycles(getEpilogueCycles(problem, p, k)),
        isFine(wgmma::isFine(problem, p)) {
    GemmPlan planned = plan(problem, p, gpu);
    stages = planned.stages;
    rows = planned.stage.getCodeBytes(0) / 128.0;
    columns = planned.stage.getCodeBytes(1) / 128.0;
    if (isFine)
      computeCycles =
          refineComputeCycles(computeCycles, *problem.products, p, k);
  }

  double stages;
  /// The lines of 128 bytes in a block of K: of the left operand, and of all
  /// right ones.
  double rows, columns;
  double computeCycles, epilogueCycles;
  bool isFine;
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
    keepClusters(countResidentClusters(p, gpu));
  }

  /// The clusters that would end it in one wave.
  int64_t getDemand() const {
    return static_cast<int64_t>(tiles) * p.getParts() / p.getClusterSize();
  }
  /// Leaves it so many clusters, while the other SMs idle or are busy too.
  void keepClusters(int64_t count, bool othersAreBusy = false) {
    if (int64_t demand = getDemand(); p.split == 1 && demand > 0)
      count = ceilDiv(demand, ceilDiv(demand, count));
    tilesPerWave = count * p.multicast[0] * p.multicast[1];
    isCrowded = othersAreBusy;
  }

  double getCycles() const {
    if (tiles == 0)
      return 0;
    double whole = std::floor(tiles / tilesPerWave);
    Wave wave = {tilesPerWave, static_cast<double>(p.split), p.multicast};
    double cycles = whole > 0 ? whole * getCycles(wave) : 0;
    wave.tiles = tiles - whole * tilesPerWave;
    if (p.splitTail && 2 * wave.tiles <= tilesPerWave)
      wave = {wave.tiles, 2, {1, 1}};
    if (wave.tiles > 0)
      cycles += getCycles(wave);
    if (products.promotes && p.getClusterSize() == 1)
      cycles *= 1 + k.untiedShare * (1 - 1 / countWaves());
    if (p.split > 1)
      cycles +=
          (countWaves() - 1) * k.restartMicroseconds * gpu.cyclesPerMicrosecond;
    return cycles;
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
    double pace = join<2>({getSmPace(wave), getMemoryPace(wave)});
    double cycles =
        std::ceil(blocks / wave.ranks) * pace + epilogueCycles / wave.ranks;
    if (wave.ranks > 1)
      cycles += p.tile[0] * p.tile[1] * products.rhs.size() *
                (2 - 2 / wave.ranks) * k.exchangeCyclesPerSum;
    if (wave.ranks > 1 && !p.swapped && rotates(problem))
      cycles += kRotatedSplitMicroseconds * gpu.cyclesPerMicrosecond;
    return cycles;
  }

  /// The cycles for one block of K, if memory keeps up.
  double getSmPace(const Wave &wave) const {
    bool merges = p.getClusterSize() == 1 && countReaders(wave) > 1;
    // Blocks start in step, and each further wave finds them further apart.
    double steps = (countWaves() - 1) * blocks;
    double merged = std::lerp(
        1.0, products.promotes ? k.promotedMergedFactor : k.mergedFactor,
        1 / (1 + k.unmergingRate * steps / 1000));
    double lines = rows * (wave.multicast[1] > 1     ? k.multicastFactor
                           : p.getClusterSize() == 1 ? k.mergedRowsFactor
                                                     : 1) +
                   columns * (wave.multicast[0] > 1 ? k.multicastFactor
                              : merges              ? merged
                                                    : 1);
    double copy = lines * k.copyCyclesPerLine;
    double l2 = lines * wave.tiles * wave.ranks / gpu.sms *
                k.crowdedCyclesPerLine *
                (products.promotes ? 1 + k.promotedCrowdingShare : 1);
    double compute = computeCycles;
    // A stage is filled and then used before it can be asked for again.
    double latency =
        (k.latencyMicroseconds * gpu.cyclesPerMicrosecond / p.depth + compute +
         (rows + columns) * k.fillCyclesPerLine) /
        stages;
    if (wave.multicast != Pair{1, 1} && products.promotes)
      compute += k.promotedMulticastCycles / p.depth;
    double power = k.powerCyclesPerLine *
                   (rows / wave.multicast[1] + columns / wave.multicast[0]);
    double idle = isCrowded ? 0 : 1 - wave.tiles * wave.ranks / gpu.sms;
    double slack = 1 / (1 + k.idleShare * idle);
    if (merges && (isFine || p.tile[0] < 128))
      slack *= std::lerp(1.0, k.loneRowsSlack,
                         std::min((countReaders(wave) - 1) / 7, 1.0));
    if (p.warpgroups == 3 && products.promotes)
      slack *= k.tripleSlack;
    return (join<3>({compute, copy, l2, latency}) + power) * slack;
  }

  /// The cycles in which memory delivers one block of K to all of the wave.
  double getMemoryPace(const Wave &wave) const {
    double readers = countReaders(wave);
    // A stage takes this many times 128 adjacent bytes from a line of weights.
    bool isKMajor = products.rhs.front().isKMajor;
    double stretch = isKMajor ? p.depth : p.tile[1] / 64.0;
    double waste = k.shortReadBlocks / stretch;
    if (!isKMajor) {
      double asked = wave.tiles * wave.ranks * stages * p.depth * 128 *
                     columns / (readers * wave.multicast[0]);
      waste += k.driftShare * std::log(join<3>({1, asked / kEnoughBytes}));
    }
    if (p.getClusterSize() == 1)
      waste += k.neighbourRereadShare * (readers - 1) +
               (isKMajor ? k.rereadShareAlongK * (1 - 1 / readers) : 0);
    else if (wave.multicast[0] == 1)
      waste += k.clusterRereadShare * (1 - 1 / readers);
    if (isFine)
      waste += k.fineRereadShare * (readers - 1);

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
  bool isCrowded = false;
};

/// The cycles at each of `ms` of a pipeline that has no remainder.
Times countCycles(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                  llvm::ArrayRef<int64_t> ms, const CostConstants &k) {
  Invariants invariants(problem, p, gpu, k);
  return llvm::map_to_vector(ms, [&](int64_t m) {
    return Run(problem, p, gpu, m, k, invariants).getCycles();
  });
}

Times countCycles(const Problem &problem, const Remainder &parts,
                  const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                  const CostConstants &k) {
  Invariants ofBulk(problem, parts.bulk, gpu, k),
      ofRest(problem, parts.rest, gpu, k);
  return llvm::map_to_vector(ms, [&](int64_t m) {
    int64_t left = m % parts.getRowMultiple();
    Run bulk(problem, parts.bulk, gpu, m - left, k, ofBulk),
        rest(problem, parts.rest, gpu, left, k, ofRest);
    auto [first, second] =
        parts.share<int64_t>({bulk.getDemand(), rest.getDemand()},
                             countResidentClusters(parts.bulk, gpu));
    bulk.keepClusters(first);
    rest.keepClusters(second, /*othersAreBusy=*/true);
    if (left == 0)
      return bulk.getCycles();
    double slack = parts.bulk.multicast[0] > 1 ? 1 : k.loneBulkSlack;
    return join<4>({bulk.getCycles() * slack, rest.getCycles() * k.restSlack}) +
           countOperandBytes(problem, left) * k.restRereadShare /
               gpu.memoryBytesPerMicrosecond * gpu.cyclesPerMicrosecond;
  });
}

} // namespace

Times wgmma::estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                      llvm::ArrayRef<int64_t> ms, const CostConstants &k) {
  Times times =
      p.remainder ? countCycles(problem, Remainder(problem, p, gpu), gpu, ms, k)
                  : countCycles(problem, p, gpu, ms, k);
  for (double &time : times)
    time = k.pipelineLaunchMicroseconds +
           (p.getClusterSize() > 1 ? k.clusterMicroseconds : 0) +
           (p.staged && !p.swapped ? k.stagedMicroseconds : 0) +
           time / gpu.cyclesPerMicrosecond;
  return times;
}
