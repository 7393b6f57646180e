kiln_executable(kernel-import main.cpp HEADERS kernel LINK KilnImported)
