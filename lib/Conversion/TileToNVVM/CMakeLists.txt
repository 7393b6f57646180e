kiln_library(KilnTileToNVVM
  Codes.cpp
  Decoders.cpp
  Elementwise.cpp
  Fp8Decoders.cpp
  Fragments.cpp
  Indexing.cpp
  Lockstep.cpp
  Memory.cpp
  Mma.cpp
  Ranking.cpp
  Rearrangements.cpp
  Reductions.cpp
  Rings.cpp
  Slots.cpp
  ThreadBuilder.cpp
  ThreadToLLVM.cpp
  TileToNVVM.cpp
  HEADERS lowering
  DEPENDS KilnConversionGen
  LINK KilnTileDialect)
