//===- Cost.h - How long a schedule takes ---------------------------------===//

#ifndef KILN_SCHEDULE_COST_H
#define KILN_SCHEDULE_COST_H

#include "kiln/Schedule/MainLoop.h"
#include "kiln/Schedule/Variants.h"

namespace kiln {

#define SET(name, value) inline constexpr double name = value;
#include "kiln/Schedule/Constants.def"

struct CostConstants {
#define FITTED(kind, name, unit, value) double name = value;
#include "kiln/Schedule/Constants.def"
};

/// The compiler's own.
inline constexpr CostConstants kFitted;

// Predicted microseconds at each of `ms`. Most of a prediction does not depend
// on m, so many cost little more than one. Tilings for calls that are not
// `aligned` have narrow accesses.

Times estimate(const Problem &problem, const Tiling &tiling, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k,
               bool aligned);
Times estimate(const Problem &problem, const Schedule &schedule, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k,
               bool aligned = true);

/// An m at which schedules are compared. It stands for those since the last.
struct Sample {
  int64_t m;
  double weight;
};

llvm::SmallVector<Sample> getSamples(const Problem &problem);

/// Whether `schedule` is one of those that only fill the steps in m which the
/// others leave.
bool isFine(const Problem &problem, const Schedule &schedule);

/// The values of m at which those are compared.
llvm::SmallVector<int64_t> listFineRows();

/// What the compiler would choose among `schedules` for aligned calls, if its
/// constants were `k`.
llvm::SmallVector<Variant> chooseAmong(const Problem &problem, const Gpu &gpu,
                                       llvm::ArrayRef<Schedule> schedules,
                                       const CostConstants &k);

} // namespace kiln

#endif // KILN_SCHEDULE_COST_H
