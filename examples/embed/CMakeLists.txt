# A C program that calls ../rms_norm.mlir.
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=KILN_PREFIX [-DSIMULATE=ON]
cmake_minimum_required(VERSION 3.22)
project(Embed C)

option(SIMULATE "Run on Kiln's simulator, with no GPU" OFF)
set(GPUS sm_90a CACHE STRING "The targets to compile for")

add_executable(embed main.c)
find_package(Kiln REQUIRED)

# The stub finds the driver by itself. main.c links it too, to allocate memory.
if(SIMULATE)
  kiln_add_kernels(embed SOURCES ../rms_norm.mlir TARGETS ${GPUS} SIMULATE)
  target_link_libraries(embed PRIVATE Kiln::StandInDriver m)
else()
  kiln_add_kernels(embed SOURCES ../rms_norm.mlir TARGETS ${GPUS})
  find_library(CUDA_DRIVER NAMES libcuda.so.1 cuda REQUIRED)
  target_link_libraries(embed PRIVATE ${CUDA_DRIVER} m)
endif()
