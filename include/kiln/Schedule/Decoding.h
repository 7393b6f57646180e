//===- Decoding.h - GEMMs that decode their weights -----------------------===//
//
// The stages hold the weights' codes, which the computing threads decode in
// their registers (kiln/Layout/Fragments.h). The operands are always swapped.
//
// A warpgroup takes whole slabs of 64 columns. A tile with fewer slabs than
// there are warpgroups has several teams of them. Each team takes a share of
// every stage's K, and their sums are added at the end. A tile that is too tall
// for that pairs its two products instead.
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

inline bool pairsProducts(const Pipeline &p) {
  return p.tile[0] > 128 && p.tile[1] == kSlabLines && p.warpgroups == 2;
}
inline int64_t countTeams(const Pipeline &p) {
  if (pairsProducts(p))
    return 1;
  return std::max<int64_t>(kSlabLines * p.warpgroups / p.tile[1], 1);
}
/// The elements of K that a team takes of one stage.
inline int64_t getShare(const Products &products, const Pipeline &p) {
  return products.getBlockElements() * p.depth / countTeams(p);
}
/// Those of `products` products, side by side.
inline Factors getColumns(const Pipeline &p, int64_t products = 1) {
  if (pairsProducts(p))
    return getPairedColumns();
  return getSlabColumns(products * p.tile[1], p.warpgroups / countTeams(p));
}
/// The sums of one product, once the teams' are added.
inline Layout getLayout(const Pipeline &p) {
  if (pairsProducts(p))
    return getUnpairedSums(p.tile[0]);
  return getFragmentSums(p.tile[0], getColumns(p));
}

/// The products that each thread decodes.
inline int64_t countDecoders(const Products &products, const Pipeline &p) {
  return pairsProducts(p) ? 1 : std::ssize(products.rhs);
}
/// The instructions of a warpgroup for each step, or two steps in FP8.
inline int64_t countSlabs(const Products &products, const Pipeline &p) {
  return getLayout(p).getNumRegisters(1) / 2 * countDecoders(products, p);
}

/// Whether the decoder makes use of kHeadroom.
bool hasHeadroom(const Encoding &encoding);
/// Whether a column's lanes each prepare other arranged scales, and shuffle.
bool sharesScales(const Encoding &encoding);
/// Whether an SM takes longer to decode and multiply weights than to get them.
bool isSlowerThanMemory(const Products &products, const Pipeline &p,
                        const Gpu &gpu);

/// The height of a second loop, for an expert's tiles that have no more rows
/// than that; or 0.
int64_t getLowerHeight(const Problem &problem, const Pipeline &p);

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
