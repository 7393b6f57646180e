# The stub's support code, in the order in which each part needs the earlier.
set(support driver.c load.c buffers.c plan.c call.c)
list(TRANSFORM support PREPEND Stub/)
list(JOIN support "," support_argument)
set(arranging ${PROJECT_SOURCE_DIR}/include/kiln/Support/Arrange.inc Stub/arrange.c)
list(JOIN arranging "," arranging_argument)
add_custom_command(OUTPUT StubText.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/StubText.cpp
    -DABI=Stub/abi.h -DSUPPORT=${support_argument} -DARRANGING=${arranging_argument} -P EmbedStub.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS EmbedStub.cmake Stub/abi.h ${support} ${arranging}
  VERBATIM)

find_program(KILN_PTXAS ptxas PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin
  DOC "The ptxas that kernel-compile uses when it finds no other")
if(KILN_PTXAS)
  set(configured_ptxas ${KILN_PTXAS})
endif()
file(CONFIGURE OUTPUT Config.h CONTENT [[
#define KILN_VERSION "@PROJECT_VERSION@"
#define KILN_CONFIGURED_PTXAS "@configured_ptxas@"
]])

# The part that has no IR in it.
kiln_library(KilnTargetSupport
  Files.cpp Names.cpp Scratch.cpp Toolkit.cpp ${CMAKE_CURRENT_BINARY_DIR}/StubText.cpp
  LINK KilnMLIR)
target_include_directories(KilnTargetSupport PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})

kiln_library(KilnTarget
  Arranging.cpp Bundle.cpp Header.cpp Kernels.cpp Manifest.cpp Progress.cpp Ptx.cpp Spills.cpp Streaming.cpp Stub.cpp
  ToolDiagnostics.cpp
  HEADERS lowering
  LINK KilnHardware KilnLaunchToEmitC KilnPipelines KilnTargetSupport)
target_include_directories(KilnTarget PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
