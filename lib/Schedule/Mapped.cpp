//===- Mapped.cpp - Schedules of fusions that run for all experts ---------===//

#include "kiln/Schedule/Mapped.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;
using namespace kiln::mapped;

/// A gathering thread keeps the numbers of its rows in registers.
static constexpr int64_t kMostGatheredRows = 128;

//===----------------------------------------------------------------------===//
// Legality
//===----------------------------------------------------------------------===//

static int getRowDim(const Problem &problem) {
  return problem.extents[1].isDynamic();
}

/// Two tables, and the notices of tiles: five numbers, and the rows' slots.
static int64_t countReservedBytes(const Problem &problem, const Pipeline &p) {
  int64_t notice = 5 + (problem.gathersRows() ? p.tile[0] : 0);
  return sizeof(int32_t) *
             (2 * getTableRows(*problem.mapping) + kMostNotices * notice) +
         4 * kMostNotices * kBarrierBytes + 6 * kCopyAlignment;
}

static Gpu reserve(const Problem &problem, const Pipeline &p, Gpu gpu) {
  gpu.maxSharedBytesPerBlock -= countReservedBytes(problem, p);
  return gpu;
}

std::optional<std::string> mapped::check(const Problem &problem,
                                         const Schedule &schedule,
                                         const Gpu &gpu) {
  if (const auto *tiling = std::get_if<Tiling>(&schedule))
    return kiln::check(problem, *tiling, gpu);
  const auto &p = std::get<Pipeline>(schedule);
  if (p.multicast != Pair{1, 1} || p.splitTail)
    return "the tiles of experts take neither multicast nor split_tail";
  if (p.remainder)
    return "the tiles of experts take no remainder";
  if (problem.gathersRows() && (p.staged || p.tile[0] > kMostGatheredRows))
    return "a tile of gathered rows has at most 128 of them, and is not staged";
  if (p.combines && (!gpu.hasWarpgroupMma || p.split > 1 ||
                     (p.tile[1] != 128 && p.tile[1] != 256) ||
                     problem.extents[1].size % p.tile[1] != 0))
    return "combines needs sm_90a, no split, and tiles of 128 or 256 columns "
           "that divide the result's";
  return getMainLoopRules(problem, gpu)
      .check(problem, p, reserve(problem, p, gpu));
}

GemmPlan mapped::plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                      bool aligned) {
  GemmPlan plan = getMainLoopRules(problem, gpu)
                      .plan(problem, p, reserve(problem, p, gpu), aligned);
  plan.sharedBytes += countReservedBytes(problem, p);
  return plan;
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// Neighbouring slots have different experts, so a block takes a single one,
/// and any further rows of its tile stay empty.
static std::vector<Schedule> listTilingsOfSlots(const Problem &problem,
                                                const Gpu &gpu, bool aligned) {
  std::vector<Tiling> tilings = listTilings(problem, gpu, aligned);
  if (problem.gathersRows()) {
    int dim = getRowDim(problem);
    Problem row = problem;
    row.extents[dim] = {1};
    for (const Tiling &tiling : listTilings(row, gpu, aligned))
      if (!llvm::is_contained(tilings, tiling) &&
          !kiln::check(problem, tiling, gpu))
        tilings.push_back(tiling);
  }
  return {tilings.begin(), tilings.end()};
}

/// What measures best on gathered rows, where the dense model sees no
/// difference. Null if `p` is not worth ranking.
static std::optional<Pipeline> adapt(const Problem &problem, Pipeline p,
                                     const Gpu &gpu) {
  constexpr int64_t fewRows = 32, fullRows = 128, enoughBytes = 128 << 10;
  p.staged &= !problem.gathersRows();
  // Weights that leave L2 first make room for rows. But wherever tiles are
  // tall, some experts have two, and then that loses a tenth.
  p.eviction.streamLoads = gpu.hasWarpgroupMma && p.tile[0] < fullRows;
  if (mapped::check(problem, p, gpu))
    return std::nullopt;
  if (!gpu.hasWarpgroupMma || p.tile[0] < fewRows)
    return p;
  // Tall tiles leave a gathering thread no registers for deep stages. Those of
  // odd heights gain nothing, since the experts' counts vary. Decoded weights
  // have only swapped tiles, and few bytes in a block of K.
  bool decodes = problem.products->decodes();
  if (p.depth > (decodes ? 2 : 1) && p.tile[0] > fewRows)
    return std::nullopt;
  if (p.swapped && !decodes && p.tile[0] != fewRows && p.tile[0] != 2 * fewRows)
    return std::nullopt;
  // Nothing runs while a lone warpgroup scales and adds two wide panels.
  if (!p.swapped && p.warpgroups == 1 &&
      p.tile[1] * std::ssize(problem.products->rhs) > fullRows)
    return std::nullopt;
  // A longer ring only delays the rows, and takes their scales' room in L1.
  GemmPlan plan = mapped::plan(problem, p, gpu, /*aligned=*/true);
  int64_t enough = enoughBytes / plan.stage.getBytes(1, /*hasBarriers=*/false);
  if (p.tile[0] < fullRows && std::max<int64_t>(enough, 4) < plan.stages)
    p.stages = std::max<int64_t>(enough, 4);
  return p;
}

std::vector<Schedule> mapped::list(const Problem &problem, const Gpu &gpu,
                                   bool aligned) {
  if (!problem.products)
    return listTilingsOfSlots(problem, gpu, aligned);
  const Products &products = *problem.products;
  std::vector<Schedule> all;
  auto add = [&](const Pipeline &dense) {
    if (std::optional<Pipeline> p = adapt(problem, dense, gpu);
        p && !llvm::is_contained(all, Schedule(*p)))
      all.emplace_back(*p);
  };
  llvm::for_each(getMainLoopRules(problem, gpu).list(problem, gpu), add);
  // An expert's K may be so short that only a wide tile fills the ring.
  if (products.rhs.size() == 1 && !products.decodes())
    for (int64_t rows : {8, 16, 32})
      add({.tile = {rows, 256},
           .warpgroups = 2,
           .swapped = true,
           .prefetch = 1});
  // Combining pays only if the weights leave L2 first. Narrow columns leave it
  // sooner, but a tile must take longer than telling others of it.
  constexpr int64_t shortBlocks = 3;
  bool isShort = products.k.size <= shortBlocks * products.getBlockElements();
  if (problem.gathersRows() && products.rhs.size() == 1)
    for (size_t i = 0, count = all.size(); i < count; ++i) {
      Pipeline p = std::get<Pipeline>(all[i]);
      p.combines = p.eviction.streamLoads = true;
      if (p.tile[0] > 16 &&
          (p.tile[1] == 128 || isShort || products.decodes()) &&
          !mapped::check(problem, p, gpu))
        all.emplace_back(p);
    }
  return all;
}

llvm::SmallVector<Sample> mapped::getSamples(const Problem &problem) {
  if (Extent rows = problem.mapping->rows;
      !rows.isDynamic() || !problem.isDynamic())
    return {{rows.size, 1}};
  llvm::SmallVector<Sample> samples = {{1, 2}};
  for (int64_t m = 2; m <= 8192; m *= 2)
    samples.append({{m, 1}, {m * 3 / 2, 0.5}});
  return samples;
}

//===----------------------------------------------------------------------===//
// Cost
//===----------------------------------------------------------------------===//

namespace {

/// How many rows an expert has. Real routers favour some experts, so the counts
/// vary more than those of even choices would.
class Counts {
public:
  Counts(const Problem &problem, int64_t m) : most(problem.extents[0].at(m)) {
    const Mapping &mapping = *problem.mapping;
    // A slab has room for the worst case, and is seldom full.
    constexpr double unevenness = 0.25, fullness = 0.5;
    double share = problem.isDynamic() ? fullness : 1;
    if (problem.gathersRows())
      share = static_cast<double>(mapping.slots) /
              std::max(mapping.spread, mapping.slots);
    mean = share * most;
    deviation =
        std::sqrt((1 - share) * (mean + std::pow(unevenness * mean, 2)));
    anyShare = 1 - std::pow(1 - share, most);
  }

  /// The share of the experts that have any rows, and how many those have.
  double getActiveShare() const { return anyShare; }
  double getRows() const { return anyShare > 0 ? mean / anyShare : 0; }

  /// Of an expert that has rows.
  double countTiles(int64_t side) const {
    constexpr double manyTiles = 16;
    if (deviation == 0 || mean > manyTiles * side)
      return deviation == 0 ? std::ceil(mean / side) : mean / side + 0.5;
    double tiles = anyShare;
    for (int64_t rows = side; rows < std::min(most, mean + 4 * deviation);
         rows += side)
      tiles += std::erfc((rows + 0.5 - mean) / deviation / std::sqrt(2.0)) / 2;
    return tiles / anyShare;
  }

private:
  double most, mean, deviation, anyShare;
};

} // namespace

/// The experts that have rows stand side by side, each with `columns`.
static Problem join(Problem problem, const Counts &counts, double rows,
                    int64_t columns) {
  int64_t active = std::lround(
      std::max(problem.mapping->experts * counts.getActiveShare(), 1.0));
  problem.extents = {Extent{std::max<int64_t>(std::lround(rows), 1)},
                     Extent{active * columns}};
  problem.mapping.reset();
  return problem;
}

/// The rows of all experts, one below another.
static Problem stack(Problem problem, int64_t m) {
  Mapping mapping = *std::exchange(problem.mapping, std::nullopt);
  Extent &rows = problem.extents[getRowDim(problem)];
  rows = {rows.at(m) * (rows.isDynamic() && mapping.slots ? mapping.slots
                                                          : mapping.experts)};
  return problem;
}

Problem mapped::getExpected(const Problem &problem, int64_t m) {
  if (!problem.products)
    return stack(problem, m);
  Counts counts(problem, m);
  return join(problem, counts, counts.getRows(), problem.extents[1].size);
}

/// Measured on an H100.
static constexpr double kSwappedStores = 2, kStreamedShare = 0.965,
                        kRereadShare = 0.2, kTileMicroseconds = 0.15;
/// The least that a tile takes which tells others of its results.
static constexpr double kSignalMicroseconds = 2;

/// What `combines` saves of this launch and the next, in µs: the trip through
/// memory of those slots that the weights would push out of L2. It goes through
/// all input rows for each column of tiles, so they must stay in L2 beside the
/// last few columns.
static double estimateSaving(const Problem &problem, const Pipeline &p,
                             int64_t m) {
  constexpr double keptBytes = 45e6, roomBytes = 36e6, liveColumns = 2.5,
                   bytesPerMicrosecond = 2e6, ownMicroseconds = 1;
  const Mapping &mapping = *problem.mapping;
  const Products &products = *problem.products;
  double slots = static_cast<double>(m) * mapping.slots * mapping.experts /
                 std::max(mapping.spread, mapping.experts);
  double n = problem.extents[1].size;
  double columnBytes = slots * problem.accesses.back().elementBytes;
  double weightBytes = mapping.experts * Counts(problem, m).getActiveShare() *
                       n * products.k.size * products.rhs[0].format.bits / 8;
  double evicted = std::clamp(columnBytes * n + weightBytes - keptBytes, 0.0,
                              columnBytes * n);
  double liveBytes = slots * products.k.size * products.lhs.format.bits / 8 +
                     liveColumns * columnBytes * p.tile[1];
  return evicted / bytesPerMicrosecond *
             (1 - std::pow(liveBytes / roomBytes, 2)) -
         ownMicroseconds;
}

static double estimateProducts(const Problem &problem, const Pipeline &p,
                               const Gpu &gpu, int64_t m,
                               const CostConstants &k) {
  Counts counts(problem, std::max<int64_t>(m, 1));
  double tiles = counts.countTiles(p.tile[0]), fewer = std::floor(tiles);
  auto estimateWith = [&](double count) {
    Problem dense = join(problem, counts, count * p.tile[0],
                         llvm::alignTo(problem.extents[1].size, p.tile[1]));
    // Only real rows are stored. Swapped, they take a sector each.
    double fullness = std::min(counts.getRows() / (tiles * p.tile[0]), 1.0);
    for (Access &access : dense.accesses)
      access.elementBytes *= fullness * (p.swapped ? kSwappedStores : 1);
    if (!p.swapped && p.warpgroups == 2)
      dense.work *= std::max(fullness, 0.5);
    return getMainLoopRules(problem, gpu)
        .estimate(dense, p, reserve(problem, p, gpu), 1, k)
        .front();
  };
  double time = estimateWith(fewer);
  if (tiles > fewer)
    time = std::lerp(time, estimateWith(fewer + 1), tiles - fewer);
  // Each tile is found and posted, and its sums start anew.
  double waves = problem.mapping->experts * counts.getActiveShare() * tiles *
                 ceilDiv(problem.extents[1].size, p.tile[1]) / gpu.sms;
  time += kTileMicroseconds * waves;
  // Streamed weights come from memory again for some of an expert's tiles.
  if (p.eviction.streamLoads)
    time *= (p.combines ? 1 : kStreamedShare) +
            kRereadShare * std::min(tiles - 1, 1.0);
  if (!p.combines)
    return time;
  // Few slots are not combined, and a tall tile only loses by streaming.
  if (m * problem.mapping->slots <= kFewSlots)
    return time * (1 + kRereadShare);
  time = std::max(time, kSignalMicroseconds * waves);
  return std::max(time - estimateSaving(problem, p, m), time / 2);
}

Times mapped::estimate(const Problem &problem, const Schedule &schedule,
                       const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                       const CostConstants &k, bool aligned) {
  return llvm::map_to_vector(ms, [&](int64_t m) {
    if (const auto *p = std::get_if<Pipeline>(&schedule))
      return estimateProducts(problem, *p, gpu, m, k);
    int64_t side = problem.gathersRows()
                       ? std::get<Tiling>(schedule).getSide(getRowDim(problem))
                       : 1;
    return kiln::estimate(stack(problem, m * side), schedule, gpu, 1, k,
                          aligned)
        .front();
  });
}
