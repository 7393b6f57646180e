//===- OpChecks.h - What the ops' verifiers share -------------------------===//

#ifndef KILN_LIB_DIALECT_KERNEL_IR_OPCHECKS_H
#define KILN_LIB_DIALECT_KERNEL_IR_OPCHECKS_H

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/TypeUtilities.h"

namespace kiln::kernel {

using Shape = llvm::SmallVector<int64_t>;

/// A scalar has no dimensions.
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value value) {
  auto type = llvm::dyn_cast<mlir::RankedTensorType>(value.getType());
  return type ? type.getShape() : llvm::ArrayRef<int64_t>();
}

inline Shape withColumns(llvm::ArrayRef<int64_t> shape, int64_t columns) {
  Shape result(shape);
  result.back() = columns;
  return result;
}

/// The user has the source line, so the op's generic form is not attached.
inline mlir::InFlightDiagnostic refuse(mlir::Operation *op) {
  return emitError(op->getLoc()) << "'" << op->getName() << "' ";
}

/// Passes if `value` is absent.
inline mlir::LogicalResult expectShape(mlir::Operation *op, mlir::Value value,
                                       const llvm::Twine &what,
                                       llvm::ArrayRef<int64_t> shape,
                                       const llvm::Twine &why) {
  if (!value || shapeOf(value) == shape)
    return mlir::success();
  return refuse(op) << "expects " << what << " to be "
                    << mlir::RankedTensorType::get(shape,
                                                   getElementTypeOrSelf(value))
                    << " (" << why << "), not " << value.getType();
}

inline mlir::LogicalResult
expectSameShape(mlir::Operation *op, mlir::Value value, llvm::StringRef what,
                mlir::Value model, llvm::StringRef modelName) {
  return expectShape(op, value, what, shapeOf(model),
                     "the shape of " + modelName);
}

inline mlir::LogicalResult expectElement(mlir::Operation *op, mlir::Value value,
                                         llvm::StringRef what,
                                         mlir::Value model,
                                         llvm::StringRef modelName) {
  mlir::Type element = getElementTypeOrSelf(model);
  if (getElementTypeOrSelf(value) == element)
    return mlir::success();
  return refuse(op) << "expects " << what << " to hold " << element << " like "
                    << modelName << ", not " << getElementTypeOrSelf(value)
                    << "; cast with arith.extf or arith.truncf";
}

inline mlir::LogicalResult expectRows(mlir::Operation *op, mlir::Value value,
                                      llvm::StringRef what) {
  if (shapeOf(value).size() >= 2)
    return mlir::success();
  return refuse(op) << "expects " << what << " to have rank 2 or more, not "
                    << value.getType() << "; write one row as 1xC";
}

inline mlir::LogicalResult expectMatrix(mlir::Operation *op, mlir::Value value,
                                        llvm::StringRef what) {
  if (shapeOf(value).size() == 2)
    return mlir::success();
  return refuse(op) << "expects " << what << " to have rank 2, not "
                    << value.getType();
}

/// The blocks and scales of a product of FP8.
mlir::LogicalResult verifyScaledOperands(mlir::Operation *op, ScaledOperand lhs,
                                         ScaledOperand rhs, bool fastAccum);

} // namespace kiln::kernel

#endif // KILN_LIB_DIALECT_KERNEL_IR_OPCHECKS_H
