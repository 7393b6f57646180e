kiln_executable(kernel-compile main.cpp HEADERS core LINK KilnFrontend KilnTarget)
target_compile_definitions(kernel-compile PRIVATE KILN_VERSION="${PROJECT_VERSION}")
