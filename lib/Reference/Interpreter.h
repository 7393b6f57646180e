//===- Interpreter.h - Runs an entry's ops in order -----------------------===//

#ifndef KILN_LIB_REFERENCE_INTERPRETER_H
#define KILN_LIB_REFERENCE_INTERPRETER_H

#include "Numbers.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Reference/Reference.h"

namespace kiln::reference {

/// Sees a tensor before any op reads it, and may change it. Of a point within
/// `experts`, it sees one expert's rows at a time, and where they lie in it.
template <typename T>
using Reached =
    llvm::function_ref<void(Point, Matrix<T> &, llvm::ArrayRef<int64_t> rows)>;

/// Gives what the readers of a point are going to get, if that is settled.
using Shown = llvm::function_ref<std::optional<Matrix<float>>(Point)>;

/// Runs each op on the specified values and then, given `allowed`, on
/// intervals.
llvm::Error interpret(const Call &call, const kernel::Sizes &sizes,
                      Reached<float> specified,
                      Reached<Interval> allowed = nullptr,
                      Shown shown = nullptr);

} // namespace kiln::reference

#endif // KILN_LIB_REFERENCE_INTERPRETER_H
