//===- Decoding.cpp - What a decoding GEMM takes, and whether it fits -----===//

#include "kiln/Schedule/Decoding.h"

#include "kiln/Schedule/Tiling.h"
#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace kiln;
using namespace kiln::decoding;
using llvm::formatv;

static constexpr int64_t kMinStages = 2;
static constexpr int64_t kMostUsefulStages = 8;

bool decoding::hasHeadroom(const Encoding &encoding) {
  ElementType scale = encoding.scales.type;
  bool isMxfp4 =
      encoding.code == ElementType::F4E2M1FN && scale == ElementType::F8E8M0FNU;
  return encoding.isArranged && encoding.scales.isArranged &&
         getInfo(encoding.code).bits == 4 &&
         encoding.weight == ElementType::BF16 &&
         (scale == ElementType::BF16 || isMxfp4) && !encoding.hasGlobalScale &&
         (!encoding.zeros || encoding.zeros->type == ElementType::U4);
}

/// Of the sums of all products, in one thread.
static int64_t countSums(const Products &products, const Pipeline &p) {
  return getLayout(p).getNumRegisters() * std::ssize(products.rhs);
}

/// The sums, two batches of fragments, two reads of codes, and the scales of
/// two stages.
static int64_t countLoopRegisters(const Products &products, const Pipeline &p) {
  int64_t columns = getLayout(p).getNumRegisters(1), fragments = 32;
  int64_t registers = countSums(products, p) + fragments;
  int64_t share = getShare(products, p);
  for (const Multiplicand &rhs : products.rhs) {
    const Encoding &encoding = *rhs.format.encoding;
    GroupRun groups(encoding, share);
    int64_t loads = share / groups.reach * ceilDiv(groups.count, 4);
    registers += columns * (encoding.isArranged ? 4 : 8);
    if (!encoding.scales.isArranged)
      registers += columns * loads * (encoding.zeros ? 4 : 2);
  }
  return registers;
}

/// Of a computing thread, after addresses and counters. Four warpgroups in
/// lockstep have 128 each.
static int64_t countFreeRegisters(const Pipeline &p) {
  return p.warpgroups == 4 ? 112 : 216;
}

static Stage getStage(const Products &products, const Pipeline &p) {
  return {products, {.tile = p.tile, .depth = p.depth, .teams = countTeams(p)}};
}

/// What some number of stages take, with the epilogue. In lockstep, that takes
/// the stages' memory over.
static auto measureSharedMemory(const Problem &problem, const Pipeline &p,
                                const Gpu &gpu) {
  int64_t products = std::ssize(problem.products->rhs), teams = countTeams(p);
  int64_t allSums = products * teams * p.tile[0] * p.tile[1] *
                    static_cast<int64_t>(sizeof(float));
  int64_t other = countReductionBytes(problem, getLayout(p));
  if (teams > 1)
    other += allSums;
  // Each product's sums arrive on a barrier of their own, which is padded.
  if (p.split > 1)
    other += allSums / p.split * (p.split - 1) + products * kMaxAccessBytes;
  return [other, hasRing = gpu.hasWarpgroupMma,
          stage = getStage(*problem.products, p)](int64_t stages) {
    int64_t bytes = stage.getBytes(stages, hasRing);
    return hasRing ? bytes + other + kMaxAccessBytes : std::max(bytes, other);
  };
}

GemmPlan decoding::plan(const Problem &problem, const Pipeline &p,
                        const Gpu &gpu, bool) {
  const Products &products = *problem.products;
  auto getBytes = measureSharedMemory(problem, p, gpu);
  int64_t stages =
      p.stages ? p.stages
               : std::max(countFittingStages(gpu, kMostUsefulStages, getBytes),
                          kMinStages);
  GemmPlan plan = {.stage = getStage(products, p),
                   .stages = stages,
                   .threads = 4 * kWarpSize * p.warpgroups,
                   .sharedBytes = getBytes(stages)};
  if (gpu.hasWarpgroupMma) {
    // One more warpgroup fills the ring.
    plan.threads += 4 * kWarpSize;
    plan.spareRegisters =
        wgmma::kFreeRegisters - countLoopRegisters(products, p);
  }
  return plan;
}

//===----------------------------------------------------------------------===//
// Legality
//===----------------------------------------------------------------------===//

static std::optional<std::string> checkFields(const Pipeline &p,
                                              const Gpu &gpu) {
  Pipeline known = {.tile = p.tile,
                    .warpgroups = p.warpgroups,
                    .swapped = true,
                    .stages = p.stages,
                    .depth = p.depth,
                    .band = p.band,
                    .eviction = p.eviction};
  if (gpu.hasWarpgroupMma) {
    known.split = p.split;
    known.prefetch = p.prefetch;
  }
  if (p != known)
    return formatv("a product that decodes its weights is swapped, and on {0} "
                   "takes only tile, warpgroups, stages, depth, {1}band, "
                   "stream_loads and stream_stores",
                   gpu.name, gpu.hasWarpgroupMma ? "split, prefetch, " : "");
  if (!llvm::is_contained({1, 2, 4, 8}, p.depth) || p.split < 1 || p.split > 8)
    return "depth must be 1, 2, 4 or 8, and split from 1 to 8";
  for (int64_t count : {p.stages, p.band, p.prefetch})
    if (count < 0 || count > 1024)
      return "stages, band and prefetch must be from 0 to 1024";
  if (p.warpgroups != 1 && p.warpgroups != 2 &&
      (p.warpgroups != 4 || gpu.hasWarpgroupMma))
    return gpu.hasWarpgroupMma ? "there must be 1 or 2 warpgroups"
                               : "there must be 1, 2 or 4 warpgroups";
  return std::nullopt;
}

static std::optional<std::string> checkTile(const Problem &problem,
                                            const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t unit = products.lhs.isKMajor ? 8 : 64;
  if (p.tile[0] < unit || p.tile[0] > 256 || p.tile[0] % unit != 0 ||
      !llvm::is_contained({64, 128, 256}, p.tile[1]))
    return formatv("a tile of {0} does not suit decoded weights: its rows must "
                   "be a multiple of {1} up to 256, and its columns 64, 128 or "
                   "256",
                   toString(p.tile), unit);
  if (p.depth % countTeams(p) != 0)
    return formatv("{0} teams of warpgroups share the tile's columns, so the "
                   "depth must be a multiple of that",
                   countTeams(p));
  if (int64_t registers = countLoopRegisters(products, p);
      registers > countFreeRegisters(p))
    return formatv("a tile of {0} needs {1} registers in each thread of {2} "
                   "warpgroups, and {3} are free",
                   toString(p.tile), registers, p.warpgroups,
                   countFreeRegisters(p));
  if (llvm::any_of(getStage(products, p).buffers, [](SharedBuffer buffer) {
        return buffer.getRowBytes() > kArrangedChunkBytes;
      }))
    return formatv(
        "at a depth of {0}, a slab's scales exceed a box of {1} bytes", p.depth,
        kArrangedChunkBytes);
  return checkEpilogue(problem, getLayout(p));
}

std::optional<std::string> decoding::check(const Problem &problem,
                                           const Pipeline &p, const Gpu &gpu) {
  if (auto why = checkFields(p, gpu))
    return why;
  if (auto why = checkTile(problem, p))
    return why;
  const Products &products = *problem.products;
  int64_t steps =
      ceilDiv(products.k.size, products.getBlockElements() * p.depth);
  if (p.split > 1) {
    if (ceilDiv(steps, p.split) * (p.split - 1) >= steps)
      return formatv("K has {0} steps, too few for {1} blocks", steps, p.split);
    if (auto why = checkShares(problem, getLayout(p), p.split))
      return why;
  }
  return checkStages(gpu, plan(problem, p, gpu).stages, kMinStages,
                     measureSharedMemory(problem, p, gpu));
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// A stage's instructions are unrolled, so they are kept few.
static bool isWorthRanking(const Products &products, const Pipeline &p) {
  constexpr int64_t mostInstructions = 32;
  int64_t slabs =
      getLayout(p).getNumRegisters(1) / 2 * std::ssize(products.rhs);
  int64_t share = getShare(products, p);
  return slabs <= 4 && slabs * share / kStepElements <= mostInstructions &&
         (p.depth == countTeams(p) ||
          products.getBlockElements() * p.depth < 2 * products.k.size);
}

std::vector<Pipeline> decoding::list(const Problem &problem, const Gpu &gpu) {
  const Products &products = *problem.products;
  std::vector<Pipeline> pipelines;
  auto add = [&](Pipeline p) {
    if (check(problem, p, gpu) || !isWorthRanking(products, p))
      return;
    pipelines.push_back(p);
    // In lockstep, a second block on the SM fills the gaps at the barriers.
    if (gpu.hasWarpgroupMma)
      return;
    auto getBytes = measureSharedMemory(problem, p, gpu);
    p.stages = countFittingStages(gpu, kMostUsefulStages, [&](int64_t stages) {
      return 2 * getBytes(stages) + kSwizzleAlignment;
    });
    if (p.stages >= kMinStages && p.stages < kMostUsefulStages)
      pipelines.push_back(p);
  };
  for (int64_t rows : {8, 16, 32, 48, 64, 80, 96, 112, 128, 160})
    for (int64_t columns : {64, 128, 256})
      for (int64_t warpgroups : {1, 2, 4})
        for (int64_t depth : {1, 2, 4, 8})
          for (int64_t split : {1, 2, 4})
            add({.tile = {rows, columns},
                 .warpgroups = warpgroups,
                 .swapped = true,
                 .depth = depth,
                 .split = split,
                 .prefetch = gpu.hasWarpgroupMma ? 1 : 0});
  return pipelines;
}
