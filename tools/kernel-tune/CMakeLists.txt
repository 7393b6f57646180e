kiln_executable(kernel-tune-measure measure.cpp LINK KilnTunerMeasure KilnStandalone)

kiln_executable(kernel-tune main.cpp
  HEADERS kernel
  DEPENDS kernel-tune-measure
  LINK KilnFrontend KilnTunerPrepare)
