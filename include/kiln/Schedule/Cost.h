//===- Cost.h - How long a schedule takes ---------------------------------===//

#ifndef KILN_SCHEDULE_COST_H
#define KILN_SCHEDULE_COST_H

#include "kiln/Schedule/MainLoop.h"
#include "kiln/Schedule/Variants.h"

#include <cmath>

namespace kiln {

struct CostConstants {
#define CONSTANT(name, value) double name = value;
#include "kiln/Schedule/Constants.def"
};

/// The compiler's own.
inline constexpr CostConstants kFitted;

/// Like a maximum, but resources that are nearly as scarce add a little.
inline double join(std::initializer_list<double> times, double exponent) {
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, exponent);
  return std::pow(sum, 1 / exponent);
}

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

/// What the compiler would choose if its constants were `k`.
Variants chooseVariants(const Problem &problem, const Gpu &gpu,
                        const CostConstants &k, Veto veto = nullptr);

} // namespace kiln

#endif // KILN_SCHEDULE_COST_H
