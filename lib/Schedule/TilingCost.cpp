//===- TilingCost.cpp - How long a tiling takes ---------------------------===//
//
// A kernel waits for memory, for the latency that too few resident blocks leave
// exposed, and for the scarcest of an SM's resources: the paths to L2 and
// through L1, instruction issue, and the starting of blocks. These hardly
// overlap until memory is saturated, and from there nothing gains.
//
//===----------------------------------------------------------------------===//

#include "kiln/Layout/Exchange.h"
#include "kiln/Schedule/Cost.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;

namespace {

constexpr double kSectorBytes = 32, kLineBytes = 128;
/// Set by hand from the entries of benchmarks/programs/heads.mlir. A block that
/// must first find its section also starts no faster than this.
constexpr double kInstructionsPerAngle = 2, kLookupCycles = 1200,
                 kSectionCycles = 400;

/// What one thread does for one tile.
struct Effort {
  const CostConstants &k;
  double instructions = 0;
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
  effort.instructions += count * k.accessInstructions;
  effort.l1Cycles += count * requests;

  // L1 gathers a block's loads, but passes each store on as it comes.
  if (access.isStore) {
    double copies =
        tiling.warps[0] * tiling.warps[1] / (along.warps * across.warps);
    effort.l2Bytes +=
        count * (sectors * kSectorBytes + requests * k.requestBytes) / copies;
    return;
  }
  bool isFull = access.block == Pair{1, 1};
  if (isFull) {
    double line = along.lanes * along.vector * bytes;
    effort.l2Bytes += along.repeat * across.getRegisters() * across.lanes *
                      (line + std::ceil(line / kLineBytes) * k.requestBytes);
  }
  if (isFull || !tiling.lateWeights)
    effort.registers += count * std::ceil(width * bytes / 4);
  else
    effort.stallCycles += k.lateWeightCycles;
}

/// RoPE: the partners meet, and each thread looks up its pairs' angles. It
/// needs them once for all heads that it has at the same place.
void addRotation(Effort &effort, const Problem &problem, const Tiling &tiling,
                 const Reduction &rotation) {
  const CostConstants &k = effort.k;
  int dim = rotation.dim;
  Layout layout = tiling.getLayout();
  double elements = layout.getNumRegisters();
  int64_t period =
      getBlockInTile(problem, layout.getShape(), rotation.block)[dim];
  Exchange::Route route =
      Exchange::plan(layout, dim, period, rotation.distance).route;
  if (route != Exchange::Route::Registers) {
    double words = elements * rotation.elementBytes / 4;
    effort.instructions += words + elements;
    effort.l1Cycles += words;
  }
  if (route == Exchange::Route::SharedMemory) {
    effort.l1Cycles += elements * rotation.elementBytes / 2;
    effort.stallCycles += k.barrierCycles;
  }

  int64_t turn = layout.getShape()[dim] / tiling.repeat[dim];
  double angles = 2 * elements;
  if (turn % rotation.distance == 0)
    angles /= tiling.repeat[dim];
  effort.instructions += angles * kInstructionsPerAngle;
  effort.l1Cycles += angles / 2;
  effort.registers += angles / 2;
  // The angles' addresses wait for the positions.
  effort.stallCycles += kLookupCycles;
}

void addReduction(Effort &effort, const Problem &problem, const Tiling &tiling,
                  const Reduction &reduction) {
  const CostConstants &k = effort.k;
  auto [rows, columns] = getDigits(problem, tiling, reduction.block);
  double results = rows.getRegisters() * columns.getRegisters();
  double shuffles = std::log2(kWarpSize / (rows.lanes * columns.lanes));
  double warps =
      tiling.warps[0] * tiling.warps[1] / (rows.warps * columns.warps);
  // A maximum becomes a scale, which takes two divisions.
  if (!reduction.isSum)
    effort.instructions += results * k.scaleInstructions;
  effort.l1Cycles += results * shuffles;
  effort.registers += (results - 1) * kRegistersPerResult;
  if (warps > 1) {
    effort.instructions += results * k.exchangeInstructions;
    effort.l1Cycles += results * (1 + std::ceil(warps / 4)) *
                       std::ceil(rows.lanes * columns.lanes / 8);
    effort.stallCycles += k.barrierCycles;
  }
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
    (reduction.distance ? addRotation : addReduction)(effort, problem, tiling,
                                                      reduction);
  // Elements wait in f32 for a sum.
  if (problem.sumsAlong(0) || problem.sumsAlong(1))
    effort.registers += elements * kRegistersPerSummand;
  if (tiling.getClusterSize() > 1 && !tiling.lateWeights)
    effort.registers += kClusterRegisters;
  if (problem.parts)
    effort.registers += elements * kRegistersPerPartial;
  return effort;
}

double countBytes(const Problem &problem, const Access &access, int64_t m) {
  double bytes = access.elementBytes;
  for (int dim : {0, 1})
    if (access.block[dim] != kAll)
      bytes *= ceilDiv(problem.extents[dim].at(m), access.block[dim]);
  return bytes;
}

/// `blocks` thread blocks each take `steps` tiles, one after another.
struct Grid {
  double blocks, steps;
};

/// One tiling, at any m.
class Runs {
public:
  Runs(const Problem &problem, const Tiling &tiling, const Gpu &gpu,
       const CostConstants &k, bool aligned);
  double getMicroseconds(int64_t m) const;

private:
  Grid getGrid(int64_t m) const;
  double getMemoryCycles(int64_t m) const;

  const Problem &problem;
  const Tiling &tiling;
  const Gpu &gpu;
  const CostConstants &k;
  Effort effort;
  Pair sides, segments;
  double warps;
  /// How often the kernel walks its inputs.
  double passes = 1;
  /// The blocks that fit an SM, and the cycles that each waits for its cluster.
  double resident, queue;
  /// What spills, and an SM that is unevenly filled, multiply the time by.
  double slowdown;
};

} // namespace

Runs::Runs(const Problem &problem, const Tiling &tiling, const Gpu &gpu,
           const CostConstants &k, bool aligned)
    : problem(problem), tiling(tiling), gpu(gpu), k(k),
      effort(getEffort(problem, tiling, k, aligned)),
      sides{tiling.getSide(0), tiling.getSide(1)},
      segments{problem.getSegment(0), problem.getSegment(1)},
      warps(tiling.warps[0] * tiling.warps[1]),
      queue(llvm::Log2_64_Ceil(tiling.getClusterSize()) *
            k.clusterQueueCycles) {
  for (int dim : {0, 1})
    if (loopsAlong(problem, tiling, dim))
      passes += problem.reductions.size();

  // Each quarter of an SM has registers of its own, and whole warps.
  double perLane = static_cast<double>(kRegistersPerSm) / (4 * kWarpSize);
  double allowed =
      std::min<double>(kMaxRegistersPerThread, perLane / std::ceil(warps / 4));
  double registers = std::min(8 * std::ceil(effort.registers / 8), allowed);
  double residentWarps =
      std::min(4 * std::floor(perLane / registers),
               static_cast<double>(gpu.maxThreadsPerSm) / kWarpSize);
  resident = std::clamp<double>(std::floor(residentWarps / warps), 1,
                                gpu.maxBlocksPerSm);

  double pressure = effort.registers / (kSafeRegisterShare * allowed);
  double uneven = warps > 4 ? 4 * std::ceil(warps / 4) / warps - 1 : 0;
  slowdown = (pressure > 1 ? kSpillFactor * pressure * pressure : 1) *
             (1 + k.lonelyShare / resident + k.unevenShare * uneven);
}

Grid Runs::getGrid(int64_t m) const {
  Grid grid = {static_cast<double>(tiling.getClusterSize()), passes};
  double persistent = problem.parts;
  for (int dim : {0, 1}) {
    int64_t extent = problem.extents[dim].at(m);
    int64_t length = segments[dim] == kAll ? extent
                     : segments[dim] == 0  ? sides[dim]
                                           : segments[dim];
    grid.blocks *= ceilDiv(extent, std::max(length, int64_t{1}));
    grid.steps *= ceilDiv(length, sides[dim]);
    if (problem.parts && problem.partialBlock[dim] != kAll)
      persistent *= ceilDiv(extent, sides[dim]);
  }
  if (problem.parts)
    return {persistent, grid.steps * std::ceil(grid.blocks / persistent)};
  return grid;
}

/// With what DRAM wastes on short stretches.
double Runs::getMemoryCycles(int64_t m) const {
  double bytes = 0;
  for (const Access &access : problem.accesses) {
    int64_t side = sides[access.contiguous];
    double gap =
        side < problem.extents[access.contiguous].at(m) ? k.gapBytes : 0;
    bytes += countBytes(problem, access, m) *
             (1 + gap / (side * access.elementBytes)) *
             (access.isStore ? 1 : passes);
  }
  return bytes * k.memorySlack / gpu.memoryBytesPerMicrosecond *
         gpu.cyclesPerMicrosecond;
}

/// Times within are cycles of the busiest SM.
double Runs::getMicroseconds(int64_t m) const {
  auto [blocks, steps] = getGrid(m);
  double perSm = std::ceil(blocks / gpu.sms), warpSteps = perSm * steps * warps;
  double issuePerTile = warps / 4 * effort.instructions * k.issueSlack;
  double dispatch = k.dispatchCycles +
                    (tiling.getClusterSize() > 1 ? k.clusterDispatchCycles : 0);
  double busiest = std::max(
      {perSm * steps * issuePerTile, warpSteps * effort.l1Cycles * k.l1Slack,
       warpSteps * effort.l2Bytes / kLineBytes * k.l2CyclesPerLine,
       perSm * dispatch});
  double life =
      effort.stallCycles + effort.instructions * std::max(warps / 4, 1.0);
  double turns = perSm / resident;
  double latency = steps * (std::max(turns, 1.0) * life + turns * queue);
  double memory = getMemoryCycles(m);
  if (!problem.sections.empty())
    memory = std::max(memory, perSm * kSectionCycles);

  double ends = k.drainShare * issuePerTile * std::min(perSm, resident) +
                k.tailCyclesPerRegister * effort.registers +
                (tiling.lateWeights ? k.coldWeightCycles : 0);
  double cycles =
      std::max(memory, k.memoryShare * memory + latency + busiest) + ends;
  return k.tilingLaunchMicroseconds +
         slowdown * cycles / gpu.cyclesPerMicrosecond;
}

double kiln::countBytes(const Problem &problem, int64_t m) {
  double total = 0;
  for (const Access &access : problem.accesses)
    total += ::countBytes(problem, access, m);
  return total;
}

Times kiln::estimate(const Problem &problem, const Tiling &tiling,
                     const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                     const CostConstants &k, bool aligned) {
  Runs runs(problem, tiling, gpu, k, aligned);
  return llvm::map_to_vector(
      ms, [&](int64_t m) { return runs.getMicroseconds(m); });
}
