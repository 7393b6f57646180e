kiln_library(KilnTuningFile TuningFile.cpp LINK KilnRuntime)

kiln_library(KilnApplyTuning
  ApplyTuning.cpp
  HEADERS core
  LINK KilnKernelAnalysis KilnTuningFile KilnMLIR)
