kiln_library(KilnTuningFile TuningFile.cpp LINK KilnRuntime)

kiln_library(KilnTuning
  ApplyTuning.cpp
  HEADERS core
  LINK KilnKernelAnalysis KilnTuningFile KilnMLIR)
