kiln_executable(kernel-import main.cpp HEADERS core LINK KilnImported)
