//===- FusionStep.h - How far --kernel-fuse has taken a function ----------===//
//
// Between its passes, a function names the last that ran in `kernel.step`, and
// holds all that they decided. So it can be printed, edited and resumed.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_FUSIONSTEP_H
#define KILN_DIALECT_KERNEL_IR_FUSIONSTEP_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::kernel {

enum class FusionStep : uint8_t {
  None,
  RecordSizes,
  Decompose,
  AssignLayouts,
  Group,
  Outline,
  /// The last, which leaves fusions and no attribute.
  Split,
};

/// The name of the step's pass, without `kernel-`.
llvm::StringRef getName(FusionStep step);

FusionStep getLastStep(mlir::func::FuncOp function);
void setLastStep(mlir::func::FuncOp function, FusionStep step);

/// Checks an attribute that only the passes put on a function or on its ops.
mlir::LogicalResult verifyStepAttribute(mlir::Operation *op,
                                        mlir::NamedAttribute attribute);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_IR_FUSIONSTEP_H
