//===- Remainder.h - The rows beyond the last whole row of tiles ----------===//
//
// A row of tiles costs the same however few of its rows exist. A pipeline with
// a `remainder` is therefore two, which run side by side on SMs of their own:
// the bulk takes the whole rows of tiles, and the rest goes to short, swapped
// tiles that do little but stream the weights.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_REMAINDER_H
#define KILN_SCHEDULE_REMAINDER_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Schedule/Pipeline.h"

namespace kiln {

struct Remainder {
  Remainder(const Problem &problem, const Pipeline &p, const Gpu &gpu);

  /// Why the remainder of `p` is not legal, if it is not.
  static std::optional<std::string> check(const Problem &problem,
                                          const Pipeline &p, const Gpu &gpu);

  /// The bulk takes a multiple of this many rows.
  int64_t getRowMultiple() const { return bulk.tile[0] * bulk.multicast[0]; }

  /// How many of `clusters` go to the bulk and to the rest, so that the later
  /// of the two ends soonest. Each one's `demand` is the clusters that would do
  /// its work in one wave. The cost model asks this of integers, and the stub's
  /// builder of values that only a call knows.
  template <typename Number>
  std::array<Number, 2> share(std::array<Number, 2> demands,
                              Number clusters) const;

  Pipeline bulk, rest;
  /// The time of one of the rest's tiles, where the bulk's takes kBulkTime.
  int64_t restTime;
  static constexpr int64_t kBulkTime = 64;
};

template <typename Number>
std::array<Number, 2> Remainder::share(std::array<Number, 2> demands,
                                       Number clusters) const {
  using std::max, std::min;
  Number one = clusters * 0 + 1;
  auto divideUp = [&](Number a, Number b) {
    return (a + max(b, one) - 1) / max(b, one);
  };
  Number most = max(clusters - min(demands[1], one), one);
  Number ideal =
      (demands[0] * kBulkTime + demands[1] * restTime) / (clusters * kBulkTime);
  // The time, and in the lowest digit the bulk's clusters.
  auto rate = [&](Number waves) {
    Number own = min(divideUp(demands[0], waves), most);
    return max(divideUp(demands[0], own) * kBulkTime,
               divideUp(demands[1], clusters - own) * restTime) *
               (clusters + 1) +
           own;
  };
  Number best = min(rate(ideal), min(rate(ideal + 1), rate(ideal + 2)));
  // With more clusters than it needs, the rest would run ahead of the bulk, and
  // the weights would leave L2 before their second use.
  return {best % (clusters + 1),
          divideUp(demands[1], best / (clusters + 1) / restTime)};
}

} // namespace kiln

#endif // KILN_SCHEDULE_REMAINDER_H
