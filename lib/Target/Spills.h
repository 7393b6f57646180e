//===- Spills.h - Taking the model's next choice where one spills ---------===//

#ifndef KILN_LIB_TARGET_SPILLS_H
#define KILN_LIB_TARGET_SPILLS_H

#include "Contents.h"
#include "mlir/IR/BuiltinOps.h"

namespace kiln::target {

/// One compilation of a program for one target.
struct Attempt {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Target target;
};

/// Fills in an attempt, without these choices of the cost model.
using Compile = llvm::function_ref<mlir::LogicalResult(
    llvm::ArrayRef<mlir::Attribute> avoid, Attempt &)>;

/// Only ptxas knows how many registers a kernel takes. If `mayRetry`, this
/// compiles a few times, until no choice of the model's spills, and keeps the
/// attempt that spills least. The others' diagnostics are dropped.
mlir::FailureOr<Attempt> avoidSpills(mlir::MLIRContext &context, bool mayRetry,
                                     Compile compile);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_SPILLS_H
