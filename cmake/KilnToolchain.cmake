# Finds LLVM and MLIR 22.
find_program(KILN_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
if(KILN_LLVM_CONFIG)
  execute_process(COMMAND ${KILN_LLVM_CONFIG} --libdir
    OUTPUT_VARIABLE llvm_libdir OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(MLIR 22.1 CONFIG HINTS ${llvm_libdir}/cmake/mlir)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "Building Kiln needs LLVM and MLIR 22.1 with their development files, and "
    "CMake finds none. On Debian or Ubuntu, run\n"
    "  apt install clang-22 lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools zlib1g-dev\n"
    "Elsewhere, set MLIR_DIR to the folder that has MLIRConfig.cmake. docs/building.md has more.")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})

# KilnMLIR is what our libraries link to get MLIR and LLVM.
option(KILN_STATIC_LLVM "Link LLVM and MLIR statically, for tools that run where neither is installed" OFF)
add_library(KilnMLIR INTERFACE)
if(NOT KILN_STATIC_LLVM)
  target_link_libraries(KilnMLIR INTERFACE MLIR LLVM)
  return()
endif()

llvm_map_components_to_libnames(llvm_archives
  BitWriter FrontendOpenMP IRReader Linker NVPTXCodeGen NVPTXDesc NVPTXInfo OrcJIT Passes
  SupportLSP nativecodegen ${LLVM_NATIVE_ARCH}AsmParser)
add_library(KilnLLVM INTERFACE)
target_link_libraries(KilnLLVM INTERFACE ${llvm_archives})

# Distributions build MLIR's archives against the shared libraries; point them at LLVM's archives.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
    if(needs)
      list(TRANSFORM needs REPLACE "^(\\$<LINK_ONLY:)?(LLVM|MLIR)>?$" KilnLLVM)
      set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
    endif()
    target_link_libraries(KilnMLIR INTERFACE ${library})
  endif()
endforeach()

# LLVMSupport also names z3, which we never call, and zstd's development package,
# where its run-time library is enough.
find_package(ZLIB REQUIRED)
find_library(KILN_ZSTD NAMES libzstd.a zstd libzstd.so.1 HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
set_target_properties(LLVMSupport PROPERTIES
  INTERFACE_LINK_LIBRARIES "rt;${CMAKE_DL_LIBS};m;pthread;ZLIB::ZLIB;${KILN_ZSTD};LLVMDemangle")

# kernel-run and the simulator's driver each hold an LLVM, and neither may see the other's.
target_link_options(KilnMLIR INTERFACE
  LINKER:--gc-sections LINKER:--exclude-libs,ALL -static-libstdc++ -static-libgcc)
