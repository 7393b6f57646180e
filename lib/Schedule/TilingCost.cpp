//===- TilingCost.cpp - How long a tiling takes ---------------------------===//
//
// A kernel waits for memory, for the latency that too few resident blocks leave
// exposed, and for the scarcest of an SM's resources: the paths to L2 and
// through L1, instruction issue, and the starting of blocks. These hardly
// overlap until memory is saturated, and from there nothing gains.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Cost.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;

namespace {

constexpr double kSectorBytes = 32, kLineBytes = 128;

// From what ptxas allots to norms and quantizers.
constexpr double kBaseRegisters = 19, kClusterRegisters = 1.5;
constexpr double kRegistersPerSummand = 0.3, kRegistersPerResult = 1.5;

/// What one thread does for one tile.
struct Effort {
  const CostConstants &k;
  double instructions = k.baseInstructions;
  double registers = kBaseRegisters;
  /// For its whole warp.
  double l1Cycles = 0;
  double l2Bytes = 0;
  /// Waits that nothing else in the block hides.
  double stallCycles = k.loadStallCycles;
};

/// A tiling's digits along one dimension, for a tensor with blocks of `side`.
struct Digits {
  Digits(const Tiling &tiling, int dim, int64_t side) {
    auto keep = [&](int64_t size) {
      int64_t taken = std::min(size, side);
      side = ceilDiv(side, taken);
      return static_cast<double>(ceilDiv(size, taken));
    };
    vector = keep(tiling.vector[dim]);
    lanes = keep(tiling.lanes[dim]);
    warps = keep(tiling.warps[dim]);
    repeat = keep(tiling.repeat[dim]);
  }
  double getRegisters() const { return vector * repeat; }

  double vector, lanes, warps, repeat;
};

std::array<Digits, 2> getDigits(const Problem &problem, const Tiling &tiling,
                                Pair block) {
  block =
      getBlockInTile(problem, {tiling.getSide(0), tiling.getSide(1)}, block);
  return {Digits(tiling, 0, block[0]), Digits(tiling, 1, block[1])};
}

void addAccess(Effort &effort, const Problem &problem, const Tiling &tiling,
               const Access &access, bool aligned) {
  const CostConstants &k = effort.k;
  auto digits = getDigits(problem, tiling, access.block);
  const Digits &along = digits[access.contiguous],
               &across = digits[1 - access.contiguous];
  double bytes = access.elementBytes;
  double widest = aligned ? access.widths.aligned : access.widths.always;
  if (access.isStore)
    widest = std::max<double>(widest, access.widths.lucky);
  double width = std::min(along.vector, widest);
  double count = along.getRegisters() * across.getRegisters() / width;

  // L1 serves the lanes in groups that move one line's worth of bytes, and only
  // neighbours within a group share a request.
  double lanes = along.lanes * across.lanes;
  double group = std::min(lanes, kLineBytes / (width * bytes));
  bool areAdjacent = access.contiguous != tiling.rowsFirst;
  double neighbours =
      std::clamp(areAdjacent ? group : group / across.lanes, 1.0, along.lanes);
  double stretch = neighbours * along.vector * bytes;
  double requests = lanes / neighbours * std::ceil(stretch / kLineBytes);
  double sectors = lanes / neighbours *
                   std::min(neighbours, std::ceil(stretch / kSectorBytes));
  effort.instructions += count * 1.5 + across.getRegisters() * 3;
  effort.l1Cycles += count * requests * k.requestShare;

  // L1 gathers a block's loads, but passes each store on as it comes.
  if (access.isStore) {
    double copies =
        tiling.warps[0] * tiling.warps[1] / (along.warps * across.warps);
    effort.l2Bytes +=
        count * (sectors * kSectorBytes + requests * k.storeRequestBytes) /
        copies;
    return;
  }
  bool isFull = access.block == Pair{1, 1};
  if (isFull) {
    double line = along.lanes * along.vector * bytes;
    effort.l2Bytes +=
        along.repeat * across.getRegisters() * across.lanes *
        (line + std::ceil(line / kLineBytes) * k.loadRequestBytes);
  }
  if (isFull || !tiling.lateWeights)
    effort.registers += count * std::ceil(width * bytes / 4);
  else
    effort.stallCycles += k.lateWeightCycles;
}

void addReduction(Effort &effort, const Problem &problem, const Tiling &tiling,
                  const Reduction &reduction) {
  const CostConstants &k = effort.k;
  auto [rows, columns] = getDigits(problem, tiling, reduction.block);
  double results = rows.getRegisters() * columns.getRegisters();
  double shuffles = std::log2(kWarpSize / (rows.lanes * columns.lanes));
  double warps =
      tiling.warps[0] * tiling.warps[1] / (rows.warps * columns.warps);
  // A scale takes two divisions, a norm one root.
  effort.instructions +=
      results * (2 * shuffles + (reduction.isSum ? 6 : k.scaleInstructions));
  effort.l1Cycles += results * shuffles;
  effort.registers += (results - 1) * kRegistersPerResult;
  effort.stallCycles += k.shuffleCycles * shuffles;
  if (warps > 1) {
    effort.instructions += results * (5 + 1.25 * std::min(warps, 16.0));
    effort.l1Cycles += results * (1 + std::ceil(warps / 4)) *
                       std::ceil(rows.lanes * columns.lanes / 8);
    effort.stallCycles += k.barrierCycles + k.barrierCyclesPerWarp * warps;
  }
  if (tiling.getClusterSize() > 1)
    effort.stallCycles += k.clusterCycles;
}

Effort getEffort(const Problem &problem, const Tiling &tiling,
                 const CostConstants &k, bool aligned) {
  double elements =
      tiling.vector[0] * tiling.vector[1] * tiling.repeat[0] * tiling.repeat[1];
  Effort effort = {k};
  effort.instructions += elements * problem.work;
  for (const Access &access : problem.accesses)
    addAccess(effort, problem, tiling, access, aligned);
  for (const Reduction &reduction : problem.reductions)
    addReduction(effort, problem, tiling, reduction);
  // Elements wait in f32 for a sum.
  if (problem.sumsAlong(0) || problem.sumsAlong(1))
    effort.registers += elements * kRegistersPerSummand;
  if (tiling.getClusterSize() > 1 && !tiling.lateWeights)
    effort.registers += kClusterRegisters;
  if (problem.parts)
    effort.registers += 2 * elements;
  return effort;
}

double countBytes(const Problem &problem, const Access &access, int64_t m) {
  double bytes = access.elementBytes;
  for (int dim : {0, 1})
    if (access.block[dim] != kAll)
      bytes *= ceilDiv(problem.extents[dim].at(m), access.block[dim]);
  return bytes;
}

/// With what DRAM wastes on short stretches.
double countMemoryBytes(const Problem &problem, const Tiling &tiling, int64_t m,
                        double passes, const CostConstants &k) {
  double total = 0;
  for (const Access &access : problem.accesses) {
    double stretch = tiling.getSide(access.contiguous) * access.elementBytes;
    double gap = access.isStore ? k.storeGapBytes : k.loadGapBytes;
    if (tiling.getSide(access.contiguous) >=
        problem.extents[access.contiguous].at(m))
      gap = 0;
    total += countBytes(problem, access, m) * (1 + gap / stretch) *
             (access.isStore ? 1 : passes);
  }
  return total;
}

} // namespace

double kiln::countBytes(const Problem &problem, int64_t m) {
  double total = 0;
  for (const Access &access : problem.accesses)
    total += ::countBytes(problem, access, m);
  return total;
}

static double getMicroseconds(const Problem &problem, const Tiling &tiling,
                              const Gpu &gpu, int64_t m, const Effort &effort) {
  const CostConstants &k = effort.k;
  // `blocks` thread blocks each take `steps` tiles, one after another.
  double blocks = tiling.getClusterSize(), steps = 1, passes = 1;
  for (int dim : {0, 1}) {
    int64_t extent = problem.extents[dim].at(m), side = tiling.getSide(dim);
    int64_t segment = problem.getSegment(dim);
    int64_t length = segment == kAll ? extent : segment == 0 ? side : segment;
    blocks *= ceilDiv(extent, std::max(length, int64_t{1}));
    steps *= ceilDiv(length, side);
    if (loopsAlong(problem, tiling, dim))
      passes += problem.reductions.size();
  }
  if (problem.parts) {
    double persistent = problem.parts;
    for (int dim : {0, 1})
      if (problem.partialBlock[dim] != kAll)
        persistent *= ceilDiv(problem.extents[dim].at(m), tiling.getSide(dim));
    steps *= std::ceil(blocks / persistent);
    blocks = persistent;
  }
  steps *= passes;

  // Each quarter of an SM has registers of its own, and whole warps.
  double warps = tiling.warps[0] * tiling.warps[1];
  double perLane = static_cast<double>(kRegistersPerSm) / (4 * kWarpSize);
  double allowed =
      std::min<double>(kMaxRegistersPerThread, perLane / std::ceil(warps / 4));
  double registers = std::min(8 * std::ceil(effort.registers / 8), allowed);
  double residentWarps =
      std::min(4 * std::floor(perLane / registers),
               static_cast<double>(gpu.maxThreadsPerSm) / kWarpSize);
  double resident = std::clamp<double>(std::floor(residentWarps / warps), 1,
                                       gpu.maxBlocksPerSm);

  // In cycles of the busiest SM.
  double perSm = std::ceil(blocks / gpu.sms), warpSteps = perSm * steps * warps;
  double memory = countMemoryBytes(problem, tiling, m, passes, k) *
                  k.memorySlack / gpu.memoryBytesPerMicrosecond *
                  gpu.cyclesPerMicrosecond;
  double issue = warpSteps * effort.instructions / 4 * k.issueSlack;
  double l1 = warpSteps * effort.l1Cycles * k.l1Slack;
  double l2 = warpSteps * effort.l2Bytes / k.l2BytesPerCycle;
  double life =
      effort.stallCycles +
      effort.instructions * std::max(k.cyclesPerInstruction, warps / 4);
  double latency =
      steps * (std::max(perSm / resident, 1.0) * life +
               perSm / resident *
                   (k.queueCycles +
                    std::log2(tiling.getClusterSize()) * k.clusterQueueCycles));
  double dispatch = k.dispatchCycles;
  if (tiling.getClusterSize() > 1)
    dispatch +=
        k.clusterDispatchCycles + k.clusterDispatchCyclesPerWarp * warps;

  double drain = issue / steps * std::min(resident / std::max(perSm, 1.0), 1.0);
  double busiest = std::max({issue, l1, l2, perSm * dispatch});
  double unsaturated = k.memoryShare * memory + latency + busiest;
  double cycles = std::max(memory, unsaturated) + k.tailShare * life +
                  k.drainShare * drain +
                  k.tailCyclesPerRegister * effort.registers +
                  (tiling.lateWeights ? k.coldWeightCycles : 0);
  double pressure = effort.registers / (0.8 * allowed);
  double spills = pressure > 1 ? 2 * pressure * pressure : 1;
  double uneven = warps > 4 ? 4 * std::ceil(warps / 4) / warps - 1 : 0;
  cycles *= 1 + k.lonelyShare / resident + k.unevenShare * uneven;
  return k.tilingLaunchMicroseconds +
         spills * cycles / gpu.cyclesPerMicrosecond;
}

Times kiln::estimate(const Problem &problem, const Tiling &tiling,
                     const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                     const CostConstants &k, bool aligned) {
  Effort effort = getEffort(problem, tiling, k, aligned);
  return llvm::map_to_vector(ms, [&](int64_t m) {
    return getMicroseconds(problem, tiling, gpu, m, effort);
  });
}
