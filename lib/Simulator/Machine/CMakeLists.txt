kiln_library(KilnSimulatorMachine
  Arithmetic.cpp
  Atomics.cpp
  Barriers.cpp
  Clock.cpp
  Copies.cpp
  Faults.cpp
  Fiber.cpp
  GlobalAccess.cpp
  GlobalMemory.cpp
  History.cpp
  Scheduler.cpp
  SharedAccess.cpp
  TensorCores.cpp
  Warp.cpp)
# Every simulated instruction runs through this code, in debug builds too.
target_compile_options(KilnSimulatorMachine PRIVATE -O2)
