kiln_library(KilnLaunchToEmitC
  LaunchToEmitC.cpp
  HEADERS gpu
  LINK KilnLaunchDialect)
