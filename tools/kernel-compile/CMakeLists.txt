kiln_executable(kernel-compile main.cpp HEADERS core LINK KilnFrontend KilnTarget)
target_compile_definitions(kernel-compile PRIVATE KILN_VERSION="${PROJECT_VERSION}")

# The same names as an installed Kiln has, for our own tests and for FetchContent.
add_executable(Kiln::kernel-compile ALIAS kernel-compile)
include(KilnAddKernels)
