//===- KernelAttrs.h - Attributes of the kernel dialect -------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELATTRS_H
#define KILN_DIALECT_KERNEL_IR_KERNELATTRS_H

#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"
#include "mlir/IR/BuiltinAttributes.h"

#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Kernel/IR/KernelAttrs.h.inc"

#endif // KILN_DIALECT_KERNEL_IR_KERNELATTRS_H
