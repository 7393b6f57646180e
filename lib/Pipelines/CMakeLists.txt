kiln_library(KilnPipelines
  Pipelines.cpp
  HEADERS gpu
  LINK KilnKernelDialect KilnLaunchDialect)
