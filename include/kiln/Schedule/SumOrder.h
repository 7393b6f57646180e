//===- SumOrder.h - In which order a schedule adds ------------------------===//
//
// Rounding makes a sum depend on its order, and that is all by which schedules
// change a result. On one target, two schedules of a problem that have the same
// SumOrder, and whose order does not depend on the place, give the same bits.
// The exception is a sum over heads in a product's epilogue, which follows the
// tile unless the problem is batch-invariant.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_SUMORDER_H
#define KILN_SCHEDULE_SUMORDER_H

#include "kiln/Schedule/Variants.h"

namespace kiln {

struct SumOrder {
  /// How a norm or a sum over rows deals out its terms: to a vector, lanes,
  /// warps, repeats and a cluster. Zeros along a dimension that is not summed.
  std::array<std::array<int64_t, 5>, 2> digits = {};

  /// K is cut into parts that are summed apart and then added. Within a part,
  /// every tile and main loop takes K in rising order.
  int64_t parts = 1;
  /// The parts start at multiples of this many blocks of K.
  int64_t blocksPerCut = 1;
  /// Whether they are added from the first on. Otherwise the block that keeps
  /// an element starts with its own, which is the same only between two.
  bool addsByRank = false;
  /// Within a part, this many teams take turns and sum apart, and each turn is
  /// of this many elements of K. Zeros if there is one team.
  Pair teams = {};
  /// Whether an element's order also depends on where it lies, on m or on the
  /// number of SMs.
  bool dependsOnPlace = false;
  /// Those of a product's sections, each of which has its own K.
  std::vector<SumOrder> sections = {};

  bool operator==(const SumOrder &) const = default;
};

SumOrder getSumOrder(const Problem &problem, const Schedule &schedule);

/// Leaves of `schedules` those of one order, if the problem is a
/// batch-invariant product: the order whose best times at m from 1 to 4096 are
/// the least in geometric mean. A few rows count a little more than many.
void keepBestOrder(const Problem &problem, const Gpu &gpu,
                   std::vector<Schedule> &schedules);

/// The values of m at which orders are compared, which are even in logarithm.
llvm::SmallVector<int64_t> listRowsOfOrders();

/// Whether the sums over blocks of `block` are pairwise: each element is added
/// to its neighbour, each pair to the next pair, and so on. Unlike the fastest
/// order, that is the same in any layout.
inline bool sumsPairwise(const Problem &problem, Pair block) {
  return problem.isBatchInvariant && problem.products && block[0] == 1 &&
         block[1] > 1;
}

/// The steps of such a sum over `width` columns of `layout`, each as the number
/// of neighbours that one reduction adds.
llvm::SmallVector<int64_t> listPairwiseSteps(const Layout &layout,
                                             int64_t width);

} // namespace kiln

#endif // KILN_SCHEDULE_SUMORDER_H
