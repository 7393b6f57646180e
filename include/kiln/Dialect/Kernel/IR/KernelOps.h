//===- KernelOps.h - Ops of the kernel dialect ----------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELOPS_H
#define KILN_DIALECT_KERNEL_IR_KERNELOPS_H

#include "kiln/Dialect/Kernel/IR/KernelAttrs.h"
#include "kiln/Dialect/Kernel/IR/KernelInterfaces.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kiln::kernel {

/// Refuses an attribute that looks like an option and would be ignored.
mlir::LogicalResult verifyNoStrayOptions(mlir::Operation *op);

/// Marks the ops that users write.
template <typename Op>
class ProgramOp : public mlir::OpTrait::TraitBase<Op, ProgramOp> {
public:
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyNoStrayOptions(op);
  }
};

/// `%value scale(%scale) block(r, c)`. `scale` is null unless `value` is FP8.
struct ScaledOperand {
  mlir::Value value;
  mlir::Value scale;
  Block block;
};

/// Whether a scalar or a tensor's elements are f8E4M3FN or f8E5M2.
bool isFP8(mlir::Type type);

/// Whether they are codes or E8M0 scales, which only the quantize ops make.
bool isNarrow(mlir::Type type);

/// Whether users write this op of the dialect. The others are internal.
bool isProgramOp(mlir::OperationName name);

/// Of a split or a concat.
constexpr int64_t kMaxParts = 32;

/// Whether a broadcast can make the shape `to` of `from`.
bool canRepeat(llvm::ArrayRef<int64_t> from, llvm::ArrayRef<int64_t> to);

/// The shape of the scales of a tensor of rank 2 or more.
llvm::SmallVector<int64_t> getScaleShape(llvm::ArrayRef<int64_t> shape,
                                         Block block);

} // namespace kiln::kernel

#define GET_OP_CLASSES
#include "kiln/Dialect/Kernel/IR/KernelOps.h.inc"

#endif // KILN_DIALECT_KERNEL_IR_KERNELOPS_H
