cmake_minimum_required(VERSION 3.22)
project(FeedForward LANGUAGES C)

# The defaults are SmolLM2-135M's. A model's config.json has its own.
set(HIDDEN_SIZE 576 CACHE STRING "The model's hidden_size")
set(INTERMEDIATE_SIZE 1536 CACHE STRING "The model's intermediate_size")
set(GPUS sm_90a CACHE STRING "The targets to compile for")
option(SIMULATE "Compile for Kiln's stand-in driver, which needs no GPU" OFF)

find_package(Kiln REQUIRED)

add_executable(feed-forward main.c checkpoint.c driver.c reference.c)
set_target_properties(feed-forward PROPERTIES C_STANDARD 99)
target_compile_definitions(feed-forward PRIVATE
  HIDDEN_SIZE=${HIDDEN_SIZE} INTERMEDIATE_SIZE=${INTERMEDIATE_SIZE})
target_link_libraries(feed-forward PRIVATE m)

if(SIMULATE)
  set(simulate SIMULATE)
endif()
set(in ${HIDDEN_SIZE}x${INTERMEDIATE_SIZE})
set(out ${INTERMEDIATE_SIZE}x${HIDDEN_SIZE})
kiln_add_kernels(feed-forward SOURCES layer.mlir TARGETS ${GPUS} ${simulate}
  SHAPES x=?x${HIDDEN_SIZE} norm=${HIDDEN_SIZE} gate=${in} up=${in} down=${out})
