kiln_library(KilnFrontend
  Chains.cpp
  Experts.cpp
  Hints.cpp
  Load.cpp
  Reshape.cpp
  Rows.cpp
  Source.cpp
  VerifyProgram.cpp
  HEADERS kernel
  LINK KilnKernelDialect KilnRuntime)
