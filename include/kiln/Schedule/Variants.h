//===- Variants.h - Which schedule runs for which m -----------------------===//

#ifndef KILN_SCHEDULE_VARIANTS_H
#define KILN_SCHEDULE_VARIANTS_H

#include "kiln/Schedule/Pipeline.h"
#include "kiln/Schedule/Tiling.h"

#include <variant>
#include <vector>

namespace kiln {

using Schedule = std::variant<Tiling, Pipeline>;

struct Variant {
  Schedule schedule;
  /// The largest m that it serves; 0 for any.
  int64_t maxM = 0;

  /// Whether it runs at `m`, unless one before it does.
  bool serves(int64_t m) const { return maxM == 0 || m <= maxM; }
};

struct Variants {
  /// By rising m.
  llvm::SmallVector<Variant> list;
  /// For calls that rule out wide accesses, if the last variant does not do.
  std::optional<Schedule> fallback;
};

/// A schedule may serve several ranges of m, with one kernel. These are the
/// positions in `variants` of each one's ranges.
std::vector<llvm::SmallVector<size_t>>
groupBySchedule(llvm::ArrayRef<Variant> variants);

/// Why `schedule` cannot run `problem` on `gpu`, if it cannot.
std::optional<std::string> check(const Problem &problem,
                                 const Schedule &schedule, const Gpu &gpu);

/// What `schedule` means to one section of a launch.
Schedule adaptToSection(Schedule schedule, const Problem &section);

/// The legal schedule that differs least from `written`, if there is any.
std::optional<Schedule> findNearestLegal(const Problem &problem,
                                         const Schedule &written,
                                         const Gpu &gpu);

/// Why `a` and `b` would give a row different bits, if they would.
std::optional<std::string> checkSameSums(const Problem &problem,
                                         const Schedule &a, const Schedule &b);

/// Predicted microseconds.
double estimate(const Problem &problem, const Schedule &schedule,
                const Gpu &gpu, int64_t m);

/// The legal schedules that are worth ranking.
std::vector<Schedule> listSchedules(const Problem &problem, const Gpu &gpu,
                                    bool aligned);

/// The `count` schedules that are most worth timing at `m`: the fastest by the
/// model, but few of any one tile, since its errors on those are alike.
std::vector<Schedule> suggestSchedules(const Problem &problem, const Gpu &gpu,
                                       int64_t m, size_t count);

/// Says of a schedule, for aligned calls or for any, that it is known to be
/// bad.
using Veto = llvm::function_ref<bool(const Schedule &, bool aligned)>;

/// A few schedules that are together near the best at every m. Empty if there
/// is no legal one. `veto` is overruled where it would leave none.
Variants chooseVariants(const Problem &problem, const Gpu &gpu,
                        Veto veto = nullptr);

} // namespace kiln

#endif // KILN_SCHEDULE_VARIANTS_H
