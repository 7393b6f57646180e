kiln_executable(kernel-opt main.cpp HEADERS kernel LINK KilnFrontend KilnPipelines)
add_custom_command(TARGET kernel-opt POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink kernel-opt kernels-opt
  WORKING_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
