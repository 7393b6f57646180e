kiln_library(KilnPipelines
  Pipelines.cpp
  HEADERS gpu
  LINK KilnFrontend KilnKernelToTile KilnKernelTransforms KilnLaunchToEmitC
       KilnTileToNVVM KilnTileTransforms KilnApplyTuning)
