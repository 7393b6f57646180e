# Named like the real driver, so it must stay off every default search path.
add_library(KilnStandInDriver SHARED
  Contexts.cpp
  Driver.cpp
  GreenContexts.cpp
  Kernels.cpp
  Streams.cpp)
target_link_libraries(KilnStandInDriver PRIVATE KilnSimulator KilnMLIR)
get_target_property(sources KilnStandInDriver SOURCES)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${KILN_FOREIGN_FLAGS}")
set_target_properties(KilnStandInDriver PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kiln/sim
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(KilnStandInDriver PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-z,nodelete)
