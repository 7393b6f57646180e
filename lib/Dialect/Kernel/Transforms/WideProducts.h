//===- WideProducts.h - Products of f32 on the tensor cores ---------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_WIDEPRODUCTS_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_WIDEPRODUCTS_H

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

namespace kiln::kernel {

/// Replaces each product that has an f32 operand by products of 16 bits.
void narrowProducts(mlir::Block &body);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_WIDEPRODUCTS_H
