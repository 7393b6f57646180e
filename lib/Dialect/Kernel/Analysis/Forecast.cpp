//===- Forecast.cpp - How long a launch will take, and at least must ------===//

#include "kiln/Dialect/Kernel/Analysis/Forecast.h"

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Mapped.h"
#include "llvm/ADT/STLExtras.h"

using namespace kiln;

double kernel::countTraffic(const Problem &problem, int64_t m) {
  if (problem.mapping)
    return countTraffic(mapped::getExpected(problem, m), m);
  return countBytes(problem, m) + countOperandBytes(problem, m);
}

double kernel::getFloor(const Problem &problem, const Gpu &gpu, int64_t m) {
  if (problem.mapping)
    return getFloor(mapped::getExpected(problem, m), gpu, m);
  double memory = countTraffic(problem, m) / gpu.memoryBytesPerMicrosecond;
  if (!problem.products)
    return memory;
  return std::max(
      memory, countFlops(problem, m) * problem.products->lhs.format.bits / 8 /
                  (4 * gpu.mmaPerCycle * gpu.sms * gpu.cyclesPerMicrosecond));
}

llvm::SmallVector<double> kernel::forecast(const Problem &problem,
                                           llvm::ArrayRef<Schedule> schedules,
                                           const Gpu &gpu,
                                           llvm::ArrayRef<int64_t> ms) {
  Times best(ms.size(), INFINITY);
  for (const Schedule &schedule : schedules)
    for (auto [least, time] :
         llvm::zip(best, estimate(problem, schedule, gpu, ms, kFitted)))
      least = std::min(least, time);
  for (auto [time, m] : llvm::zip(best, ms))
    time = std::max(time, getFloor(problem, gpu, m));
  return best;
}
