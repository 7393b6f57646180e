//===- Imported.h - What an imported model needs of MLIR ------------------===//

#ifndef KILN_IMPORTED_IMPORTED_H
#define KILN_IMPORTED_IMPORTED_H

#include "kiln/Importer/Weights.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kiln::importer {

/// An `Evaluator` that runs the reference interpreter.
llvm::Expected<std::vector<runtime::Tensor>>
interpret(llvm::StringRef program, std::vector<runtime::Tensor> arguments);

/// Refuses a function that has been edited to declare a weight otherwise than
/// its bindings do. It may have lost some weights, and gained other arguments.
llvm::Error checkWeights(mlir::func::FuncOp function, const Bindings &bindings);

} // namespace kiln::importer

#endif // KILN_IMPORTED_IMPORTED_H
