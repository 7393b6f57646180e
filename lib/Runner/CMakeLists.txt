kiln_library(KilnRunner
  Arguments.cpp
  Backend.cpp
  Cases.cpp
  Trace.cpp
  HEADERS kernel
  LINK KilnFrontend KilnReference KilnSimulatorLoader KilnTarget)
