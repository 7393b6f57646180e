kiln_executable(kiln-gpu-suite Runner.cpp RepeatedRows.cpp LINK KilnRuntime KilnStandalone)
kiln_executable(kiln-soak Soak.cpp LINK KilnRuntime KilnStandalone)
set_source_files_properties(RepeatedRows.cpp PROPERTIES COMPILE_OPTIONS -O2)

add_test(NAME gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pack
  --build ${PROJECT_BINARY_DIR} --run ${CMAKE_CURRENT_BINARY_DIR}/suite)
set_tests_properties(gpu PROPERTIES SKIP_RETURN_CODE 77)
