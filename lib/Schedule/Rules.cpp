//===- Rules.cpp - Gains that the cost model cannot see -------------------===//

#include "Rules.h"

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Wgmma.h"

using namespace kiln;

/// Once memory is the limit, a transposed result of bytes gains from runs of
/// two cache lines.
static void lengthenRuns(const Problem &problem, const Gpu &gpu,
                         llvm::ArrayRef<Schedule> schedules,
                         llvm::SmallVector<Variant> &variants) {
  constexpr int64_t run = 256;
  constexpr double leastBytes = 1e8;
  auto storesBytesAlong = [&](int dim) {
    return llvm::any_of(problem.accesses, [&](const Access &access) {
      return access.isStore && access.block == Pair{1, 1} &&
             access.elementBytes == 1 && access.contiguous == dim;
    });
  };
  const auto *last = std::get_if<Tiling>(&variants.back().schedule);
  if (!last || last->getSide(0) >= run || problem.mapping ||
      !problem.extents[0].isDynamic() || problem.sumsAlong(0) ||
      problem.sumsAlong(1) || !storesBytesAlong(0) || storesBytesAlong(1))
    return;
  int64_t m = 1, before = variants.size() > 1 ? variants.end()[-2].maxM : 0;
  while (m <= before || countBytes(problem, m) < leastBytes)
    m *= 2;

  // It may be predicted to lose a little.
  double least = 1.05 * estimate(problem, *last, gpu, 4 * m);
  const Schedule *best = nullptr;
  for (const Schedule &schedule : schedules) {
    // Each of a warp's loads takes a whole line from two rows.
    if (const auto &tiling = std::get<Tiling>(schedule);
        tiling.getSide(0) != run || tiling.lanes[1] != 16 ||
        tiling.vector[1] != 4 || tiling.repeat[0] > 1)
      continue;
    if (double time = estimate(problem, schedule, gpu, 4 * m); time < least)
      std::tie(best, least) = std::pair(&schedule, time);
  }
  if (!best)
    return;
  variants.back().maxM = m;
  variants.push_back({*best});
}

/// Over many waves, clusters that share operands drift apart. If a wave's do
/// not fit L2 they are read again, and under the power cap that costs time.
/// With the shortest ring, whoever leads waits for memory and the others catch
/// up.
static void keepInStep(const Problem &problem, const Gpu &gpu, Pipeline &p,
                       int64_t leastM) {
  constexpr int64_t manyWaves = 24;
  const Products &products = *problem.products;
  int64_t columns = p.tile[1] * std::ssize(products.rhs);
  if (!products.promotes || products.decodes() || p.multicast[0] == 1 ||
      p.remainder || p.tile[0] * columns < 128 * 256)
    return;
  int64_t tiles = ceilDiv(problem.extents[0].at(leastM), p.tile[0]) *
                  ceilDiv(problem.extents[1].at(leastM), p.tile[1]);
  int64_t down = p.getBand() * p.multicast[0];
  int64_t lines = down * p.tile[0] + gpu.sms / down * columns;
  int64_t bytes = toBytes(products.lhs.format.bits, products.k.at(leastM));
  // Each half of L2 keeps a copy.
  if (tiles >= manyWaves * gpu.sms && 2 * lines * bytes > gpu.l2Bytes)
    p.stages = wgmma::kMinStages;
}

void kiln::applyRules(const Problem &problem, const Gpu &gpu,
                      llvm::ArrayRef<Schedule> schedules,
                      llvm::SmallVector<Variant> &variants) {
  lengthenRuns(problem, gpu, schedules, variants);
  int64_t leastM = 1;
  for (Variant &variant : variants) {
    if (auto *pipeline = std::get_if<Pipeline>(&variant.schedule))
      keepInStep(problem, gpu, *pipeline, leastM);
    leastM = variant.maxM + 1;
  }
}
