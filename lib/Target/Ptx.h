//===- Ptx.h - One kernel from NVVM to PTX --------------------------------===//

#ifndef KILN_LIB_TARGET_PTX_H
#define KILN_LIB_TARGET_PTX_H

#include "Toolkit.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/SymbolTable.h"

#include <string>

namespace kiln::target {

/// Must come before `translateToPtx`, while one thread uses the context.
void preparePtxTranslation(mlir::MLIRContext &context);

/// The PTX of `kernel` and of what it uses in `symbols`. It only reads the IR,
/// so kernels can be translated in parallel.
mlir::FailureOr<std::string> translateToPtx(mlir::LLVM::LLVMFuncOp kernel,
                                            const mlir::SymbolTable &symbols,
                                            const Gpu &gpu, const Ptxas &ptxas);

/// Kernels with the same digest have the same PTX for one target.
std::string digestKernel(mlir::LLVM::LLVMFuncOp kernel,
                         const mlir::SymbolTable &symbols);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_PTX_H
