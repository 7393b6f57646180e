//===- TilingCost.cpp - How long a tiling takes ---------------------------===//
//
// A kernel is as slow as its scarcest resource: memory, the paths to L2 and
// through L1, instruction issue, or the latency that too few resident blocks
// leave exposed. Resources that are nearly as scarce get in each other's way,
// so the times are joined by a norm and not by a maximum.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Tiling.h"

#include <cmath>

using namespace kiln;

namespace {

constexpr double kSectorBytes = 32, kLineBytes = 128;
constexpr double kLaunchMicroseconds = 1.0;
constexpr double kMemoryLatencyCycles = 1100, kCacheLatencyCycles = 400;

/// What one thread does for one tile.
struct Effort {
  double instructions = 30;
  double registers = 20;
  /// For its whole warp.
  double l1Cycles = 0;
  double l2Bytes = 0;
  /// Waits that nothing else in the block hides.
  double stallCycles = kMemoryLatencyCycles;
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
  auto digits = getDigits(problem, tiling, access.block);
  const Digits &along = digits[access.contiguous],
               &across = digits[1 - access.contiguous];
  double bytes = access.elementBytes;
  double width = std::min<double>(along.vector, aligned ? access.widths.aligned
                                                        : access.widths.always);
  double elements = along.getRegisters() * across.getRegisters();
  double count = elements / width;

  // One instruction touches `across.lanes` stretches of this many bytes.
  double stretch = along.lanes * along.vector * bytes;
  double sectors = std::min(along.lanes, std::ceil(stretch / kSectorBytes));
  sectors = std::max(sectors, 1.0) * across.lanes;
  double lines = std::ceil(stretch / kLineBytes) * across.lanes;
  effort.instructions += count * 1.5 + across.getRegisters() * 3;
  effort.l1Cycles += count * lines;

  // L1 gathers a block's loads, but passes each store on as it comes.
  bool isFull = access.block == Pair{1, 1};
  if (access.isStore) {
    double copies =
        tiling.getThreads() / kWarpSize / along.warps / across.warps;
    effort.l2Bytes += count * (sectors * kSectorBytes + lines * 32) / copies;
  } else if (isFull) {
    effort.l2Bytes += count * width / along.vector * across.lanes *
                      (std::max(stretch, kSectorBytes) +
                       std::ceil(stretch / kLineBytes) * 32);
  }

  if (access.isStore)
    return;
  if (isFull || !tiling.lateWeights)
    effort.registers += count * std::ceil(width * bytes / 4);
  else
    effort.stallCycles += kCacheLatencyCycles;
}

void addReduction(Effort &effort, const Problem &problem, const Tiling &tiling,
                  const Reduction &reduction) {
  auto [rows, columns] = getDigits(problem, tiling, reduction.block);
  double results = rows.getRegisters() * columns.getRegisters();
  double shuffles = std::log2(kWarpSize / (rows.lanes * columns.lanes));
  double warps = tiling.getThreads() / kWarpSize / (rows.warps * columns.warps);
  // A scale takes two divisions, a norm one root.
  effort.instructions += results * (2 * shuffles + (reduction.isSum ? 6 : 24));
  effort.l1Cycles += results * shuffles;
  effort.registers += std::min(results, 16.0);
  effort.stallCycles += 25 * shuffles;
  if (warps > 1) {
    effort.instructions += results * (5 + 1.25 * std::min(warps, 16.0));
    effort.l1Cycles += results * (1 + std::ceil(warps / 4)) *
                       std::ceil(rows.lanes * columns.lanes / 8);
    effort.stallCycles += 100 + 20 * warps;
  }
  if (tiling.getClusterSize() > 1)
    effort.stallCycles += 600 + 100 * tiling.getClusterSize();
}

} // namespace

double kiln::countBytes(const Problem &problem, int64_t m) {
  double total = 0;
  for (const Access &access : problem.accesses) {
    double bytes = access.elementBytes;
    for (int dim : {0, 1})
      if (access.block[dim] != kAll)
        bytes *= ceilDiv(problem.extents[dim].at(m), access.block[dim]);
    total += bytes;
  }
  return total;
}

double kiln::estimate(const Problem &problem, const Tiling &tiling,
                      const Gpu &gpu, int64_t m, bool aligned) {
  double elements =
      tiling.vector[0] * tiling.vector[1] * tiling.repeat[0] * tiling.repeat[1];
  Effort effort;
  effort.instructions += elements * problem.work;
  for (const Access &access : problem.accesses)
    addAccess(effort, problem, tiling, access, aligned);
  for (const Reduction &reduction : problem.reductions)
    addReduction(effort, problem, tiling, reduction);
  // A sum keeps its terms in f32 until it is known.
  if (problem.sumsAlong(0) || problem.sumsAlong(1))
    effort.registers += elements / 2;
  if (problem.parts)
    effort.registers += elements;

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

  double threads = tiling.getThreads(), warps = threads / kWarpSize;
  double registers = 8 * std::ceil(effort.registers / 8);
  double allowed =
      std::min<double>(kMaxRegistersPerThread, kRegistersPerSm / threads);
  double resident = std::floor(std::min(
      {static_cast<double>(gpu.maxBlocksPerSm), gpu.maxThreadsPerSm / threads,
       kRegistersPerSm / (std::min(registers, allowed) * threads)}));

  // In cycles of the busiest SM.
  double perSm = std::ceil(blocks / gpu.sms), warpSteps = perSm * steps * warps;
  double memory = countBytes(problem, m) * (1 + passes) / 2 /
                  gpu.memoryBytesPerMicrosecond * gpu.cyclesPerMicrosecond;
  double issue = warpSteps * effort.instructions / 4;
  double l1 = warpSteps * effort.l1Cycles;
  double l2 = warpSteps * effort.l2Bytes / 64;
  double life =
      effort.stallCycles + effort.instructions * std::max(2.0, warps / 4);
  double latency = std::max(perSm / resident, 1.0) * steps * life;
  double dispatch = perSm * 140;

  double sum = 0;
  for (double cycles : {memory, issue, l1, l2, latency, dispatch})
    sum += cycles * cycles * cycles * cycles;
  // The last blocks run on a machine that is emptying.
  double cycles = std::sqrt(std::sqrt(sum)) + life / 2;
  double spills = registers > allowed * 0.9 ? 4 : 1;
  return kLaunchMicroseconds + spills * cycles / gpu.cyclesPerMicrosecond;
}
