kiln_library(KilnRunner
  Arguments.cpp
  Backend.cpp
  Cases.cpp
  Trace.cpp
  HEADERS core
  LINK KilnFrontend KilnReference KilnSimulatorLoader KilnTarget)
