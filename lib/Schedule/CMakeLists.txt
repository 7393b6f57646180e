kiln_library(KilnSchedule
  Choice.cpp
  Decoding.cpp
  DecodingCost.cpp
  Guest.cpp
  MainLoop.cpp
  Mapped.cpp
  MmaSync.cpp
  Nearest.cpp
  Problem.cpp
  Remainder.cpp
  Rules.cpp
  Stage.cpp
  SumOrder.cpp
  Tiling.cpp
  TilingCost.cpp
  Variants.cpp
  Wgmma.cpp
  WgmmaCandidates.cpp
  WgmmaCost.cpp
  LINK KilnHardware KilnLayout)
# Ranking visits thousands of candidates, which a debug build would feel.
target_compile_options(KilnSchedule PRIVATE -O2)
