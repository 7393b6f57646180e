# For the lit tests, which run kernels that no lowering would make.
kiln_executable(simulate-nvvm SimulateNVVM.cpp LINK KilnSimulator KilnMLIR)
