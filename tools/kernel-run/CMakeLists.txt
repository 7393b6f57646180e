kiln_executable(kernel-run main.cpp Model.cpp Report.cpp HEADERS core LINK KilnImported KilnRunner)
