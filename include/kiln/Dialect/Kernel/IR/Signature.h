//===- Signature.h - What an entry says about its buffers -----------------===//

#ifndef KILN_DIALECT_KERNEL_IR_SIGNATURE_H
#define KILN_DIALECT_KERNEL_IR_SIGNATURE_H

#include "kiln/Dialect/Kernel/IR/KernelAttrs.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <optional>
#include <string>

namespace kiln::kernel {

/// An argument or a result of a function on tensors.
struct BufferInfo {
  /// `kernel.name`, or else `argN` or `outN`.
  std::string name;
  mlir::RankedTensorType type;
  BufferLayout layout;
  /// For a result, the index of the argument whose buffer it may be given.
  std::optional<unsigned> overwrites;
};

BufferInfo getArgumentInfo(mlir::func::FuncOp function, unsigned index);
BufferInfo getResultInfo(mlir::func::FuncOp function, unsigned index);

std::optional<int64_t> getMaxLaunches(mlir::func::FuncOp function);

/// Null unless a `kernel.map` runs `function`.
MappingAttr getMappingAttr(mlir::func::FuncOp function);

/// The public functions. The others are those that `experts` maps.
llvm::SmallVector<mlir::func::FuncOp> getEntries(mlir::ModuleOp program);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_IR_SIGNATURE_H
