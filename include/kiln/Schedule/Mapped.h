//===- Mapped.h - Schedules of fusions that run for all experts -----------===//
//
// Such a fusion is scheduled as the dense one is, whatever its main loop. These
// functions add what finding each expert's rows takes, and price the tiles that
// the experts can be expected to have.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_MAPPED_H
#define KILN_SCHEDULE_MAPPED_H

#include "kiln/Schedule/Cost.h"

namespace kiln::mapped {

/// Up to this many slots, each block of a GEMM sorts them for itself, which is
/// faster than a launch that does it once.
constexpr int64_t kFewSlots = 512;
/// The most tiles of which a block knows in advance.
constexpr int64_t kMostNotices = 6;
/// The warps that gather rows and bring scales.
constexpr int64_t kCrewWarps = 2;

/// The rows of a table with an entry for each expert.
inline int64_t getTableRows(const Mapping &mapping) {
  return llvm::alignTo(mapping.experts, kWarpSize);
}

std::optional<std::string> check(const Problem &problem,
                                 const Schedule &schedule, const Gpu &gpu);
GemmPlan plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
              bool aligned);
std::vector<Schedule> list(const Problem &problem, const Gpu &gpu,
                           bool aligned);
Times estimate(const Problem &problem, const Schedule &schedule, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k,
               bool aligned);
llvm::SmallVector<Sample> getSamples(const Problem &problem);

/// A dense problem that moves the bytes and does the arithmetic that `problem`
/// can be expected to at `m`.
Problem getExpected(const Problem &problem, int64_t m);

} // namespace kiln::mapped

namespace kiln {
/// For a legal pipeline, of a problem that is mapped or not.
inline GemmPlan planGemm(const Problem &problem, const Pipeline &p,
                         const Gpu &gpu, bool aligned) {
  return (problem.mapping ? mapped::plan : getMainLoopRules(problem, gpu).plan)(
      problem, p, gpu, aligned);
}
} // namespace kiln

#endif // KILN_SCHEDULE_MAPPED_H
