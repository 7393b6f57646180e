kiln_library(KilnTesting
  Arguments.cpp
  Backend.cpp
  Batch.cpp
  Cases.cpp
  FunctionWriter.cpp
  RandomData.cpp
  RandomProgram.cpp
  Reachable.cpp
  Reduce.cpp
  Trace.cpp
  Trial.cpp
  TrialFiles.cpp
  HEADERS core
  LINK KilnFrontend KilnReference KilnSimulatorLoader KilnTarget)
