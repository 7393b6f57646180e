kiln_library(KilnTesting
  Arguments.cpp
  Backend.cpp
  HEADERS core
  LINK KilnFrontend KilnReference KilnSimulatorLoader KilnTarget)
