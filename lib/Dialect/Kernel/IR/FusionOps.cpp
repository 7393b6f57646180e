//===- FusionOps.cpp - Launch boundaries ----------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
