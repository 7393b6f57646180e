//===- Invariance.h - Functions whose rows do not depend on their batch ---===//

#ifndef KILN_DIALECT_KERNEL_IR_INVARIANCE_H
#define KILN_DIALECT_KERNEL_IR_INVARIANCE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::kernel {

/// A unit attribute on a function: every row gets the same bits at any m, at
/// any position, beside any other rows and on any number of SMs.
constexpr llvm::StringLiteral kBatchInvariantAttrName =
    "kernel.batch_invariant";

/// Whether `op` is such a function, or lies in one.
inline bool isBatchInvariant(mlir::Operation *op) {
  if (!llvm::isa<mlir::func::FuncOp>(op))
    op = op->getParentOfType<mlir::func::FuncOp>();
  return op && op->hasAttr(kBatchInvariantAttrName);
}

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_IR_INVARIANCE_H
