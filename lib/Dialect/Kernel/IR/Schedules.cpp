//===- Schedules.cpp - Schedule attributes --------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelAttrs.h"
