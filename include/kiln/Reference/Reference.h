//===- Reference.h - The executable specification -------------------------===//
//
// Runs an entry on the CPU, and judges the results of any other back end. It
// shares no arithmetic with code generation.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_REFERENCE_REFERENCE_H
#define KILN_REFERENCE_REFERENCE_H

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

/// Judges a back end's results. Where one result feeds another, the second is
/// judged from the back end's own value of the first: if a norm and its
/// quantized form are both returned, the codes must be exact.
llvm::Expected<std::vector<Comparison>>
check(const Call &call, llvm::ArrayRef<runtime::Tensor> results);

} // namespace kiln::reference

#endif // KILN_REFERENCE_REFERENCE_H
