# For the lit tests, which run kernels that no lowering would make.
kiln_executable(simulate-nvvm SimulateNVVM.cpp LINK KilnSimulator KilnMLIR)

kiln_unit_test(SimulatorTests
  ArithmeticTest.cpp
  DriverTest.cpp
  TensorCoreTest.cpp
  LINK KilnSimulatorLoader KilnSimulatorMachine)
target_include_directories(SimulatorTests PRIVATE ${PROJECT_SOURCE_DIR}/lib)
