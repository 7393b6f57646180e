//===- PipelineCost.cpp - How long a pipeline takes -----------------------===//
//
// The busiest SM works through its tiles at the pace of the slowest of the
// tensor cores, shared memory and the path from L2. All the while, memory must
// deliver each operand once.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Pipeline.h"
#include "kiln/Schedule/Tiling.h"

#include <cmath>

using namespace kiln;

namespace {

// Fitted to measurements on an H100; docs/schedules.md has the method.
constexpr double kLaunchMicroseconds = 2.63;
constexpr double kClusterMicroseconds = 0.182;
/// Bytes per cycle from L2: to one SM, and for each SM when all of them ask.
constexpr double kL2BytesAlone = 89.5;
constexpr double kL2BytesShared = 57.3;
/// What a multicast line costs L2, against two separate ones.
constexpr double kMulticastShare = 0.75;
constexpr double kLoadedLatencyCycles = 1220;
/// A row outside the operand costs the copy engine this many cycles.
constexpr double kMissingRowCycles = 3.27;
constexpr double kSharedSlack = 1.08;
constexpr double kStepCycles = 168;
constexpr double kPanelCycles = 16.9;
constexpr double kFactorCycles = 4.18;
constexpr double kAddingSlack = 0.134;
constexpr double kEpilogueCycles = 123;
constexpr double kEpilogueSlack = 0.251;
constexpr double kStoreCyclesPerByte = 0.0175;
constexpr double kExchangeCycles = 3740;
constexpr double kExchangeCyclesPerSum = 0.134;
constexpr double kRestartCycles = 3870;
/// The clock sinks by this share when all tensor cores are busy.
constexpr double kThrottling = 0.218;
/// Reads alone are faster than the mix that the GPU's table assumes.
constexpr double kReadSpeedup = 1.13;
/// What coupling two blocks' rings costs, as a share of their time.
constexpr double kMulticastSlack = 0.05;
/// What it gives back in power, if all lines are shared.
constexpr double kMulticastGain = 0.06;
/// What streaming weights loses, in shares of its time, if the left operand
/// fills half of each stage, and if several rows of tiles read the weights.
constexpr double kCrowdingShare = 0.0876;
constexpr double kRereadShare = 0.1;
/// And if all SMs were idle: their rings fill while the previous kernel drains.
constexpr double kIdleShare = 0.12;
/// What DRAM loses on each stretch of a weight's line, in 128 bytes.
constexpr double kShortReadBlocks = 0.141;

/// Like a maximum, but resources that are nearly as scarce add a little.
double join(std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times) {
    double fourth = time * time * time * time;
    sum += fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// The cycles that an SM needs for one block of K, once its operands are there.
double getComputeCycles(const Products &products, const Pipeline &p,
                        double tensor) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  // Each instruction reads both of its operands, at one line a cycle.
  double width = p.swapped ? rows : products.promotes ? p.getPanel() : columns;
  double reads = rows * columns / (64 * width) * (64 + width);
  double shared = (reads + (rows + columns) / 2) * kSharedSlack;

  // A warpgroup waits, scales and adds while the other has the tensor cores.
  double alone = std::max(tensor, reads) / p.warpgroups + kStepCycles / p.depth;
  // Swapped, a thread reads a factor for every second sum.
  if (products.promotes && p.swapped)
    alone += kFactorCycles * rows * columns / p.getPanel();
  if (products.promotes)
    alone += rows * columns / 128 / p.warpgroups * kAddingSlack +
             kPanelCycles * columns / p.getPanel();
  return join({tensor, shared, alone});
}

double getEpilogueCycles(const Problem &problem, const Pipeline &p) {
  double points = p.tile[0] * p.tile[1], bytes = 0;
  for (const Access &access : problem.accesses)
    if (access.block == Pair{1, 1} && !(p.staged && canStage(access)))
      bytes += points * access.elementBytes;
  double instructions = points / 128 * (problem.work + 1);
  return kEpilogueCycles + bytes * kStoreCyclesPerByte * (p.swapped ? 2 : 1) +
         instructions * kEpilogueSlack * (p.warpgroups == 1 ? 1.5 : 1);
}

} // namespace

double kiln::countOperandBytes(const Problem &problem, int64_t m) {
  if (!problem.products)
    return 0;
  const Products &products = *problem.products;
  double lines =
      problem.extents[0].at(m) + products.rhs.size() * problem.extents[1].at(m);
  return lines * products.k.at(m) * products.elementBytes;
}

double kiln::countFlops(const Problem &problem, int64_t m) {
  if (!problem.products)
    return 0;
  return 2.0 * problem.products->rhs.size() * problem.extents[0].at(m) *
         problem.extents[1].at(m) * problem.products->k.at(m);
}

double kiln::estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                      int64_t m) {
  const Products &products = *problem.products;
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  double blocks = ceilDiv(products.k.at(m), products.getBlockElements());
  double units = 1;
  for (int dim : {0, 1})
    units *=
        ceilDiv(problem.extents[dim].at(m), p.tile[dim] * p.multicast[dim]);

  // A cluster stays within one group of 16 or 18 SMs, so large ones leave gaps.
  int64_t size = p.getClusterSize();
  double clusters = std::floor(gpu.sms * (size > 2 ? 0.91 : 1.0) / size);
  double wholeWaves = std::floor(units / clusters);
  double last = units - wholeWaves * clusters;
  bool splitsTail = p.splitTail && last > 0 && 2 * last <= clusters;

  double tensor = rows * columns * 64 / gpu.mmaPerCycle;
  double compute = getComputeCycles(products, p, tensor);
  double inFlight = (getStages(problem, p, gpu) - 1) * p.depth;
  // Some block has the last rows in one wave at least, and in its share of all.
  int64_t present =
      llvm::alignTo(problem.extents[0].at(m), products.rowMultiple);
  int64_t rowUnits =
      ceilDiv(problem.extents[0].at(m), p.tile[0] * p.multicast[0]);
  double missingRows =
      std::clamp<double>(rowUnits * rows * p.multicast[0] - present, 0, rows) /
      std::clamp<double>(std::ceil(units / clusters), 1,
                         std::max<double>(rowUnits, 1));
  auto getBlockCycles = [&](double busy, Pair sharers) {
    double lines = rows * (sharers[1] > 1 ? kMulticastShare : 1) +
                   columns * (sharers[0] > 1 ? kMulticastShare : 1);
    return join({compute * (1 + kThrottling * busy * tensor / compute),
                 128 * (rows + columns) / kL2BytesAlone +
                     missingRows * kMissingRowCycles,
                 128 * lines * busy / kL2BytesShared,
                 kLoadedLatencyCycles / inFlight});
  };
  double epilogue = getEpilogueCycles(problem, p);
  auto getWaveCycles = [&](double busyClusters, double ranks, Pair sharers) {
    double exchange = (p.swapped ? kExchangeCycles / 4 : kExchangeCycles) +
                      rows * columns * kExchangeCyclesPerSum;
    return std::ceil(blocks / ranks) *
               getBlockCycles(busyClusters * size / gpu.sms, sharers) +
           epilogue / ranks + (ranks > 1 ? exchange : 0);
  };
  double cycles = wholeWaves * getWaveCycles(clusters, p.split, p.multicast);
  if (splitsTail)
    cycles += getWaveCycles(2 * last, 2, {1, 1});
  else if (last > 0)
    cycles += getWaveCycles(last, p.split, p.multicast);
  if (size > p.split)
    cycles *= 1 + kMulticastSlack -
              kMulticastGain * (p.multicast[0] > 1 ? columns : rows) /
                  (rows + columns);

  double waves = std::max(std::ceil(units / clusters), 1.0);
  double idle =
      1 - (splitsTail ? units + last : units) * size / (waves * gpu.sms);
  // A stage takes this many times 128 adjacent bytes from a line of weights.
  double stretch = products.rhs.front().isKMajor ? p.depth : p.tile[1] / 64.0;
  double waste = kShortReadBlocks / stretch + kIdleShare * idle +
                 kCrowdingShare * 2 * rows / (rows + columns) +
                 (rowUnits > 1 ? kRereadShare : 0);
  double memory = (countOperandBytes(problem, m) + countBytes(problem, m)) *
                  (1 + waste) / (gpu.memoryBytesPerMicrosecond * kReadSpeedup);
  // What a tile does after its last load is not hidden by anything.
  double tail = compute * p.depth + epilogue / p.split;
  // Blocks that split K do not stay, so each wave starts with an empty ring.
  double restarts = p.split > 1 ? (waves - 1) * kRestartCycles : 0;
  return kLaunchMicroseconds + (size > 1 ? kClusterMicroseconds : 0) +
         (restarts + join({cycles, memory * gpu.cyclesPerMicrosecond + tail})) /
             gpu.cyclesPerMicrosecond;
}
