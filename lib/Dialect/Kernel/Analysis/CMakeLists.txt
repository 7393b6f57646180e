kiln_library(KilnKernelAnalysis
  Domain.cpp
  Footprint.cpp
  Plan.cpp
  HEADERS core
  LINK KilnKernelDialect KilnSchedule)
