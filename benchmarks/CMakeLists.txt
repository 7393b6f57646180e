kiln_executable(kiln-model
  model/Constants.cpp
  model/Fit.cpp
  model/Lineup.cpp
  model/Loss.cpp
  model/Report.cpp
  model/Stopwatch.cpp
  model/Subject.cpp
  model/Timings.cpp
  model/main.cpp
  HEADERS kernel
  LINK KilnFrontend KilnTunerPrepare)
