//===- Sizes.h - How the sizes of a program depend on each other ----------===//

#ifndef KILN_DIALECT_KERNEL_IR_SIZES_H
#define KILN_DIALECT_KERNEL_IR_SIZES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/DenseMap.h"

namespace kiln::kernel {

/// A tensor and the index of one of its dimensions.
using Dimension = std::pair<mlir::Value, int64_t>;

/// Says that `to` is ceil(`from` / `divisor`).
struct SizeTie {
  Dimension from;
  Dimension to;
  int64_t divisor;
  mlir::Operation *cause;
};

Dimension getColumns(mlir::Value tensor);

/// What ops say of their operands and results. A tie that involves an absent
/// value, a scalar or a block of `all` is left out.
class SizeTies {
public:
  /// Of all ops in `function`. Reports one that states none.
  static mlir::FailureOr<SizeTies> collect(mlir::func::FuncOp function);

  void tie(Dimension from, Dimension to, int64_t divisor = 1);
  void tieColumns(mlir::Value from, mlir::Value to, int64_t divisor = 1);
  /// Every dimension of `from` but the last.
  void tieRows(mlir::Value from, mlir::Value to, int64_t divisor = 1);
  void tieShapes(mlir::Value from, mlir::Value to);
  /// The dimensions that a broadcast keeps.
  void tieRepeated(mlir::Value from, mlir::Value to);
  /// Every operand to every result.
  void tieAllShapes(mlir::Operation *op);

  auto begin() const { return ties.begin(); }
  auto end() const { return ties.end(); }

private:
  llvm::SmallVector<SizeTie, 0> ties;
  mlir::Operation *current = nullptr;
};

/// What each `?` of a function is, in terms of the run-time size m.
///
/// In `%x = dequantize %q, %s block(128, 128)` with all rows dynamic, %x and %q
/// have the divisor 1, and %s has 128: ceil(m/128) rows.
class Sizes {
public:
  /// Reports a `?` that cannot be derived, or that two ops disagree on.
  static mlir::FailureOr<Sizes> infer(mlir::func::FuncOp function);

  /// Writes down the divisors from which the others follow, so that they
  /// outlive the ops that tie them. `infer` reads them while the function has a
  /// `kernel.step`.
  void record(mlir::func::FuncOp function) const;

  /// The d for which the `?` of `value` is ceil(m/d); 0 if it has none.
  int64_t getDivisor(mlir::Value value) const { return divisors.lookup(value); }

  /// Whether the function has a run-time size at all.
  bool isDynamic() const { return !divisors.empty(); }

  /// The shape of `value` at a given m; empty for a scalar.
  llvm::SmallVector<int64_t> getShape(mlir::Value value, int64_t m) const;

private:
  llvm::DenseMap<mlir::Value, int64_t> divisors;
};

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_IR_SIZES_H
