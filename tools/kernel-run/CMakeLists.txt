kiln_executable(kernel-run main.cpp Report.cpp HEADERS core LINK KilnRunner)
