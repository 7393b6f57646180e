kiln_tablegen(KilnKernelTransformsGen kiln/Dialect/Kernel/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Kernel")

kiln_library(KilnKernelTransforms
  Columns.cpp
  Cutting.cpp
  DecodeWeights.cpp
  Decompose.cpp
  Explain.cpp
  Fuse.cpp
  Grouping.cpp
  KeepWidened.cpp
  Layouts.cpp
  MapExperts.cpp
  Outline.cpp
  Repeats.cpp
  Schedule.cpp
  Split.cpp
  WideProducts.cpp
  HEADERS kernel
  DEPENDS KilnKernelTransformsGen
  LINK KilnKernelAnalysis)
