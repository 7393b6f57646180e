kiln_executable(kernel-compile main.cpp HEADERS kernel LINK KilnFrontend KilnImported KilnTarget)

# The same names as an installed Kiln has, for our own tests and for FetchContent.
add_executable(Kiln::kernel-compile ALIAS kernel-compile)
include(KilnAddKernels)
