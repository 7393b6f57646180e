//===- SumOrder.h - In which order a schedule adds ------------------------===//
//
// Rounding makes a sum depend on its order, and that is all by which schedules
// change a result. On one target, two schedules of a problem that have the same
// SumOrder, and whose order does not depend on the place, give the same bits.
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
  /// Within a part, this many teams take turns and sum apart, and each turn is
  /// of this many elements of K. Zeros if there is one team.
  Pair teams = {};
  /// Whether an element's order also depends on where it lies, on m or on the
  /// number of SMs.
  bool dependsOnPlace = false;

  bool operator==(const SumOrder &) const = default;
};

SumOrder getSumOrder(const Problem &problem, const Schedule &schedule);

} // namespace kiln

#endif // KILN_SCHEDULE_SUMORDER_H
