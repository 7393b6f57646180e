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

static constexpr double kLaunchMicroseconds = 3.0;
/// Bytes per cycle from L2: to one SM, and for each SM when all of them ask.
static constexpr double kL2BytesAlone = 60, kL2BytesShared = 28;
static constexpr double kLoadedLatencyCycles = 2000;

/// Like a maximum, but resources that are nearly as scarce add a little.
static double join(std::initializer_list<double> times) {
  constexpr double power = 8;
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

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

/// The cycles that an SM needs for one block of K, once its operands are there.
static double getComputeCycles(const Products &products, const Pipeline &p,
                               const Gpu &gpu) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  double tensor = rows * columns * 64 / gpu.mmaPerCycle;

  // Each instruction reads both of its operands, at one line a cycle.
  double width = p.swapped ? rows : products.promotes ? p.getPanel() : columns;
  double reads = rows * columns / (64 * width) * (64 + width);
  double shared = reads + (rows + columns) / 2;
  if (!products.promotes)
    return join({tensor, shared}) + 10;

  // A warpgroup scales and adds while the other has the tensor cores.
  double panels = columns / p.getPanel();
  double adding = rows * columns / 128 / p.warpgroups * (p.swapped ? 1.3 : 1);
  double alone =
      std::max(tensor, shared) / p.warpgroups + adding + 130 * panels;
  return join({tensor, shared, alone});
}

double kiln::estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                      int64_t m) {
  const Products &products = *problem.products;
  double count = products.rhs.size();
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

  double compute = getComputeCycles(products, p, gpu);
  double stages = getStages(problem, p, gpu) * p.depth;
  auto getBlockCycles = [&](double busySms, Pair sharers) {
    double lines = p.tile[0] + p.tile[1] * count;
    double own = static_cast<double>(p.tile[0]) / sharers[1] +
                 p.tile[1] * count / sharers[0];
    return join({compute, 128 * lines / kL2BytesAlone,
                 128 * own * busySms / gpu.sms / kL2BytesShared,
                 kLoadedLatencyCycles / stages});
  };
  double points = p.tile[0] * p.tile[1];
  double epilogue = 500 + points * (problem.work + 3) / 128 *
                              (p.swapped ? 3 : 1) *
                              (p.warpgroups == 1 ? 1.5 : 1);
  double exchange = 1200 + points * count / 12;
  auto getWaveCycles = [&](double busyClusters, double ranks, Pair sharers) {
    return std::ceil(blocks / ranks) *
               getBlockCycles(busyClusters * size, sharers) +
           epilogue / ranks + (ranks > 1 ? exchange : 0) +
           (p.split > 1 ? kLoadedLatencyCycles / 2 : 0);
  };
  double cycles = wholeWaves * getWaveCycles(clusters, p.split, p.multicast);
  if (splitsTail)
    cycles += getWaveCycles(2 * last, 2, {1, 1});
  else if (last > 0)
    cycles += getWaveCycles(last, p.split, p.multicast);

  double memory = (countOperandBytes(problem, m) + countBytes(problem, m)) /
                  gpu.memoryBytesPerMicrosecond;
  // What a tile does after its last load is not hidden by anything.
  double tail = (compute * p.depth + epilogue / p.split) / 2;
  return kLaunchMicroseconds + tail / gpu.cyclesPerMicrosecond +
         join({cycles / gpu.cyclesPerMicrosecond, memory});
}
