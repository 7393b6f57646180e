#ifndef KILN_DIALECT_KERNEL_IR_KERNELDIALECT_H
#define KILN_DIALECT_KERNEL_IR_KERNELDIALECT_H

#include "mlir/IR/Dialect.h"

#include "kiln/Dialect/Kernel/IR/KernelDialect.h.inc"

#endif // KILN_DIALECT_KERNEL_IR_KERNELDIALECT_H
