#include "kiln/Dialect/Launch/IR/LaunchDialect.h"

#include "kiln/Dialect/Launch/IR/LaunchDialect.cpp.inc"

void kiln::launch::LaunchDialect::initialize() {}
