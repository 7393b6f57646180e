//===- Passes.h - Passes on the kernel dialect ----------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace kiln::kernel {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"

/// The cost model will not make these choices, which are those of `getChoice`.
std::unique_ptr<mlir::Pass>
createKernelSchedule(KernelScheduleOptions options,
                     llvm::ArrayRef<mlir::Attribute> avoid);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
