kiln_library(KilnKernelAnalysis
  Choice.cpp
  Domain.cpp
  Footprint.cpp
  Forecast.cpp
  Launches.cpp
  Plan.cpp
  Prologue.cpp
  Sections.cpp
  HEADERS kernel
  LINK KilnKernelDialect KilnSchedule)
