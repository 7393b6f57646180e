set(doubling ${PROJECT_SOURCE_DIR}/test/Runtime/Inputs/doubling.mlir)
add_custom_command(OUTPUT doubling.json
  COMMAND kernel-compile ${doubling} --target=sm_90a --simulate --emit=shared -o .
  DEPENDS kernel-compile ${doubling})

kiln_unit_test(RuntimeTests BundleTest.cpp FilesTest.cpp RoutingTest.cpp TensorTest.cpp doubling.json
  ${PROJECT_SOURCE_DIR}/test/gpu/RepeatedRows.cpp
  LINK KilnRuntime KilnSimulatorLoader)
target_include_directories(RuntimeTests PRIVATE ${PROJECT_SOURCE_DIR}/test/gpu)
target_compile_definitions(RuntimeTests PRIVATE
  DOUBLING_MANIFEST="${CMAKE_CURRENT_BINARY_DIR}/doubling.json")

# The parsers are compiled again, because coverage needs them instrumented.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=fuzzer,address,undefined)
check_cxx_source_compiles(
  "extern \"C\" int LLVMFuzzerTestOneInput(const char *, unsigned long) { return 0; }"
  KILN_CAN_FUZZ_RUNTIME)
if(KILN_CAN_FUZZ_RUNTIME)
  set(parsers Arranging.cpp Json.cpp Manifest.cpp Packing.cpp Routing.cpp Safetensors.cpp Support.cpp Tensor.cpp)
  list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/lib/Runtime/)
  kiln_library(KilnRuntimeForFuzzing ${parsers} LINK KilnStandalone)
  set_target_properties(KilnRuntimeForFuzzing PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(KilnRuntimeForFuzzing PUBLIC
    ${CMAKE_REQUIRED_FLAGS} -fno-sanitize-recover=all)
  target_link_options(KilnRuntimeForFuzzing PUBLIC ${CMAKE_REQUIRED_FLAGS})
  foreach(format Manifest Safetensors)
    kiln_executable(Fuzz${format} Fuzz${format}.cpp LINK KilnRuntimeForFuzzing)
    set_target_properties(Fuzz${format} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    add_test(NAME Fuzz${format} COMMAND Fuzz${format} -seed=1 -runs=10000 -verbosity=0
      -dict=${CMAKE_CURRENT_SOURCE_DIR}/Inputs/json.dict
      -seed_inputs=${CMAKE_CURRENT_SOURCE_DIR}/Inputs/${format}.seed)
  endforeach()
endif()
