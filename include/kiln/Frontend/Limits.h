//===- Limits.h - The largest programs that the tools read ----------------===//
//
// All are far above real use, and docs/limits.md lists them.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_FRONTEND_LIMITS_H
#define KILN_FRONTEND_LIMITS_H

#include <cstdint>

namespace kiln::limits {

/// Of a file. With its aliases written out, it may be four times as long.
constexpr int64_t kFileBytes = 64 << 20;
/// Of brackets, counting those behind aliases.
constexpr int64_t kNesting = 128;
/// Of a name or a number.
constexpr int64_t kWordBytes = 4096;
/// In a program, once its calls are inlined.
constexpr int64_t kOps = 100'000;
/// Arguments and results of one entry.
constexpr int64_t kBuffers = 4096;
constexpr int64_t kRank = 8;
constexpr int64_t kDimension = INT32_MAX;
/// The product of a tensor's static sizes.
constexpr int64_t kElements = int64_t(1) << 40;

} // namespace kiln::limits

#endif // KILN_FRONTEND_LIMITS_H
