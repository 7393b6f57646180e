//===- MmaSync.h - GEMMs on any GPU's warps -------------------------------===//
//
// The kernel has no roles: each of its 4·`warpgroups` warps both copies and
// multiplies, and all meet at one barrier in every block of K. A thread block
// computes one tile. Of a Pipeline, only `tile`, `warpgroups`, `stages`, `band`
// and `eviction` apply.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_MMASYNC_H
#define KILN_SCHEDULE_MMASYNC_H

#include "kiln/Schedule/MainLoop.h"

namespace kiln::mma_sync {

/// Of the sums of each product.
Layout getLayout(const Products &products, const Pipeline &p);

// The entries of MainLoopRules.

std::optional<std::string> check(const Problem &problem, const Pipeline &p,
                                 const Gpu &gpu);
GemmPlan plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
              bool aligned = true);
std::vector<Pipeline> list(const Problem &problem, const Gpu &gpu);
Times estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k);

} // namespace kiln::mma_sync

#endif // KILN_SCHEDULE_MMASYNC_H
