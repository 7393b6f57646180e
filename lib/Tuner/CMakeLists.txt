# What runs where the card is: no MLIR, and LLVM's Support library only.
kiln_library(KilnTunerMeasure Measure.cpp Search.cpp LINK KilnRuntime KilnTuningFile)

kiln_library(KilnTunerPrepare
  Prepare.cpp
  HEADERS lowering
  LINK KilnTarget KilnTunerMeasure KilnApplyTuning)
target_compile_definitions(KilnTunerPrepare PRIVATE KILN_VERSION="${PROJECT_VERSION}")
