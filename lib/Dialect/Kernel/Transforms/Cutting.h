//===- Cutting.h - One op as several, each on a run of its columns --------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_CUTTING_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_CUTTING_H

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

namespace kiln::kernel {

/// The columns of each part.
using PartWidths = llvm::SmallVector<int64_t>;

int64_t getWidth(mlir::Value tensor);
/// Whether `tensor` is the transpose of a weight. Its parts are then runs of
/// that argument's rows.
bool isTurnedArgument(mlir::Value tensor);
mlir::Type withWidth(mlir::Value tensor, int64_t width);

/// Where an op stands that was made from `op` for the sake of `cause`.
mlir::Location locate(mlir::Operation *op, mlir::Operation *cause);

/// `whole` in consecutive parts, by a new `kernel.split` if there are several.
llvm::SmallVector<mlir::Value> split(mlir::OpBuilder &b, mlir::Location loc,
                                     mlir::Value whole,
                                     llvm::ArrayRef<int64_t> widths);
/// The reverse.
mlir::Value concat(mlir::OpBuilder &b, mlir::Location loc,
                   mlir::ValueRange parts);

/// How the columns of an op's operands and results follow those that it
/// computes. A weight's do, and a norm's statistics count its groups; the left
/// operand of a GEMM serves all columns.
class Cutting {
public:
  /// Absent if the op needs all its columns at once.
  static std::optional<Cutting> get(mlir::Operation *op);

  /// How many computed columns share one column of a tensor; 0 if each of them
  /// needs all of it.
  int64_t getSide(mlir::OpOperand &operand) const {
    return operands[operand.getOperandNumber()];
  }
  int64_t getSide(mlir::OpResult result) const {
    return results[result.getResultNumber()];
  }
  /// The op can be cut at the multiples of this.
  int64_t getUnit() const { return unit; }

  bool allows(llvm::ArrayRef<int64_t> widths) const;
  /// Those of the parts of a tensor with `side`.
  static PartWidths scale(llvm::ArrayRef<int64_t> widths, mlir::Value tensor,
                          int64_t side);
  /// Puts an op for each of `widths` before this one, and splits the operands
  /// for them. Gives each result's parts.
  llvm::SmallVector<llvm::SmallVector<mlir::Value>>
  cut(llvm::ArrayRef<int64_t> widths, mlir::Operation *cause) const;

private:
  explicit Cutting(mlir::Operation *op) : op(op) {}
  void describe(const Footprint &footprint);
  bool describe(ProductOpInterface product);

  mlir::Operation *op;
  llvm::SmallVector<int64_t> operands, results;
  int64_t unit = 1;
};

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_CUTTING_H
