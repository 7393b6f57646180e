//===- Wgmma.h - GEMMs on Hopper's warpgroups -----------------------------===//
//
// TMA streams blocks of K through a ring of stages, and warpgroups multiply
// them from shared memory into one tile of each product.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_WGMMA_H
#define KILN_SCHEDULE_WGMMA_H

#include "kiln/Schedule/MainLoop.h"

#include <numeric>

namespace kiln::wgmma {

/// The three warps that feed scales take turns, and must not lap each other.
constexpr int64_t kMinStages = 3;
/// Of a computing thread's 232, after addresses and counters.
constexpr int64_t kFreeRegisters = 200;
/// Each of three warpgroups has only 160.
inline int64_t getFreeRegisters(const Pipeline &p) {
  return p.warpgroups < 3 ? kFreeRegisters : 130;
}

/// The accumulators of `columns` columns, in one of `layers` ranges of rows.
Layout getLayout(const Pipeline &p, int64_t columns, int64_t layers = 1);

/// What a block keeps of them if K has several `parts`, before any transposing.
std::optional<Layout> getShare(const Pipeline &p, int64_t parts);

/// Whether the sums pass through shared memory, so that the epilogue has them
/// by rows. That is what staging means to a swapped tile.
inline bool transposes(const Pipeline &p) { return p.swapped && p.staged; }
/// Their layout then. Its rows are rounded up to whole rounds of the threads.
/// If two blocks have `parts` of K, each keeps every other row.
Layout getTransposedLayout(const Pipeline &p, int64_t parts);
/// It takes one slab of each warpgroup at a time, in 16 bits.
SharedBuffer getTransposeBuffer(const Pipeline &p);

/// Promoted sums pass through the tensor cores this many columns at a time.
inline int64_t getPanel(const Pipeline &p) {
  return p.tile[1] <= 192 ? p.tile[1] : 128;
}
/// And in this many layers of rows, which then share their columns' factors.
inline int64_t getLayers(const Pipeline &p) {
  return !p.swapped && p.tile[0] * getPanel(p) > 64 * p.warpgroups * 192
             ? ceilDiv(p.tile[0], 64 * p.warpgroups)
             : 1;
}
/// The columns that lie within one square block of scales in every tile.
inline int64_t getStrip(const Pipeline &p) {
  return std::gcd(getPanel(p), int64_t{128});
}

/// Into how many shares a cluster cuts an operand that all its blocks need, and
/// that comes in boxes of `lines`. Transposed rows that do not divide stay
/// whole, and the blocks take turns to load them.
inline int64_t countShares(const Pipeline &p, int side, int64_t lines) {
  int64_t sharers = p.multicast[1 - side];
  return side == 0 && transposes(p) && p.tile[0] % (sharers * lines) != 0
             ? 1
             : sharers;
}

/// The lines of 128 bytes that shared memory moves for one block of K.
struct SharedLines {
  /// To the tensor cores, from TMA, and to warps that need every row's scale.
  double reads, writes, scales;
};
SharedLines countSharedLines(const Products &products, const Pipeline &p);

/// Whether the epilogue of any section has RoPE.
bool rotates(const Problem &problem);

/// Whether the two warpgroups issue their products strictly in turn.
bool takesTurns(const Problem &problem, const Pipeline &p);

/// The threads that take turns to fill the stages, if scales are copied.
int64_t countCopiers(const Problem &problem, const Pipeline &p);

/// Whether `p` is one of the candidates that fill the steps between the usual
/// tiles. Each suits few values of m, so they are chosen after the others.
bool isFine(const Problem &problem, const Pipeline &p);

// The entries of MainLoopRules.

std::optional<std::string> check(const Problem &problem, const Pipeline &p,
                                 const Gpu &gpu);
GemmPlan plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
              bool aligned = true);
std::vector<Pipeline> list(const Problem &problem, const Gpu &gpu);
Times estimate(const Problem &problem, const Pipeline &p, const Gpu &gpu,
               llvm::ArrayRef<int64_t> ms, const CostConstants &k);

} // namespace kiln::wgmma

#endif // KILN_SCHEDULE_WGMMA_H
