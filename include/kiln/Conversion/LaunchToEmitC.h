//===- LaunchToEmitC.h - The body of each entry as a C function -----------===//

#ifndef KILN_CONVERSION_LAUNCHTOEMITC_H
#define KILN_CONVERSION_LAUNCHTOEMITC_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"

namespace kiln {

/// The module's kernels, in the order by which the C code numbers them.
llvm::SmallVector<mlir::LLVM::LLVMFuncOp> collectKernels(mlir::ModuleOp module);

/// Replaces the module's i-th `launch.entry` with an `emitc.func` named
/// `prefix` + i, which plans the launches through the stub's support code. Each
/// `launch.routine` becomes a function too, and everything else is dropped.
mlir::LogicalResult convertLaunchToEmitC(mlir::ModuleOp module,
                                         llvm::StringRef prefix);

/// Registers it as `--convert-launch-to-emitc`.
void registerLaunchToEmitCPass();

} // namespace kiln

#endif // KILN_CONVERSION_LAUNCHTOEMITC_H
