//===- Pipeline.cpp - Which pipelines are legal, and worth trying ---------===//

#include "kiln/Schedule/Pipeline.h"

#include "kiln/Schedule/Tiling.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace kiln;
using llvm::formatv;

/// The three warps that bring scales take turns, and must not lap each other.
static constexpr int64_t kMinStages = 3;
static constexpr int64_t kMaxStages = 16;
/// Of a computing thread's 232, after addresses and counters.
static constexpr int64_t kFreeRegisters = 200;

Layout Pipeline::getLayout(int64_t columns, int64_t layers) const {
  if (swapped)
    return Layout::accumulator({columns, tile[0]}, warpgroups).transpose();
  return Layout::accumulator({tile[0] / layers, columns}, warpgroups);
}

int64_t kiln::countSpareRegisters(const Problem &problem, const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t used = p.getLayout(p.tile[1]).getNumRegisters() * products.rhs.size();
  if (products.promotes) {
    Layout panel = p.getLayout(p.getPanel(), p.getLayers());
    used += panel.getNumRegisters() + panel.getNumRegisters(0);
    // Most of a wide tile's are read only as they are needed.
    if (llvm::any_of(products.rhs, hasColumnFactors))
      used += std::min(panel.getNumRegisters(1),
                       std::max<int64_t>(kFreeRegisters - used, 4));
  }
  return kFreeRegisters - used;
}

/// The sums, the inputs of a slice and of the next, and the results that wait
/// while the first is stored. FP8 codes are made as they leave.
static int64_t countEpilogueRegisters(const Problem &problem,
                                      const Pipeline &p) {
  int64_t points = p.getLayout(p.tile[1]).getNumRegisters();
  int64_t sums = points * problem.products->rhs.size(), inputs = 0,
          resultBytes = 0;
  for (const Access &access : problem.accesses) {
    if (access.block != Pair{1, 1})
      continue;
    if (access.isStore)
      resultBytes += access.elementBytes > 1 ? access.elementBytes : 0;
    else
      inputs += points / std::clamp<int64_t>(access.widths.aligned / 4, 1, 2);
  }
  int64_t waiting =
      inputs > 0 && resultBytes > 2 ? points * resultBytes / 4 : 0;
  int64_t slice = std::max(inputs + waiting, sums / 2) / p.slices;
  return sums + slice + (p.slices > 1 ? inputs / p.slices / 2 : 0);
}

static int64_t getStageBytes(const Products &products, const Pipeline &p) {
  constexpr int64_t barrierBytes = 16;
  int64_t bytes = 128 * p.tile[0];
  for (const Multiplicand &rhs : products.rhs) {
    bytes += 128 * p.tile[1];
    if (hasRowFactors(products, rhs))
      bytes += 4 * (p.tile[0] + 1) * (p.tile[1] / p.getStrip());
    if (hasColumnFactors(rhs))
      bytes += 4 * p.tile[1];
  }
  return p.depth * bytes + barrierBytes;
}

static int64_t countStagedSlices(const Problem &problem, const Pipeline &p) {
  return p.staged ? p.slices * llvm::count_if(problem.accesses, canStage) : 0;
}

/// One buffer drains while the next one fills.
static int64_t countLeastStagingBuffers(const Problem &problem,
                                        const Pipeline &p) {
  int64_t all = countStagedSlices(problem, p);
  return p.slices == 1 ? all : std::min<int64_t>(all, 2);
}

static int64_t getStagingBufferBytes(const Pipeline &p) {
  return 2 * p.tile[0] * p.tile[1] / p.slices;
}

/// What is not in the ring: the sums that other blocks send, staged results,
/// and the partial results of the epilogue's reductions. The sums of a split
/// tail go to the ring, which is drained by then.
static int64_t getOtherBytes(const Problem &problem, const Pipeline &p) {
  int64_t sums = 4 * p.tile[0] * p.tile[1] * problem.products->rhs.size();
  int64_t bytes = 128 * (4 * p.depth + 1) + sums / p.split * (p.split - 1);
  if (p.staged)
    bytes +=
        1024 + getStagingBufferBytes(p) * countLeastStagingBuffers(problem, p);
  for (const Reduction &reduction : problem.reductions) {
    Pair block = getBlockInTile(problem, p.tile, reduction.block);
    int64_t warps = std::min(block[p.swapped] / 16, 4 * p.warpgroups);
    if (warps > 1)
      bytes += (p.splitTail ? 2 : 1) * 4 * warps * (p.tile[0] / block[0]) *
               (p.tile[1] / block[1]);
  }
  return bytes;
}

static int64_t getMostStages(const Problem &problem, const Pipeline &p,
                             const Gpu &gpu) {
  return (gpu.maxSharedBytesPerBlock - getOtherBytes(problem, p)) /
         getStageBytes(*problem.products, p);
}

int64_t kiln::getStages(const Problem &problem, const Pipeline &pipeline,
                        const Gpu &gpu) {
  if (pipeline.stages)
    return pipeline.stages;
  return std::clamp(getMostStages(problem, pipeline, gpu), kMinStages,
                    kMaxStages);
}

int64_t kiln::countStagingBuffers(const Problem &problem, const Pipeline &p,
                                  const Gpu &gpu) {
  int64_t room =
      gpu.maxSharedBytesPerBlock - getOtherBytes(problem, p) -
      getStages(problem, p, gpu) * getStageBytes(*problem.products, p);
  return std::min(countStagedSlices(problem, p),
                  countLeastStagingBuffers(problem, p) +
                      room / getStagingBufferBytes(p));
}

static std::optional<std::string> checkTile(const Problem &problem,
                                            const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t count = products.rhs.size();
  if (p.warpgroups != 1 && p.warpgroups != 2)
    return "there must be 1 or 2 warpgroups";
  int64_t tall =
      p.swapped && products.promotes ? p.getPanel() : p.tile[p.swapped];
  int64_t wide = p.swapped ? p.tile[0] : p.tile[1] * count;
  if (std::min(p.tile[0], p.tile[1]) < 8 ||
      std::max(p.tile[0], p.tile[1]) > 256 || tall % (64 * p.warpgroups) != 0 ||
      p.tile[!p.swapped] % 8 != 0 || wide > 256)
    return formatv("a tile of {0} does not suit the tensor cores: its {1} must "
                   "be a multiple of {2}, and the other side a multiple of 8 "
                   "that is at most 256 over all products",
                   toString(p.tile), p.swapped ? "columns" : "rows",
                   64 * p.warpgroups);
  if (products.promotes && p.tile[1] % p.getPanel() != 0)
    return "at most 192 columns of sums are promoted at a time, so a wider "
           "tile must have 256";
  if (products.promotes && p.swapped && p.getStrip() != p.getPanel())
    return "swapped, promoted sums have 64, 128 or 256 columns";

  auto checkSide = [&](const Multiplicand &side,
                       int dim) -> std::optional<std::string> {
    int64_t share = p.tile[dim] / p.multicast[1 - dim];
    int64_t unit = side.isKMajor ? 8 : 64;
    if (share % unit != 0 || p.tile[dim] % p.multicast[1 - dim] != 0)
      return formatv("each block would load {0} {1} of an operand that comes "
                     "in boxes of {2}",
                     share, dim ? "columns" : "rows", unit);
    int64_t span = dim ? p.getStrip() : p.tile[0];
    if (side.hasScalesAlongK() && (*side.scaleBlock)[0] > 1 &&
        (*side.scaleBlock)[0] % span != 0)
      return formatv(
          "a tile of {0} straddles the blocks of an operand's scales",
          toString(p.tile));
    return std::nullopt;
  };
  if (auto why = checkSide(products.lhs, 0))
    return why;
  for (const Multiplicand &rhs : products.rhs)
    if (auto why = checkSide(rhs, 1))
      return why;

  Layout layout = p.getLayout(p.tile[1]);
  // The epilogue needs room of its own, which promotion's registers give it.
  int64_t spare =
      countSpareRegisters(problem, p) -
      (products.promotes ? 0 : layout.getNumRegisters() * count / 2);
  if (spare < 0)
    return formatv("a tile of {0} needs {1} registers in each thread of {2} "
                   "warpgroups, and {3} are free",
                   toString(p.tile), kFreeRegisters - spare, p.warpgroups,
                   kFreeRegisters);

  Pair granule = problem.getGranule();
  for (int dim : {0, 1})
    if (granule[dim] == kAll && problem.extents[dim].size > p.tile[dim])
      return formatv("a tile of {0} does not hold a granule of {1}",
                     toString(p.tile), toString(granule));
  return checkLayout(problem, layout);
}

static std::optional<std::string> checkSlices(const Problem &problem,
                                              const Pipeline &p) {
  if (p.slices == 1)
    return std::nullopt;
  if (p.swapped || p.split > 1)
    return "slices go with neither swapped nor split";
  int64_t unit = p.staged ? 64 : 8, granule = problem.getGranule()[1];
  unit = granule == kAll ? p.tile[1] : std::max(unit, granule);
  if (p.tile[1] % (p.slices * unit) != 0)
    return formatv("{0} columns do not make {1} slices of a multiple of {2}",
                   p.tile[1], p.slices, unit);
  return checkLayout(problem, p.getLayout(p.tile[1] / p.slices));
}

static std::optional<std::string> checkSplit(const Problem &problem,
                                             const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t blocks = ceilDiv(products.k.size, products.getBlockElements());
  if (p.depth > 1 && (products.k.isDynamic() || blocks % p.depth != 0))
    return formatv("a depth of {0} does not divide the blocks of K", p.depth);
  if (p.splitTail && (p.split > 1 || p.getClusterSize() != 2))
    return "split_tail needs a multicast over two blocks";
  int64_t ranks = p.splitTail ? 2 : p.split, steps = blocks / p.depth;
  if (p.splitTail && (products.k.isDynamic() || steps % 2 != 0))
    return "split_tail needs a fixed, even number of steps along K";
  if (ranks == 1)
    return std::nullopt;
  if (!products.k.isDynamic() && ceilDiv(steps, ranks) * (ranks - 1) >= steps)
    return formatv("K has {0} steps, too few for {1} blocks", steps, ranks);

  std::optional<Layout> shares = p.getLayout(p.tile[1]).scatter(ranks);
  if (!shares)
    return formatv("a thread's sums cannot be shared among {0} blocks", ranks);
  for (int dim : {0, 1})
    if (problem.getGranule()[dim] != 1 &&
        product(shares->getFactors(dim), Owner::Block) > 1)
      return formatv("splitting K {0} ways would cut up the granule of {1}",
                     ranks, toString(problem.getGranule()));
  return checkLayout(problem, *shares);
}

std::optional<std::string> kiln::check(const Problem &problem,
                                       const Pipeline &p, const Gpu &gpu) {
  if (!gpu.hasWarpgroupMma)
    return formatv("{0} has no wgmma", gpu.name);
  for (int64_t count :
       {p.depth, p.multicast[0], p.multicast[1], p.split, p.slices})
    if (count < 1 || count > 8)
      return "depth, multicast, split and slices must be from 1 to 8";
  for (int64_t count : {p.stages, p.band, p.prefetch})
    if (count < 0 || count > 1024)
      return "stages, band and prefetch must be from 0 to 1024";
  if (p.getClusterSize() != std::max({p.multicast[0], p.multicast[1], p.split}))
    return "a cluster can share rows, share columns or split K, but only one";
  if (p.staged && (p.swapped || p.split > 1 || p.tile[1] % 64 != 0 ||
                   llvm::none_of(problem.accesses, canStage)))
    return "staged needs a 16-bit result with aligned rows, and whole tiles "
           "of a multiple of 64 columns, not swapped";
  if (auto why = checkTile(problem, p))
    return why;
  if (auto why = checkSplit(problem, p))
    return why;
  if (auto why = checkSlices(problem, p))
    return why;

  int64_t stages = getStages(problem, p, gpu);
  if (stages < kMinStages)
    return formatv("{0} stages are too few; the least is {1}", stages,
                   kMinStages);
  if (int64_t most = getMostStages(problem, p, gpu); stages > most)
    return formatv("{0} stages need {1} bytes of shared memory, and {2} allows "
                   "{3}; at most {4} fit",
                   stages,
                   stages * getStageBytes(*problem.products, p) +
                       getOtherBytes(problem, p),
                   gpu.name, gpu.maxSharedBytesPerBlock,
                   std::max<int64_t>(most, 0));
  return std::nullopt;
}

/// With the fewest slices that are legal, leave the epilogue its registers, and
/// leave a short ring as long as it can be. If none leaves the registers, with
/// the most that are legal: a granule may leave no choice.
static std::optional<Pipeline> slice(const Problem &problem, Pipeline p,
                                     const Gpu &gpu) {
  constexpr int64_t narrowest = 64, enoughStages = 4;
  auto getMerit = [&](const Pipeline &one) {
    return Pair{-std::max(countEpilogueRegisters(problem, one), kFreeRegisters),
                std::min(getStages(problem, one, gpu), enoughStages)};
  };
  std::optional<Pipeline> best;
  for (; p.slices == 1 || p.slices * narrowest <= p.tile[1]; ++p.slices)
    if (!check(problem, p, gpu) && (!best || getMerit(p) > getMerit(*best)))
      best = p;
  return best;
}

/// Memory serves weights best with about this many bytes asked for. With more,
/// the blocks drift apart, and so do the addresses that DRAM sees together.
/// Stages with scales take longer to fill, and gain nothing.
static std::optional<Pipeline> shortenRing(const Problem &problem, Pipeline p,
                                           const Gpu &gpu) {
  constexpr double enoughBytes = 6.5e6;
  if (problem.products->promotes || p.tile[0] > 128 ||
      p.multicast != Pair{1, 1} || problem.extents[1].isDynamic())
    return std::nullopt;
  int64_t blocks =
      std::min(ceilDiv(problem.extents[1].size, p.tile[1]) * p.split, gpu.sms);
  int64_t stageBytes = 128 * p.depth * p.tile[1] * problem.products->rhs.size();
  int64_t most = getStages(problem, p, gpu);
  p.stages = std::max<int64_t>(std::lround(enoughBytes / (blocks * stageBytes)),
                               p.tile[0] > 64 ? kMinStages + 1 : kMinStages);
  return p.stages < most ? std::optional(p) : std::nullopt;
}

std::vector<Pipeline> kiln::listPipelines(const Problem &problem,
                                          const Gpu &gpu) {
  std::vector<Pipeline> shapes;
  for (int64_t rows : {8, 16, 32, 48, 64, 80, 96, 112, 128})
    for (int64_t columns : {64, 128})
      shapes.push_back({.tile = {rows, columns},
                        .warpgroups = rows > 32 ? columns / 64 : 1,
                        .swapped = true});
  for (int64_t rows : {64, 128, 256})
    for (int64_t columns : {32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256})
      shapes.push_back(
          {.tile = {rows, columns}, .warpgroups = rows > 64 ? 2 : 1});

  struct Cluster {
    Pair multicast;
    int64_t split;
    bool splitTail;
  };
  std::vector<Pipeline> pipelines;
  for (Pipeline p : shapes) {
    for (Cluster cluster : {Cluster{{1, 1}, 1, false},
                            {{2, 1}, 1, false},
                            {{1, 2}, 1, false},
                            {{2, 1}, 1, true},
                            {{1, 2}, 1, true},
                            {{1, 1}, 2, false},
                            {{1, 1}, 4, false}}) {
      p.multicast = cluster.multicast;
      p.split = cluster.split;
      p.splitTail = cluster.splitTail;
      p.prefetch = 1;
      if (p.swapped && (p.splitTail || (p.multicast[0] > 1 && p.tile[0] <= 64)))
        continue;
      // With deeper stages, such tiles now and then lose a fifth of their
      // speed.
      int64_t deepest =
          p.swapped && p.warpgroups == 2 && p.tile[0] > 64 ? 1 : 4;
      for (int64_t depth = 1; depth <= deepest; depth *= 2) {
        for (bool staged : {true, false}) {
          p.depth = depth;
          p.staged = staged;
          std::optional<Pipeline> legal = slice(problem, p, gpu);
          if (!legal)
            continue;
          pipelines.push_back(*legal);
          if (std::optional<Pipeline> shorter =
                  shortenRing(problem, *legal, gpu))
            pipelines.push_back(*shorter);
          // Without promotion, staging is as fast or faster.
          if (!problem.products->promotes)
            break;
        }
      }
    }
  }

  // An epilogue that spills is slow, but legal.
  int64_t allowed = std::numeric_limits<int64_t>::max();
  for (const Pipeline &p : pipelines)
    allowed = std::min(allowed, countEpilogueRegisters(problem, p));
  llvm::erase_if(pipelines, [&](const Pipeline &p) {
    return countEpilogueRegisters(problem, p) >
           std::max(allowed, kFreeRegisters);
  });
  return pipelines;
}
