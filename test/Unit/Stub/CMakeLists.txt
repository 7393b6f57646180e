# C programs that call real stubs.
set(inputs ${PROJECT_SOURCE_DIR}/test/Target/Inputs)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_definitions(_POSIX_C_SOURCE=200809L)
link_libraries(KilnOptions)

# A program that links it finds it again as libcuda.so.1.
add_library(StubRecorder SHARED recorder.c)
set_source_files_properties(recorder.c PROPERTIES COMPILE_OPTIONS "${KILN_FOREIGN_FLAGS}")
set_target_properties(StubRecorder PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/recorder)

function(stub_planning_test name)
  add_executable(${name} planning.c)
  target_link_libraries(${name} StubRecorder)
  kiln_add_kernels(${name} SOURCES ${inputs}/plans.mlir ${inputs}/probe.mlir
    TARGETS sm_86 sm_90a sm_80 SIMULATE)
  kiln_add_kernels(${name} SOURCES ${inputs}/plans.mlir PREFIX all_ SIMULATE
    TARGETS sm_80 sm_86 sm_87 sm_88 sm_90 sm_90a sm_100 sm_100f sm_100a sm_103 sm_103f sm_103a
      sm_110 sm_110f sm_110a sm_120 sm_120f sm_120a sm_121 sm_121f sm_121a)
endfunction()

stub_planning_test(StubPlanning)
add_test(NAME StubPlanning COMMAND StubPlanning)
add_test(NAME StubOnAnOldDriver COMMAND StubPlanning old-driver)

# The sanitizer's library may be missing, or clash with one that the whole build uses.
include(CheckCSourceRuns)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
check_c_source_runs("int main(void) { return 0; }" KILN_HAVE_THREAD_SANITIZER)
if(KILN_HAVE_THREAD_SANITIZER AND NOT KILN_SANITIZE)
  stub_planning_test(StubThreads)
  target_compile_options(StubThreads PRIVATE -fsanitize=thread)
  target_link_options(StubThreads PRIVATE -fsanitize=thread)
  add_test(NAME StubThreadsUnderThreadSanitizer COMMAND StubThreads threads)
else()
  add_test(NAME StubThreads COMMAND StubPlanning threads)
endif()

if(KILN_PTXAS)
  cmake_path(GET KILN_PTXAS PARENT_PATH toolkit)
endif()
find_path(KILN_CUDA_HEADERS cuda.h HINTS ${toolkit}/../include /usr/local/cuda/include)
if(KILN_CUDA_HEADERS)
  add_library(StubDriverAbi OBJECT DriverAbiTest.cpp)
  target_include_directories(StubDriverAbi SYSTEM PRIVATE
    ${KILN_CUDA_HEADERS} ${PROJECT_SOURCE_DIR}/lib/Target/Stub)
endif()

add_executable(StubFailingDriver failing_driver.c)
target_link_libraries(StubFailingDriver KilnStandInDriver)
kiln_add_kernels(StubFailingDriver SOURCES ${inputs}/plans.mlir ${inputs}/probe.mlir
  TARGETS sm_90a SIMULATE)
add_test(NAME StubFailingDriver COMMAND StubFailingDriver)

# `recent` are the targets that have dependent launch.
function(stub_device_test name recent)
  set(targets TARGETS sm_80 ${recent} ${ARGN})
  add_executable(${name} on_device.c consumers.c)
  target_link_libraries(${name} KilnStandInDriver m)
  kiln_add_kernels(${name} SOURCES ${inputs}/probe.mlir ${targets})
  kiln_add_kernels(${name} SOURCES ${inputs}/norm.mlir PREFIX narrow_ ${targets})
  kiln_add_kernels(${name} SOURCES ${inputs}/norm.mlir PREFIX wide_ SHAPES x=?x256 ${targets})
  kiln_add_kernels(${name} SOURCES ${inputs}/late.mlir TARGETS ${recent} ${ARGN})
  kiln_add_kernels(${name} SOURCES ${inputs}/consumers.mlir PREFIX compiled_ TARGETS ${recent} ${ARGN})
endfunction()

stub_device_test(StubOnSimulator sm_90a SIMULATE)
add_test(NAME StubOnSimulator COMMAND StubOnSimulator)
set_tests_properties(StubOnSimulator PROPERTIES ENVIRONMENT KILN_SIM_DEVICES=sm_90a:4,sm_86:3
  FAIL_REGULAR_EXPRESSION "started no kernel early")
add_test(NAME StubOnSimulatedCuda12 COMMAND StubOnSimulator)
set_tests_properties(StubOnSimulatedCuda12 PROPERTIES ENVIRONMENT KILN_SIM_DRIVER_VERSION=12080
  PASS_REGULAR_EXPRESSION "passed: aStreamOfAGreenContext")

# For the GPU suite. With no run path, libcuda.so.1 is the real driver.
stub_device_test(StubOnGpu "sm_90a;sm_100f;sm_120f")
set_target_properties(StubOnGpu PROPERTIES SKIP_BUILD_RPATH ON EXCLUDE_FROM_ALL ON)
