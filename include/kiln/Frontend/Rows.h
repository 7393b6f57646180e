//===- Rows.h - Which ops mix the rows of a batch -------------------------===//
//
// An expert's function, and a batch-invariant one, must compute each row from
// that row alone. Ops say enough of themselves to tell: where the rows go,
// which sizes count blocks of them, and what they reduce.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_FRONTEND_ROWS_H
#define KILN_FRONTEND_ROWS_H

#include "kiln/Dialect/Kernel/IR/Sizes.h"

namespace kiln {

/// The dimensions of a function's tensors that run over the batch: every `?`,
/// or if there is none, those that are tied to the first result's rows.
class Rows {
public:
  /// The function has no calls.
  static mlir::FailureOr<Rows> find(mlir::func::FuncOp function);

  /// How `op` mixes rows, in words that follow a colon; empty if it does not.
  llvm::StringRef findMixing(mlir::Operation *op) const;

private:
  int64_t count(mlir::Value value) const;
  bool areColumns(mlir::Value value) const {
    return dimensions.contains(kernel::getColumns(value));
  }

  llvm::DenseSet<kernel::Dimension> dimensions;
  /// The ops that tie the rows to a number of blocks of them.
  llvm::DenseSet<mlir::Operation *> blocked;
};

/// Checks that no result of `entry`, which is batch-invariant, mixes rows.
mlir::LogicalResult verifyBatchInvariant(mlir::func::FuncOp entry);

} // namespace kiln

#endif // KILN_FRONTEND_ROWS_H
