kiln_library(KilnLaunchToEmitC
  LaunchToEmitC.cpp
  HEADERS lowering
  LINK KilnLaunchDialect)
