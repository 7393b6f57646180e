# What find_package(Kiln) loads: the tools as Kiln::kernel-compile and so on, the
# simulator's driver as Kiln::StandInDriver, and kiln_add_kernels.
include("${CMAKE_CURRENT_LIST_DIR}/KilnExports.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/KilnAddKernels.cmake")
