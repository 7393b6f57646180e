kiln_library(KilnKernelAnalysis
  Choice.cpp
  Domain.cpp
  Footprint.cpp
  Forecast.cpp
  Launches.cpp
  Plan.cpp
  Sections.cpp
  HEADERS core
  LINK KilnKernelDialect KilnSchedule)
