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
  bool isFloat = encoding.code == ElementType::F4E2M1FN;
  bool folds = scale == ElementType::F8E4M3FN
                   ? isFloat || !encoding.hasGlobalScale
                   : !encoding.hasGlobalScale &&
                         (scale == ElementType::BF16 ||
                          (isFloat && scale == ElementType::F8E8M0FNU));
  return folds && encoding.isArranged && encoding.scales.isArranged &&
         getInfo(encoding.code).bits == 4 &&
         encoding.weight == ElementType::BF16 &&
         (!encoding.zeros || encoding.zeros->type == ElementType::U4);
}

bool decoding::sharesScales(const Encoding &encoding) {
  return getInfo(encoding.scales.type).isFP8();
}

/// Lower tiles wait for memory. Taller ones are mostly full, and their code
/// is too long to have twice.
int64_t decoding::getLowerHeight(const Problem &problem, const Pipeline &p) {
  if (!problem.gathersRows() || p.tile[0] < 64 || p.tile[0] > 96 ||
      p.split > 1 || countTeams(p) > 1 || !problem.reductions.empty())
    return 0;
  return llvm::alignTo(p.tile[0] * 3 / 4, 8);
}

/// Of the sums of all products, in one thread.
static int64_t countSums(const Products &products, const Pipeline &p) {
  return getLayout(p).getNumRegisters() * std::ssize(products.rhs);
}

/// The sums, two batches of fragments, two reads of codes, and the scales of
/// two stages. A loop that promotes has partial sums too, the tokens' scales,
/// and the fragments of a block of K.
static int64_t countLoopRegisters(const Products &products, const Pipeline &p) {
  int64_t columns = getLayout(p).getNumRegisters(1), fragments = 32;
  int64_t registers = countSums(products, p) + fragments;
  if (products.promotes)
    registers = 2 * countSums(products, p) + 16 * countSlabs(products, p) +
                (products.lhs.format.hasScalesAlongK() ? p.tile[0] / 4 : 0);
  int64_t share = getShare(products, p);
  for (const Multiplicand &rhs :
       llvm::ArrayRef(products.rhs).take_front(countDecoders(products, p))) {
    const Encoding &encoding = *rhs.format.encoding;
    GroupRun groups(encoding, share);
    int64_t loads = share / groups.reach * ceilDiv(groups.count, 4);
    bool hasTables = getInfo(encoding.weight).isFP8();
    registers += columns * (encoding.isArranged && !hasTables ? 4 : 8);
    if (hasTables)
      registers += columns * 4;
    if (!encoding.scales.isArranged)
      registers += columns * loads * (encoding.zeros ? 4 : 2);
  }
  return registers;
}

/// Of a computing thread, after addresses and counters. Three warpgroups have
/// 160 each, and four in lockstep 128.
static int64_t countFreeRegisters(const Pipeline &p) {
  return p.warpgroups == 4 ? 112 : p.warpgroups == 3 ? 144 : 216;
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
  // Every team has the whole sums, and exchanges its own copy.
  for (const Reduction &reduction : problem.reductions)
    other += (teams - 1) * countExchangeBytes(problem, getLayout(p), reduction);
  // Each product's sums arrive on a barrier of their own, which is padded.
  if (p.getParts() > 1)
    other += allSums / p.split * (p.split - 1) + products * kMaxAccessBytes;
  if (p.splitTail)
    other += countReductionBytes(problem, getLayout(p));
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
        wgmma::getFreeRegisters(p) - countLoopRegisters(products, p);
    // Such a loop never makes up for a late start.
    if (isSlowerThanMemory(products, p, gpu))
      plan.earlyStages = kMinStages;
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
    known.multicast[1] = p.multicast[1];
    known.splitTail = p.splitTail;
    known.prefetch = p.prefetch;
  }
  if (p != known)
    return formatv("a product that decodes its weights is swapped, and on {0} "
                   "takes only tile, warpgroups, stages, depth, {1}band, "
                   "stream_loads and stream_stores",
                   gpu.name,
                   gpu.hasWarpgroupMma
                       ? "multicast = [1, 2], split, split_tail, prefetch, "
                       : "");
  if (!llvm::is_contained({1, 2, 4, 8}, p.depth) || p.split < 1 || p.split > 8)
    return "depth must be 1, 2, 4 or 8, and split from 1 to 8";
  if (p.multicast[1] != 1 &&
      (p.multicast[1] != 2 || p.split > 1 || p.tile[0] % 16 != 0))
    return "a multicast is over two blocks, takes no split, and needs a "
           "multiple of 16 rows";
  for (int64_t count : {p.stages, p.band, p.prefetch})
    if (count < 0 || count > 1024)
      return "stages, band and prefetch must be from 0 to 1024";
  if (int64_t most = gpu.hasWarpgroupMma ? 3 : 4;
      p.warpgroups < 1 || p.warpgroups > most)
    return formatv("there must be from 1 to {0} warpgroups", most);
  return std::nullopt;
}

static std::optional<std::string> checkTile(const Problem &problem,
                                            const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t unit = products.lhs.isKMajor ? 8 : 64 * p.multicast[1];
  if (p.tile[0] < unit || p.tile[0] > 256 || p.tile[0] % unit != 0 ||
      !llvm::is_contained({64, 128, 192, 256}, p.tile[1]))
    return formatv("a tile of {0} does not suit decoded weights: its rows must "
                   "be a multiple of {1} up to 256, and its columns 64, 128, "
                   "192 or 256",
                   toString(p.tile), unit);
  if ((p.tile[1] == 192) != (p.warpgroups == 3))
    return "192 columns and 3 warpgroups go only with each other";
  if (p.warpgroups == 3 && (problem.mapping || !products.lhs.isKMajor))
    return "3 warpgroups take neither experts nor activations whose K is not "
           "contiguous";
  if (pairsProducts(p) &&
      (products.rhs.size() != 2 || products.rhs[0] != products.rhs[1] ||
       p.tile[0] % 16 != 0))
    return formatv("two warpgroups share a tile of {0} only if it has two "
                   "products of one format, and a multiple of 16 rows",
                   toString(p.tile));
  if (const std::optional<Scales> &scales = products.lhs.format.scales) {
    int64_t rows = scales->block[0];
    if (rows != kAll && rows % p.tile[0] != 0 && p.tile[0] % rows != 0)
      return formatv("a tile of {0} does not line up with scales of {1} rows",
                     toString(p.tile), rows);
  }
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
  GemmPlan planned = plan(problem, p, gpu);
  if (p.splitTail) {
    if (p.multicast[1] != 2 || countTeams(p) > 1 || steps % 2 != 0)
      return "split_tail needs a multicast, one team of warpgroups, and an "
             "even number of steps along K";
    // Half of the sums pass through the ring, once it is drained.
    if (planned.stages * planned.stage.getBytes(1, /*hasBarriers=*/false) <
        2 * p.tile[0] * p.tile[1] * std::ssize(products.rhs))
      return "split_tail needs a ring that holds half of the tile's sums";
  }
  if (int64_t parts = p.getParts(); parts > 1) {
    if (ceilDiv(steps, parts) * (parts - 1) >= steps)
      return formatv("K has {0} steps, too few for {1} blocks", steps, parts);
    if (auto why = checkShares(problem, getLayout(p), parts))
      return why;
  }
  return checkStages(gpu, planned.stages, kMinStages,
                     measureSharedMemory(problem, p, gpu));
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// A stage's instructions are unrolled, so they are kept few.
static bool isWorthRanking(const Products &products, const Pipeline &p) {
  constexpr int64_t mostInstructions = 32;
  int64_t slabs = countSlabs(products, p), share = getShare(products, p);
  // Tall tiles make up for a decoder that is slow beside its instructions.
  if ((p.tile[0] > 160 || pairsProducts(p)) && products.lhs.format.bits == 16)
    return false;
  // Small tiles ask little of L2, and serve calls of a single wave.
  if (p.multicast[1] > 1 && (p.tile[0] < 128 || p.tile[0] % 64 != 0))
    return false;
  // One product's epilogue mostly has a residual to hold.
  if (products.rhs.size() == 1 && countSums(products, p) > 128)
    return false;
  return slabs <= 4 && slabs * share / kStepElements <= mostInstructions &&
         (p.depth == countTeams(p) ||
          products.getBlockElements() * p.depth < 2 * products.k.size);
}

/// Weights of 4 bits are small beside the activations. So with a long K, a wave
/// takes fewer rows than usual, and more columns.
static int64_t chooseBand(const Products &products, const Pipeline &p) {
  constexpr int64_t mostBytes = 32 << 20;
  int64_t bytes =
      p.tile[0] * toBytes(products.lhs.format.bits, products.k.size);
  int64_t band =
      std::max<int64_t>(llvm::bit_floor<uint64_t>(mostBytes / bytes), 4);
  return p.tile[0] >= 128 && band < p.getBand() ? band : 0;
}

std::vector<Pipeline> decoding::list(const Problem &problem, const Gpu &gpu) {
  const Products &products = *problem.products;
  std::vector<Pipeline> pipelines;
  auto add = [&](Pipeline p) {
    if (check(problem, p, gpu) || !isWorthRanking(products, p))
      return;
    // A stage is released under the next, so two leave no time for a refill.
    if (gpu.hasWarpgroupMma && p.tile[0] > 64 && p.depth > countTeams(p) &&
        plan(problem, p, gpu).stages == kMinStages)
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
  auto addClusters = [&](Pipeline p) {
    if (gpu.hasWarpgroupMma && !problem.mapping)
      p.band = chooseBand(products, p);
    for (int64_t split : {1, 2, 4}) {
      Pipeline cut = p;
      cut.split = split;
      // A short part of K leaves its activations no time to wait behind more.
      if (split > 1)
        cut.prefetch = 0;
      add(cut);
    }
    p.multicast[1] = 2;
    for (bool splitTail : {false, true}) {
      p.splitTail = splitTail;
      add(p);
    }
  };
  auto addTiles = [&](std::initializer_list<int64_t> widths) {
    for (int64_t rows : {8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 256})
      for (int64_t columns : widths)
        for (int64_t warpgroups : {1, 2, 3, 4})
          for (int64_t depth : {1, 2, 4, 8})
            addClusters({.tile = {rows, columns},
                         .warpgroups = warpgroups,
                         .swapped = true,
                         .depth = depth,
                         .prefetch = gpu.hasWarpgroupMma ? 1 : 0});
  };
  addTiles({64, 128, 256});
  // Heads of 96 or 192.
  if (pipelines.empty())
    addTiles({192});
  return pipelines;
}
