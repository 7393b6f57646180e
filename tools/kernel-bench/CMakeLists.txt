kiln_executable(kernel-bench main.cpp Report.cpp LINK KilnRuntime KilnStandalone)
