kiln_library(KilnPipelines
  Pipelines.cpp
  HEADERS lowering
  LINK KilnFrontend KilnKernelToTile KilnKernelTransforms KilnLaunchToEmitC
       KilnTileToNVVM KilnTileTransforms KilnApplyTuning)
