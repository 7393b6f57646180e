//===- Decoding.h - GEMMs that decode their weights -----------------------===//
//
// The stages hold the weights' codes, which the computing threads decode in
// their registers (kiln/Layout/Fragments.h). The operands are always swapped.
//
// A warpgroup takes whole slabs of 64 columns. A tile with fewer slabs than
// there are warpgroups has several teams of them. Each team takes a share of
// every stage's K, and their sums are added at the end.
//
// With wgmma the kernel has roles and a ring, as in Wgmma.h. Otherwise all its
// warps work in lockstep, as in MmaSync.h.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_DECODING_H
#define KILN_SCHEDULE_DECODING_H

#include "kiln/Layout/Fragments.h"
#include "kiln/Schedule/MainLoop.h"

namespace kiln::decoding {

inline int64_t countTeams(const Pipeline &p) {
  return std::max<int64_t>(kSlabLines * p.warpgroups / p.tile[1], 1);
}
/// The elements of K that a team takes of one stage.
inline int64_t getShare(const Products &products, const Pipeline &p) {
  return products.getBlockElements() * p.depth / countTeams(p);
}
/// Those of `products` products, side by side.
inline Factors getColumns(const Pipeline &p, int64_t products = 1) {
  return getSlabColumns(products * p.tile[1], p.warpgroups / countTeams(p));
}
/// The sums of one product, once the teams' are added.
inline Layout getLayout(const Pipeline &p) {
  return getFragmentSums(p.tile[0], getColumns(p));
}

/// Whether the decoder makes use of kHeadroom.
bool hasHeadroom(const Encoding &encoding);

// The entries of MainLoopRules.

std::optional<std::string> check(const Problem &problem, const Pipeline &p,
                                 const Gpu &gpu);
GemmPlan plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
              bool aligned = true);
std::vector<Pipeline> list(const Problem &problem, const Gpu &gpu);
Times estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k);

} // namespace kiln::decoding

#endif // KILN_SCHEDULE_DECODING_H
