# The loops over elements have no MLIR headers, and are optimised in every build.
kiln_library(KilnReferenceOps
  Comparison.cpp
  Elementwise.cpp
  Layer.cpp
  Ops.cpp
  Product.cpp
  Quantization.cpp
  Routing.cpp
  LINK KilnRuntime KilnMLIR)
target_compile_options(KilnReferenceOps PRIVATE -O2)

kiln_library(KilnReference
  Interpreter.cpp
  Reference.cpp
  HEADERS kernel
  LINK KilnKernelDialect KilnReferenceOps)
