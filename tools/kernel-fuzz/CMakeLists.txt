kiln_executable(kernel-fuzz main.cpp HEADERS kernel LINK KilnFuzzer)
