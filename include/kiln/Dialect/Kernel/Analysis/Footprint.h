//===- Footprint.h - What each op needs of the points it computes ---------===//
//
// This is all that fusion knows about an op. There is no list of pairs that
// fuse: ops fuse when one tile holds whole granules of them all.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H
#define KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H

#include "kiln/Schedule/Problem.h"
#include "mlir/IR/Operation.h"

namespace kiln::kernel {

/// How a tensor lies over a matrix of points.
struct Placement {
  /// The points that share one element.
  Pair block = {1, 1};
  /// Whether the tensor's rows run along the points' columns.
  bool transposed = false;
  /// If not 0, the tensor is a vector of this length, which repeats.
  int64_t period = 0;
  /// Scales are aligned only to their own size.
  bool isScale = false;

  bool isFull() const { return block == Pair{1, 1}; }
  bool isVector() const { return block[0] == kAll || block[1] == kAll; }
  /// The same tensor, seen from the transpose of the points.
  Placement flip() const {
    return {{block[1], block[0]}, !transposed, period, isScale};
  }
  /// Whether both give each point the same element.
  bool matches(const Placement &other) const {
    return block == other.block && period == other.period &&
           (isVector() || transposed == other.transposed);
  }
};

struct Footprint {
  /// The tensor that has an element for each of the op's points.
  mlir::Value points;
  /// A pointwise op also works on scales, statistics and weights.
  bool isPointwise = false;
  /// Absent for what comes from memory as a whole: the operands of a product,
  /// and partial results.
  llvm::SmallVector<std::optional<Placement>> operands = {};
  llvm::SmallVector<Placement> results = {};
  /// Their blocks are the op's granule.
  llvm::SmallVector<Reduction> reductions = {};
  /// If the result is partial: the number of its parts.
  int64_t parts = 0;
  /// Instructions for each point, roughly.
  double work = 1;
};

Footprint getFootprint(mlir::Operation *op);

/// Whether `op` is repeated in each fusion that uses it, and never gives it a
/// buffer: it costs nothing, or its result is not something memory can hold.
bool isFree(mlir::Operation *op);

bool isProduct(mlir::Operation *op);

/// A tensor in memory, as a product or its scales read it.
struct MatrixSource {
  mlir::Value value;
  bool transposed = false;

  bool operator==(const MatrixSource &) const = default;
};
MatrixSource skipTransposes(mlir::Value value);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H
