//===- Routing.h - What `route` and `experts` compute, without any IR -----===//

#ifndef KILN_LIB_REFERENCE_ROUTING_H
#define KILN_LIB_REFERENCE_ROUTING_H

#include "Numbers.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"

namespace kiln::reference {

/// The rows that one expert takes.
struct Share {
  /// Of the row operands. With ids, a row comes once for each of its slots that
  /// names the expert.
  std::vector<int64_t> rows;
  /// Where each lies among the slots of all rows. In slabs, that is `rows`.
  std::vector<int64_t> slots;
};

template <typename T>
struct Experts {
  using In = const Matrix<T> &;
  using Out = Matrix<T> &;

  /// The s of `route`.
  static Matrix<T> score(kernel::Score score, In logits);
  /// `shown` may be a back end's ids. Each row of them that the bounds of the
  /// scores allow is then the result, so a near tie may go either way.
  static void choose(const kernel::Routing &routing, In logits, In s,
                     const Matrix<T> *bias, const Matrix<float> *shown,
                     Out ids);
  static void weigh(const kernel::Routing &routing, In s, In ids, Out p);

  /// One share for each expert. A slot whose id is not known is in none.
  static std::vector<Share> shareByIds(In ids, int64_t first, int64_t experts);
  static std::vector<Share> shareByCounts(In counts, int64_t slabRows);
  /// `results` has a row for each slot, and is unspecified in the skipped ones.
  static void combine(In results, In ids, In p, Out y);
};

} // namespace kiln::reference

#endif // KILN_LIB_REFERENCE_ROUTING_H
