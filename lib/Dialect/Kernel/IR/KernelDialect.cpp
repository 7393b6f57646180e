#include "kiln/Dialect/Kernel/IR/KernelDialect.h"

#include "kiln/Dialect/Kernel/IR/KernelDialect.cpp.inc"

void kiln::kernel::KernelDialect::initialize() {}
