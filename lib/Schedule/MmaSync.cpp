//===- MmaSync.cpp - Pipelines on mma.sync: legality, choice and cost -----===//

#include "kiln/Schedule/MmaSync.h"

#include "kiln/Layout/WarpAccumulator.h"
#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Tiling.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace kiln;
using llvm::formatv;

static constexpr int64_t kMinStages = 2;
static constexpr int64_t kMostUsefulStages = 8;
/// What the system keeps of an SM's shared memory for each block.
static constexpr int64_t kReservedBytes = 1024;

/// The rows and columns that a block of K brings, at 128 bytes each.
static int64_t countLines(const Products &products, Pair shape) {
  return shape[0] + shape[1] * static_cast<int64_t>(products.rhs.size());
}

/// The grid of warps that reads the least from shared memory, if any fits.
static std::optional<Pair> arrangeWarps(const Products &products,
                                        const Pipeline &p) {
  std::optional<Pair> best;
  auto countReads = [&](Pair warps) {
    return countLines(products, {p.tile[0] / warps[0], p.tile[1] / warps[1]});
  };
  int64_t count = 4 * p.warpgroups;
  for (Pair warps = {count, 1}; warps[0] > 0;
       warps = {warps[0] / 2, warps[1] * 2})
    if (p.tile[0] >= warps[0] * kWarpMmaShape[0] &&
        p.tile[1] % (warps[1] * kWarpMmaShape[1]) == 0 &&
        (!best || countReads(warps) < countReads(*best)))
      best = warps;
  return best;
}

Layout mma_sync::getLayout(const Products &products, const Pipeline &p) {
  return getWarpAccumulator(p.tile, *arrangeWarps(products, p));
}

/// The sums, and under promotion one product's partial sums and their factors.
static int64_t countRegisters(const Products &products, const Pipeline &p) {
  Layout layout = mma_sync::getLayout(products, p);
  int64_t registers = layout.getNumRegisters() * products.rhs.size();
  if (!products.promotes)
    return registers;
  registers += layout.getNumRegisters() + layout.getNumRegisters(0);
  if (products.hasColumnFactors())
    registers += layout.getNumRegisters(1);
  return registers;
}

static Stage getStage(const Problem &problem, const Pipeline &p) {
  return {*problem.products, {.tile = p.tile}};
}

/// What some number of stages take. The epilogue's reductions take their memory
/// over.
static auto measureSharedMemory(const Problem &problem, const Pipeline &p) {
  return [stage = getStage(problem, p),
          reductions = countReductionBytes(
              problem, mma_sync::getLayout(*problem.products, p))](
             int64_t stages) {
    return std::max(stage.getBytes(stages, /*hasBarriers=*/false), reductions);
  };
}

GemmPlan mma_sync::plan(const Problem &problem, const Pipeline &p,
                        const Gpu &gpu, bool) {
  auto getBytes = measureSharedMemory(problem, p);
  int64_t stages =
      p.stages ? p.stages
               : std::max(countFittingStages(gpu, kMostUsefulStages, getBytes),
                          kMinStages);
  return {.stage = getStage(problem, p),
          .stages = stages,
          .threads = 4 * kWarpSize * p.warpgroups,
          .sharedBytes = getBytes(stages)};
}

static std::optional<std::string> checkTile(const Problem &problem,
                                            const Pipeline &p) {
  const Products &products = *problem.products;
  if (p.warpgroups != 1 && p.warpgroups != 2)
    return "there must be 1 or 2 warpgroups";
  auto isPlain = [](int64_t side) {
    return side >= 16 && side <= 256 && llvm::isPowerOf2_64(side);
  };
  if (!isPlain(p.tile[0]) ||
      (!isPlain(p.tile[1]) && p.tile[1] != 96 && p.tile[1] != 192))
    return formatv("a tile of {0} does not suit mma.sync: each side must be a "
                   "power of two from 16 to 256, or the columns 96 or 192",
                   toString(p.tile));
  for (const Multiplicand &rhs : products.rhs)
    if (int64_t span =
            rhs.format.hasScalesAlongK() ? rhs.format.scales->block[0] : kAll;
        span != kAll && span % p.tile[1] != 0 && p.tile[1] % span != 0)
      return formatv("a tile of {0} does not line up with scales of {1} "
                     "columns",
                     toString(p.tile), span);
  if (!arrangeWarps(products, p))
    return formatv("a tile of {0} does not give each of {1} warps 16×8 sums",
                   toString(p.tile), 4 * p.warpgroups);
  auto fits = [&](const Multiplicand &side, int dim) {
    return side.isKMajor || p.tile[dim] % 64 == 0;
  };
  if (!fits(products.lhs, 0) ||
      !llvm::all_of(products.rhs, [&](auto &rhs) { return fits(rhs, 1); }))
    return formatv("an operand whose K is not contiguous comes in boxes of 64, "
                   "which a tile of {0} does not hold",
                   toString(p.tile));

  constexpr int64_t mostRegisters = 208;
  if (int64_t registers = countRegisters(products, p);
      registers > mostRegisters)
    return formatv("a tile of {0} needs {1} registers in each thread of {2} "
                   "warpgroups, and {3} are free",
                   toString(p.tile), registers, p.warpgroups, mostRegisters);
  return checkEpilogue(problem, mma_sync::getLayout(products, p));
}

std::optional<std::string> mma_sync::check(const Problem &problem,
                                           const Pipeline &p, const Gpu &gpu) {
  if (p != Pipeline{.tile = p.tile,
                    .warpgroups = p.warpgroups,
                    .stages = p.stages,
                    .band = p.band,
                    .eviction = p.eviction})
    return formatv("{0} has no wgmma, so its pipelines take only tile, "
                   "warpgroups, stages, band, stream_loads and stream_stores",
                   gpu.name);
  for (int64_t count : {p.stages, p.band})
    if (count < 0 || count > 1024)
      return "stages and band must be from 0 to 1024";
  if (auto why = checkTile(problem, p))
    return why;
  return checkStages(gpu, plan(problem, p, gpu).stages, kMinStages,
                     measureSharedMemory(problem, p));
}

static int64_t getSharedBytesPerSm(const Gpu &gpu) {
  return gpu.maxSharedBytesPerBlock + kReservedBytes;
}

std::vector<Pipeline> mma_sync::list(const Problem &problem, const Gpu &gpu) {
  std::vector<Pipeline> pipelines;
  auto add = [&](Pipeline p) {
    int64_t bytes = getStage(problem, p).getBytes(1, /*hasBarriers=*/false);
    // As many stages as let that many blocks share an SM.
    for (int64_t resident : {1, 2, 3}) {
      int64_t room = getSharedBytesPerSm(gpu) / resident - kReservedBytes;
      p.stages = std::min(room / bytes, kMostUsefulStages);
      if (p.stages > 0 && !check(problem, p, gpu) &&
          !llvm::is_contained(pipelines, p))
        pipelines.push_back(p);
    }
  };
  auto addTiles = [&](std::initializer_list<int64_t> widths) {
    for (int64_t rows : {16, 32, 64, 128, 256})
      for (int64_t columns : widths)
        for (int64_t warpgroups : {1, 2})
          add({.tile = {rows, columns}, .warpgroups = warpgroups});
  };
  addTiles({32, 64, 128, 256});
  // Heads of 96 or 192.
  if (pipelines.empty())
    addTiles({96, 192});
  // With more than this, ptxas spills. Only a granule of 128×128 over two
  // products leaves no choice.
  constexpr int64_t ampleRegisters = 160;
  auto spills = [&](const Pipeline &p) {
    return countRegisters(*problem.products, p) > ampleRegisters;
  };
  if (!llvm::all_of(pipelines, spills))
    llvm::erase_if(pipelines, spills);
  return pipelines;
}

/// The busiest SM works at the pace of the slowest of its tensor cores, its
/// shared memory and the path from L2. A block stands still at each barrier,
/// and when its next stage is late; only other blocks can fill that time.
static double getMicroseconds(const Problem &problem, const Pipeline &p,
                              const GemmPlan &plan, const Gpu &gpu, int64_t m) {
  const Products &products = *problem.products;
  int64_t registers =
      countRegisters(products, p) + static_cast<int64_t>(kMmaOtherRegisters);
  int64_t tiles = ceilDiv(problem.extents[0].at(m), p.tile[0]) *
                  ceilDiv(problem.extents[1].at(m), p.tile[1]);
  int64_t perSm = std::max<int64_t>(ceilDiv(tiles, gpu.sms), 1);
  int64_t resident = std::clamp<int64_t>(
      std::min(getSharedBytesPerSm(gpu) / (plan.sharedBytes + kReservedBytes),
               kRegistersPerSm / (plan.threads * registers)),
      1, perSm);

  double points = p.tile[0] * p.tile[1], sums = points * products.rhs.size();
  double lines = countLines(products, p.tile);
  double reads =
      4.0 * p.warpgroups *
      countLines(products, getWarpShape(mma_sync::getLayout(products, p)));
  double tensor = sums * 64 / gpu.mmaPerCycle;
  if (products.promotes)
    tensor += sums / 256 * static_cast<double>(countSpans(products));
  double busy = std::pow(std::pow(tensor, 4) + std::pow(reads + lines, 4) +
                             std::pow(128 * lines / kMmaL2BytesPerCycle, 4),
                         0.25);

  double steps = ceilDiv(products.k.at(m), products.getBlockElements());
  double epilogue = points * (problem.work + 3) / 64;
  auto getWaveCycles = [&](int64_t blocks) {
    double warpsPerScheduler = blocks * p.warpgroups;
    double step =
        std::max(blocks * busy * (1 + kMmaLoneWarpShare / warpsPerScheduler) +
                     kMmaBarrierCycles * p.warpgroups / blocks,
                 kMmaLatencyCycles / (plan.stages - 1));
    return steps * step + blocks * epilogue + kMmaLatencyCycles / blocks;
  };
  int64_t wholeWaves = perSm / resident;
  double cycles = wholeWaves * getWaveCycles(resident);
  if (perSm % resident)
    cycles += getWaveCycles(perSm % resident);

  double computing = cycles / gpu.cyclesPerMicrosecond;
  double moving = (countOperandBytes(problem, m) + countBytes(problem, m)) /
                  gpu.memoryBytesPerMicrosecond;
  return kMmaLaunchMicroseconds + std::max(computing, moving) +
         kMmaOverlapShare * std::min(computing, moving);
}

Times mma_sync::estimate(const Problem &problem, const Pipeline &p,
                         const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                         const CostConstants &) {
  GemmPlan known = plan(problem, p, gpu);
  return llvm::map_to_vector(ms, [&](int64_t m) {
    return getMicroseconds(problem, p, known, gpu, m);
  });
}
