kiln_library(KilnSimulatorMachine
  Access.cpp
  Arithmetic.cpp
  Barriers.cpp
  Copies.cpp
  Fiber.cpp
  GlobalMemory.cpp
  Scheduler.cpp
  TensorCores.cpp
  Warp.cpp)
# Every simulated instruction runs through this code, in debug builds too.
target_compile_options(KilnSimulatorMachine PRIVATE -O2)
