//===- Fusion.h - The steps of --kernel-fuse ------------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H

#include "kiln/Dialect/Kernel/Analysis/Domain.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::kernel {

/// What the steps know about a function's values, and hand on to each other.
struct ValueFacts {
  /// For each value with a `?`, the d for which that is ceil(m/d).
  llvm::DenseMap<mlir::Value, int64_t> divisors;
};

/// Replaces each op that needs several launches by one op for each of them.
void decompose(mlir::func::FuncOp function, const Gpu &gpu, ValueFacts &facts);

/// Gives a layout to each result and to each operand of a product, with a copy
/// wherever one value needs two buffers. Reports an argument that no product
/// can read.
mlir::LogicalResult assignLayouts(mlir::func::FuncOp function,
                                  ValueFacts &facts);

/// The ops of one launch, in program order, without the free ones.
using Group = llvm::SmallVector<mlir::Operation *>;

/// Decides what fuses. A group comes after those whose results it reads.
llvm::SmallVector<Group> formGroups(mlir::func::FuncOp function,
                                    const ValueFacts &facts, const Gpu &gpu,
                                    bool merge, bool explain);

/// The schedule that the user wrote on `op`, as a list; null if there is none.
mlir::ArrayAttr getWrittenSchedules(mlir::Operation *op);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H
