kiln_library(KilnFuzzer
  Batch.cpp
  ExpertProgram.cpp
  FunctionWriter.cpp
  Invariance.cpp
  LayerProgram.cpp
  RandomData.cpp
  RandomProgram.cpp
  Reachable.cpp
  Reduce.cpp
  Trial.cpp
  TrialFiles.cpp
  HEADERS kernel
  LINK KilnRunner)
