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
constexpr int64_t kPlanBuffers = 8192;
constexpr int64_t kPlanLaunches = 4096;

/// A call plans and launches this many routines at a time.
constexpr int64_t kBatchRoutines = 16;
/// In one batch, or in all of an entry that has no routines.
constexpr int64_t kBatchParameters = 16384;
constexpr int64_t kBatchTensorMaps = 1024;

} // namespace kiln::limits

#endif // KILN_SUPPORT_PLANLIMITS_H
