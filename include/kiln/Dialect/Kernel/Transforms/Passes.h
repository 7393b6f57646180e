//===- Passes.h - Passes on the kernel dialect ----------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace kiln::kernel {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
