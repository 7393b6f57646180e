kiln_library(KilnSchedule
  Choice.cpp
  Lockstep.cpp
  Nearest.cpp
  Pipeline.cpp
  PipelineCost.cpp
  Problem.cpp
  Tiling.cpp
  TilingCost.cpp
  Variants.cpp
  LINK KilnHardware KilnLayout)
# Ranking visits thousands of candidates, which a debug build would feel.
target_compile_options(KilnSchedule PRIVATE -O2)
