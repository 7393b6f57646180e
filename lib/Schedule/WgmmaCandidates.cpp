//===- WgmmaCandidates.cpp - The pipelines that are worth ranking ---------===//

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Wgmma.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace kiln;
using namespace kiln::wgmma;

/// The sums, the inputs of a slice and of the next, and the results that wait
/// while the first is stored. FP8 codes are made as they leave.
static int64_t countEpilogueRegisters(const Problem &problem,
                                      const Pipeline &p) {
  int64_t points = getLayout(p, p.tile[1]).getNumRegisters();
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

/// With the fewest slices that are legal, leave the epilogue its registers, and
/// leave a short ring as long as it can be. If none leaves the registers, with
/// the most that are legal: a granule may leave no choice.
static std::optional<Pipeline> slice(const Problem &problem, Pipeline p,
                                     const Gpu &gpu) {
  constexpr int64_t narrowest = 64, enoughStages = 4;
  auto getMerit = [&](const Pipeline &one) {
    return Pair{
        -std::max(countEpilogueRegisters(problem, one), getFreeRegisters(one)),
        std::min(plan(problem, one, gpu).stages, enoughStages)};
  };
  std::optional<Pipeline> best;
  for (; p.slices == 1 || p.slices * narrowest <= p.tile[1]; ++p.slices)
    if (!check(problem, p, gpu) && (!best || getMerit(p) > getMerit(*best)))
      best = p;
  return best;
}

/// With a ring that asks for about kEnoughBytes in all blocks together. Stages
/// with scales take longer to fill, and gain nothing.
static std::optional<Pipeline> shortenRing(const Problem &problem, Pipeline p,
                                           const Gpu &gpu) {
  if (problem.products->promotes || p.tile[0] > 128 ||
      p.multicast != Pair{1, 1} || problem.extents[1].isDynamic())
    return std::nullopt;
  int64_t blocks =
      std::min(ceilDiv(problem.extents[1].size, p.tile[1]) * p.split, gpu.sms);
  GemmPlan longest = plan(problem, p, gpu);
  int64_t stageBytes = p.depth * longest.stage.getCodeBytes(/*side=*/1);
  p.stages =
      std::max<int64_t>(std::lround(kEnoughBytes / (blocks * stageBytes)),
                        p.tile[0] > 64 ? kMinStages + 1 : kMinStages);
  return p.stages < longest.stages ? std::optional(p) : std::nullopt;
}

namespace {
struct Cluster {
  Pair multicast;
  int64_t split;
  bool splitTail;
};
} // namespace

static std::vector<Pipeline> listUsual(const Problem &problem, const Gpu &gpu) {
  std::vector<Pipeline> shapes;
  for (int64_t rows : {8, 16, 32, 48, 64, 80, 96, 112, 128})
    for (int64_t columns : {64, 128})
      shapes.push_back({.tile = {rows, columns},
                        .warpgroups = rows > 32 ? columns / 64 : 1,
                        .swapped = true});
  if (problem.hasGroupsInEpilogue())
    for (int64_t rows : {8, 16, 32, 64})
      shapes.push_back({.tile = {rows, 256}, .warpgroups = 2, .swapped = true});
  for (int64_t rows : {64, 128, 256})
    for (int64_t columns : {32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256})
      shapes.push_back(
          {.tile = {rows, columns}, .warpgroups = rows > 64 ? 2 : 1});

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
      // Whole heads widen the tile, and its last stage must still be promoted.
      if (p.swapped && p.tile[0] > 8 && problem.products->promotes &&
          rotates(problem))
        deepest = std::min<int64_t>(deepest, 2);
      for (int64_t depth = 1; depth <= deepest; depth *= 2) {
        for (bool staged : {true, false}) {
          p.depth = depth;
          p.staged = staged;
          // Staged, RoPE would read its table in words.
          std::optional<Pipeline> legal =
              transposes(p) || (staged && rotates(problem))
                  ? std::nullopt
                  : slice(problem, p, gpu);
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

//===----------------------------------------------------------------------===//
// Fine candidates
//===----------------------------------------------------------------------===//

/// Up to here, a swapped tile's epilogue is short without staging.
static constexpr int64_t kFewRows = 32;

bool wgmma::isFine(const Problem &problem, const Pipeline &p) {
  if (problem.products->decodes() || problem.mapping)
    return false;
  bool isSmall = p.swapped && p.tile[0] <= kFewRows && p.tile[1] <= 128;
  return p.warpgroups == 3 || transposes(p) || p.remainder ||
         (isSmall && (p.warpgroups == 2 || p.tile[0] == 24 ||
                      !llvm::isPowerOf2_64(p.depth)));
}

static std::vector<Pipeline> listFine(const Problem &problem, const Gpu &gpu) {
  std::vector<Pipeline> pipelines;
  auto add = [&](Pipeline p, std::initializer_list<Cluster> clusters,
                 std::initializer_list<int64_t> depths) {
    p.prefetch = 1;
    for (Cluster cluster : clusters) {
      p.multicast = cluster.multicast;
      p.split = cluster.split;
      p.splitTail = cluster.splitTail;
      for (int64_t depth : depths) {
        p.depth = depth;
        std::optional<Pipeline> legal = slice(problem, p, gpu);
        if (legal && isFine(problem, *legal) &&
            countEpilogueRegisters(problem, *legal) <= getFreeRegisters(p))
          pipelines.push_back(*legal);
      }
    }
  };
  constexpr Cluster alone = {{1, 1}, 1, false}, halves = {{1, 1}, 2, false},
                    quarters = {{1, 1}, 4, false}, above = {{2, 1}, 1, true},
                    beside = {{1, 2}, 1, true};

  // K may have no factor of 2 by which to deepen the stages.
  for (int64_t rows = 8; rows <= kFewRows; rows += 8)
    for (int64_t warpgroups : {1, 2})
      add({.tile = {rows, 64 * warpgroups},
           .warpgroups = warpgroups,
           .swapped = true},
          {alone, halves, quarters}, {1, 2, 3, 4, 5});

  for (int64_t rows = kFewRows; rows <= 256; rows += rows < 160 ? 8 : 16) {
    // As tall as a usual tile, it fills no step and is 2 to 4% slower.
    if (rows % 128 == 0)
      continue;
    for (int64_t columns : {64, 128, 256}) {
      Pipeline p = {.tile = {rows, columns},
                    .warpgroups = columns > 64 ? 2 : 1,
                    .swapped = true,
                    .staged = true};
      add(p, {alone, halves, above, beside}, {1});
      if (rows <= 128 && (columns == 64 || problem.products->promotes))
        add(p, {alone, halves, above}, {2});
      if (rows <= 64 && columns == 64)
        add(p, {alone, halves}, {4});
    }
  }

  bool stages = !problem.products->promotes && !rotates(problem) &&
                llvm::any_of(problem.accesses, canStage);
  for (int64_t columns : {32, 48, 56, 64, 80, 96, 112, 128, 160}) {
    Pipeline p = {.tile = {192, columns}, .warpgroups = 3};
    add(p, {halves}, {1, 2});
    p.staged = stages && columns % 64 == 0;
    add(p, {alone, above, beside}, {1, 2});
  }

  // Narrower tiles have no waves to spare.
  for (int64_t remainder : {16, 32, 48, 64})
    add({.tile = {128, 256 / std::ssize(problem.products->rhs)},
         .warpgroups = 2,
         .staged = stages,
         .remainder = remainder},
        {alone, above, beside}, {1});
  return pipelines;
}

std::vector<Pipeline> wgmma::list(const Problem &problem, const Gpu &gpu) {
  std::vector<Pipeline> pipelines = listUsual(problem, gpu);
  // Smaller weights leave too little to gain for the time of ranking them.
  constexpr double leastWeights = 1 << 20;
  Extent k = problem.products->k, n = problem.extents[1];
  if (!problem.mapping && !k.isDynamic() && !n.isDynamic() &&
      static_cast<double>(k.size) * n.size >= leastWeights)
    llvm::append_range(pipelines, listFine(problem, gpu));
  return pipelines;
}
