kiln_library(KilnHardware Gpu.cpp)
