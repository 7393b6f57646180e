//===- Nearest.cpp - The legal schedule that a written one is closest to --===//

#include "kiln/Schedule/Variants.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace kiln;

namespace {
struct Fields {
  llvm::SmallVector<int64_t *, 16> counts;
  llvm::SmallVector<bool *> flags;
};
} // namespace

static Fields getFields(Tiling &t) {
  Fields fields = {{&t.band, &t.resident}, {&t.rowsFirst, &t.lateWeights}};
  for (Pair *pair : {&t.vector, &t.lanes, &t.warps, &t.repeat, &t.cluster})
    llvm::append_range(fields.counts, llvm::make_pointer_range(*pair));
  return fields;
}

static Fields getFields(Pipeline &p) {
  Fields fields = {{&p.warpgroups, &p.stages, &p.depth, &p.split, &p.band,
                    &p.prefetch, &p.slices, &p.remainder},
                   {&p.swapped, &p.splitTail, &p.staged, &p.combines}};
  for (Pair *pair : {&p.tile, &p.multicast})
    llvm::append_range(fields.counts, llvm::make_pointer_range(*pair));
  return fields;
}

static Fields getFields(Schedule &schedule) {
  return std::visit([](auto &one) { return getFields(one); }, schedule);
}

/// Each field that differs counts, and a little more for each doubling.
static double getDistance(Schedule a, Schedule b) {
  auto scale = [](int64_t n) { return std::log2(std::max<double>(n, 0.5)); };
  Fields from = getFields(a), to = getFields(b);
  double distance = 0;
  for (auto [x, y] : llvm::zip_equal(from.counts, to.counts))
    distance += *x == *y ? 0 : 1 + std::abs(scale(*x) - scale(*y)) / 4;
  for (auto [x, y] : llvm::zip_equal(from.flags, to.flags))
    distance += *x == *y ? 0 : 1.25;
  return distance;
}

std::optional<Schedule> kiln::findNearestLegal(const Problem &problem,
                                               const Schedule &written,
                                               const Gpu &gpu) {
  // The model's candidates stand by for where no one change is enough.
  std::vector<Schedule> legal = listSchedules(problem, gpu, /*aligned=*/true);
  if (legal.empty())
    return std::nullopt;
  if (legal.front().index() != written.index())
    return suggestSchedules(problem, gpu, /*m=*/4096, 1).front();

  Schedule changed = written;
  auto tryValue = [&](auto *field, auto value) {
    auto before = std::exchange(*field, value);
    if (!check(problem, changed, gpu))
      legal.push_back(changed);
    *field = before;
  };
  constexpr int64_t largestCount = 1024;
  Fields fields = getFields(changed);
  for (int64_t *count : fields.counts)
    for (int64_t value = 0; value <= largestCount; ++value)
      tryValue(count, value);
  for (bool *flag : fields.flags)
    tryValue(flag, !*flag);
  return *llvm::min_element(legal, [&](const Schedule &a, const Schedule &b) {
    return getDistance(written, a) < getDistance(written, b);
  });
}
