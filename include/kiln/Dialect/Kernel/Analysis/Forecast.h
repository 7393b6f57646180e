//===- Forecast.h - How long a launch will take, and at least must --------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_FORECAST_H
#define KILN_DIALECT_KERNEL_ANALYSIS_FORECAST_H

#include "kiln/Schedule/Variants.h"

namespace kiln::kernel {

/// What must pass through memory, operands of products included.
double countTraffic(const Problem &problem, int64_t m);

/// The microseconds that the memory or the tensor cores need at their peak.
double getFloor(const Problem &problem, const Gpu &gpu, int64_t m);

/// Microseconds at each of `ms`, with the fastest of `schedules`; infinite if
/// there are none. The model is fitted to rank schedules and may flatter the
/// best, so no time is below the floor.
llvm::SmallVector<double> forecast(const Problem &problem,
                                   llvm::ArrayRef<Schedule> schedules,
                                   const Gpu &gpu, llvm::ArrayRef<int64_t> ms);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_FORECAST_H
