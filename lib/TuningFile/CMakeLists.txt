kiln_library(KilnTuningFile TuningFile.cpp LINK KilnRuntime)

kiln_library(KilnApplyTuning
  ApplyTuning.cpp
  HEADERS kernel
  LINK KilnKernelAnalysis KilnTuningFile KilnMLIR)
