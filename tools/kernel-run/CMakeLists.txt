kiln_executable(kernel-run main.cpp Model.cpp Report.cpp HEADERS kernel LINK KilnImported KilnRunner)
