kiln_tablegen(KilnKernelTransformsGen kiln/Dialect/Kernel/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Kernel")

kiln_library(KilnKernelTransforms
  Decompose.cpp
  Fuse.cpp
  Grouping.cpp
  Layouts.cpp
  Schedule.cpp
  HEADERS core
  DEPENDS KilnKernelTransformsGen
  LINK KilnKernelAnalysis)
