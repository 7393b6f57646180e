#ifndef KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H
#define KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H

#include "mlir/IR/Dialect.h"

#include "kiln/Dialect/Launch/IR/LaunchDialect.h.inc"

#endif // KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H
