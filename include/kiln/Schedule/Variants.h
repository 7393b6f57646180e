//===- Variants.h - Which schedule runs for which m -----------------------===//

#ifndef KILN_SCHEDULE_VARIANTS_H
#define KILN_SCHEDULE_VARIANTS_H

#include "kiln/Schedule/Pipeline.h"
#include "kiln/Schedule/Tiling.h"

#include <variant>

namespace kiln {

using Schedule = std::variant<Tiling, Pipeline>;

struct Variant {
  Schedule schedule;
  /// The largest m that it serves; 0 for any.
  int64_t maxM = 0;
};

struct Variants {
  /// By rising m.
  llvm::SmallVector<Variant> list;
  /// For calls that rule out wide accesses, if the problem can have any.
  std::optional<Schedule> fallback;
};

/// Why `schedule` cannot run `problem` on `gpu`, if it cannot.
std::optional<std::string> check(const Problem &problem,
                                 const Schedule &schedule, const Gpu &gpu);

/// Why `a` and `b` would give a row different bits, if they would.
std::optional<std::string> checkSameSums(const Problem &problem,
                                         const Schedule &a, const Schedule &b);

/// Predicted microseconds.
double estimate(const Problem &problem, const Schedule &schedule,
                const Gpu &gpu, int64_t m, bool aligned = true);

/// The legal schedules, the fastest at `m` first.
std::vector<Schedule> rankSchedules(const Problem &problem, const Gpu &gpu,
                                    int64_t m);

/// A few schedules that are together near the best at every m. Empty if there
/// is no legal one.
Variants chooseVariants(const Problem &problem, const Gpu &gpu);

} // namespace kiln

#endif // KILN_SCHEDULE_VARIANTS_H
