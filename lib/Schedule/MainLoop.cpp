//===- MainLoop.cpp - The rules of each kind of tensor core ---------------===//

#include "kiln/Schedule/MainLoop.h"

#include "kiln/Schedule/Decoding.h"
#include "kiln/Schedule/MmaSync.h"
#include "kiln/Schedule/SumOrder.h"
#include "kiln/Schedule/Tiling.h"
#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"

using namespace kiln;
using llvm::formatv;

const MainLoopRules &kiln::getMainLoopRules(const Problem &problem,
                                            const Gpu &gpu) {
  static constexpr MainLoopRules wgmmaRules = {MainLoopRules::Kind::Wgmma,
                                               wgmma::check, wgmma::plan,
                                               wgmma::list, wgmma::estimate};
  static constexpr MainLoopRules mmaSyncRules = {
      MainLoopRules::Kind::MmaSync, mma_sync::check, mma_sync::plan,
      mma_sync::list, mma_sync::estimate};
  auto decode = [](MainLoopRules::Kind kind) -> MainLoopRules {
    return {kind, decoding::check, decoding::plan, decoding::list,
            decoding::estimate};
  };
  static constexpr std::array decodingRules = {
      decode(MainLoopRules::Kind::MmaSync), decode(MainLoopRules::Kind::Wgmma)};
  if (problem.products->decodes())
    return decodingRules[gpu.hasWarpgroupMma];
  return gpu.hasWarpgroupMma ? wgmmaRules : mmaSyncRules;
}

std::optional<std::string> kiln::checkEpilogue(const Problem &problem,
                                               const Layout &layout) {
  Pair granule = problem.getGranule(), tile = layout.getShape();
  for (int dim : {0, 1})
    if (granule[dim] == kAll && problem.extents[dim].size > tile[dim])
      return formatv("a tile of {0} does not hold a granule of {1}",
                     toString(tile), toString(granule));
  return checkLayout(problem, layout);
}

std::optional<std::string>
kiln::checkShares(const Problem &problem, const Layout &layout, int64_t ranks) {
  std::optional<Layout> shares = layout.scatter(ranks);
  if (!shares)
    return formatv("a thread's sums cannot be shared among {0} blocks", ranks);
  for (int dim : {0, 1})
    if (problem.getGranule()[dim] != 1 &&
        product(shares->getFactors(dim), Owner::Block) > 1)
      return formatv("splitting K {0} ways would cut up the granule of {1}",
                     ranks, toString(problem.getGranule()));
  return checkLayout(problem, *shares);
}

/// Each warp leaves a partial result for each of its blocks.
static int64_t countPartialBytes(const Layout &layout, Pair block) {
  int64_t warps = 1;
  for (int dim : {0, 1}) {
    Factors within = layout.split(dim, block[dim])->second;
    for (Factor factor : within)
      if (factor.owner == Owner::Thread)
        warps *= splitAtWarp(factor)->first.size;
  }
  Pair tile = layout.getShape();
  int64_t blocks = (tile[0] / block[0]) * (tile[1] / block[1]);
  return warps > 1
             ? llvm::alignTo(sizeof(float) * warps * blocks, kMaxAccessBytes)
             : 0;
}

int64_t kiln::countReductionBytes(const Problem &problem,
                                  const Layout &layout) {
  int64_t bytes = 0;
  for (const Reduction &reduction : problem.reductions) {
    Pair block = getBlockInTile(problem, layout.getShape(), reduction.block);
    if (reduction.distance) {
      bytes += countExchangeBytes(problem, layout, reduction);
    } else if (reduction.isSum && sumsPairwise(problem, block)) {
      Layout rest = layout;
      for (int64_t step : listPairwiseSteps(layout, block[1])) {
        bytes += countPartialBytes(rest, {1, step});
        rest = *rest.reduce({1, step});
      }
    } else {
      bytes += countPartialBytes(layout, block);
    }
  }
  return bytes;
}

int64_t
kiln::countFittingStages(const Gpu &gpu, int64_t limit,
                         llvm::function_ref<int64_t(int64_t)> getBytes) {
  auto counts = llvm::seq_inclusive<int64_t>(1, limit);
  return llvm::partition_point(counts,
                               [&](int64_t count) {
                                 return getBytes(count) <=
                                        gpu.maxSharedBytesPerBlock;
                               }) -
         counts.begin();
}

std::optional<std::string>
kiln::checkStages(const Gpu &gpu, int64_t stages, int64_t least,
                  llvm::function_ref<int64_t(int64_t)> getBytes) {
  if (stages < least)
    return formatv("{0} {1} too few; the least is {2}", stages,
                   stages == 1 ? "stage is" : "stages are", least);
  if (int64_t bytes = getBytes(stages); bytes > gpu.maxSharedBytesPerBlock)
    return formatv("{0} stages need {1} bytes of shared memory, and {2} allows "
                   "{3}; at most {4} fit",
                   stages, bytes, gpu.name, gpu.maxSharedBytesPerBlock,
                   countFittingStages(gpu, stages, getBytes));
  return std::nullopt;
}
