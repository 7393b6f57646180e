kiln_library(KilnFrontend
  Load.cpp
  Reshape.cpp
  Source.cpp
  VerifyProgram.cpp
  HEADERS core
  LINK KilnKernelDialect KilnRuntime)
