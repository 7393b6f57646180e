//===- Reference.h - The executable specification -------------------------===//
//
// Runs an entry on the CPU, and judges the results of any other back end. It
// shares no arithmetic with code generation.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_REFERENCE_REFERENCE_H
#define KILN_REFERENCE_REFERENCE_H

#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Reference/Comparison.h"
#include "kiln/Runtime/Tensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::reference {

/// Of a scalar or a tensor. A mask counts as f32.
runtime::ElementType getElementType(mlir::Type type);

/// A call of an entry that has passed `verifyProgram`.
struct Call {
  mlir::func::FuncOp entry;
  std::vector<runtime::Tensor> arguments;
  /// Ignored if the entry has no `?`.
  int64_t m = 0;
};

/// A tensor of a call: a value of the entry, or one that a gated MLP computes
/// on the way to that value. A value of a function that `experts` maps stands
/// for its rows in all experts, in the order of the slots or of the slabs.
struct Point {
  enum class Step : uint8_t {
    Value,
    InputCodes,
    InputScales,
    Gate,
    Up,
    Hidden,
    HiddenCodes,
    HiddenScales
  };

  mlir::Value value;
  Step step = Step::Value;
  /// The `experts` that maps the value's function; null in the entry.
  mlir::Operation *within = nullptr;
  /// Whether it has one row for each row of that op, and not for each slot, as
  /// it can if it depends on no expert's tensors.
  bool isShared = false;

  bool operator==(const Point &) const = default;
  runtime::Shape getShape(const kernel::Sizes &sizes, int64_t m) const;
  /// Such as "the hidden codes of kernel.gated_mlp at 12:8".
  std::string describe() const;
};

/// What a back end holds at a point.
struct Observation {
  Point point;
  /// Without one, it holds the specified value.
  const runtime::Tensor *tensor = nullptr;
  /// Whether the ops that read the point are sure to be given that. If not,
  /// they may be given whatever the promise allows there.
  bool isFed = true;
};

/// The specified results.
llvm::Expected<std::vector<runtime::Tensor>> evaluate(const Call &call);

struct Expectation {
  runtime::Tensor value;
  /// The error that the numerical promise allows in each element. Without one,
  /// the bits must be the same.
  std::optional<runtime::Tensor> bound;
};

/// The specified results with their bounds, for a check made elsewhere.
llvm::Expected<std::vector<Expectation>> expect(const Call &call);

/// The same for each of `observations`, given those that lead to it.
llvm::Expected<std::vector<Expectation>>
expect(const Call &call, llvm::ArrayRef<Observation> observations);

/// Judges a back end's results, and then the `intermediates` that it showed.
/// Each is judged by the program's own ops, from the back end's own values of
/// the others: if a norm and its quantized form are both seen, the codes must
/// be exact. So bounds grow only from one tensor that is seen to the next.
llvm::Expected<std::vector<Comparison>>
check(const Call &call, llvm::ArrayRef<runtime::Tensor> results,
      llvm::ArrayRef<Observation> intermediates = {});

/// Judges the reference's own results, of which every intermediate is known.
llvm::Expected<std::vector<Comparison>> checkItself(const Call &call);

/// Judges `actual` by values that come from elsewhere. The tensors have one
/// type and size.
Comparison compare(const runtime::Tensor &actual, const Expectation &expected);

} // namespace kiln::reference

#endif // KILN_REFERENCE_REFERENCE_H
