#ifndef KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD
#define KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD

include "mlir/IR/OpBase.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::kiln::kernel";
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD
