kiln_executable(kernel-fuzz main.cpp HEADERS core LINK KilnFuzzer)
