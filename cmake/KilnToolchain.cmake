# Finds LLVM and MLIR 22.
find_program(KILN_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
if(KILN_LLVM_CONFIG)
  execute_process(COMMAND ${KILN_LLVM_CONFIG} --libdir
    OUTPUT_VARIABLE llvm_libdir OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(MLIR 22.1 REQUIRED CONFIG HINTS ${llvm_libdir}/cmake/mlir)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
