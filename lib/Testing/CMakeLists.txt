kiln_library(KilnTesting
  Arguments.cpp
  Backend.cpp
  FunctionWriter.cpp
  RandomData.cpp
  RandomProgram.cpp
  Reduce.cpp
  Trial.cpp
  HEADERS core
  LINK KilnFrontend KilnReference KilnSimulatorLoader KilnTarget)
