kiln_library(KilnKernelToTile
  Activations.cpp
  Body.cpp
  Combine.cpp
  ExpertFacts.cpp
  Experts.cpp
  Formulas.cpp
  Gemm/CodeSources.cpp
  Gemm/CombiningWork.cpp
  Gemm/Decoder.cpp
  Gemm/DecodingLoops.cpp
  Gemm/EncodedSources.cpp
  Gemm/Epilogue.cpp
  Gemm/ExpertTiles.cpp
  Gemm/ExpertWork.cpp
  Gemm/Formats.cpp
  Gemm/GatheredSources.cpp
  Gemm/Gemm.cpp
  Gemm/MmaSyncLoop.cpp
  Gemm/Producers.cpp
  Gemm/Prologue.cpp
  Gemm/ScaleSources.cpp
  Gemm/Stages.cpp
  Gemm/WgmmaLoop.cpp
  Gemm/Work.cpp
  KernelBuilder.cpp
  KernelToTile.cpp
  LayerFormulas.cpp
  Places.cpp
  Quantizers.cpp
  Routines.cpp
  Routing.cpp
  Sections.cpp
  Tile.cpp
  TiledSkeleton.cpp
  HEADERS lowering
  DEPENDS KilnConversionGen
  LINK KilnKernelAnalysis KilnLaunchDialect KilnTileDialect)
