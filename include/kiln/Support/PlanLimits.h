//===- PlanLimits.h - The most that one call of an entry may do -----------===//
//
// A call's plan lies on its caller's stack, of which these take under 1 MB.
// docs/limits.md lists them.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SUPPORT_PLANLIMITS_H
#define KILN_SUPPORT_PLANLIMITS_H

#include <cstdint>

namespace kiln::limits {

/// With those in the workspace.
constexpr int64_t kPlanBuffers = 4096;
constexpr int64_t kPlanLaunches = 4096;
constexpr int64_t kPlanParameters = 16384;
constexpr int64_t kPlanTensorMaps = 4096;
/// Such a launch may take four tensor maps.
constexpr int64_t kPlanLaunchesWithProducts = kPlanTensorMaps / 4;

} // namespace kiln::limits

#endif // KILN_SUPPORT_PLANLIMITS_H
