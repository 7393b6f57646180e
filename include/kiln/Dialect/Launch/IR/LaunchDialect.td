#ifndef KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD
#define KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD

include "mlir/IR/OpBase.td"

def Launch_Dialect : Dialect {
  let name = "launch";
  let cppNamespace = "::kiln::launch";
}

#endif // KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD
