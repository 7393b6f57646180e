kiln_executable(kernel-run main.cpp HEADERS core LINK KilnTesting)
target_compile_definitions(kernel-run PRIVATE KILN_VERSION="${PROJECT_VERSION}")
