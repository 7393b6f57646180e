# The functions that declare Kiln's own libraries, tools and unit tests.

add_library(KilnOptions INTERFACE)
target_include_directories(KilnOptions INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(KilnOptions SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# Contraction is off because the reference and the simulator state every rounding.
target_compile_options(KilnOptions INTERFACE
  -Wall -Wextra -Wno-unused-parameter -ffp-contract=off
  $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions>
  $<$<BOOL:${KILN_WARNINGS_AS_ERRORS}>:-Werror>)

if(KILN_SANITIZE)
  set(KILN_SANITIZER_FLAGS -fsanitize=address,undefined -fno-sanitize-recover=all)
  # For code that is called through dlsym, by types that match its own only in the ABI.
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    set(KILN_FOREIGN_FLAGS -fno-sanitize=function)
  endif()
  add_library(KilnSanitizerDefaults OBJECT ${CMAKE_CURRENT_LIST_DIR}/SanitizerDefaults.c)
  target_compile_options(KilnOptions INTERFACE ${KILN_SANITIZER_FLAGS} -fno-omit-frame-pointer)
  target_compile_definitions(KilnOptions INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(KilnOptions INTERFACE ${KILN_SANITIZER_FLAGS})
  target_link_libraries(KilnOptions INTERFACE
    KilnSanitizerDefaults $<TARGET_OBJECTS:KilnSanitizerDefaults>)
endif()

# MLIR's headers take 10 to 20 s to parse, and those of Kiln's dialects longer than most of its files. Warnings in the
# latter show only where the dialects themselves are built, with `core`.
if(KILN_PRECOMPILE_HEADERS)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  set(headers_core
    <llvm/ADT/TypeSwitch.h> <llvm/Support/FormatVariadic.h>
    <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h>
    <mlir/IR/IRMapping.h> <mlir/IR/OpImplementation.h> <mlir/IR/PatternMatch.h>
    <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>
    <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
    <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h>)
  set(headers_kernel ${headers_core} <kiln/Dialect/Kernel/IR/KernelOps.h>)
  set(headers_lowering ${headers_kernel}
    <mlir/Dialect/GPU/IR/GPUDialect.h> <mlir/Dialect/LLVMIR/LLVMDialect.h>
    <mlir/Dialect/LLVMIR/NVVMDialect.h>
    <kiln/Dialect/Launch/IR/LaunchDialect.h> <kiln/Dialect/Tile/IR/Tile.h>)
  foreach(kind core kernel lowering)
    add_library(KilnHeaders_${kind} STATIC ${PROJECT_BINARY_DIR}/empty.cpp)
    target_link_libraries(KilnHeaders_${kind} PRIVATE KilnOptions)
    target_precompile_headers(KilnHeaders_${kind} PRIVATE ${headers_${kind}})
  endforeach()
  add_dependencies(KilnHeaders_kernel KilnKernelDialectGen KilnKernelInterfacesGen)
  add_dependencies(KilnHeaders_lowering
    KilnKernelDialectGen KilnKernelInterfacesGen KilnLaunchDialectGen KilnTileDialectGen)
endif()

# kiln_tablegen(TARGET FILE.td [NAME.inc "FLAGS"]...)
# FILE is relative to include/; the outputs land in the same folder of the build tree.
function(kiln_tablegen target file)
  get_filename_component(folder ${PROJECT_BINARY_DIR}/include/${file} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  while(ARGN)
    list(POP_FRONT ARGN name flags)
    separate_arguments(flags)
    add_custom_command(OUTPUT ${folder}/${name}
      COMMAND mlir-tblgen ${flags} ${includes} -I${PROJECT_SOURCE_DIR}/include
        ${PROJECT_SOURCE_DIR}/include/${file} --write-if-changed
        -o ${folder}/${name} -d ${folder}/${name}.d
      DEPENDS ${PROJECT_SOURCE_DIR}/include/${file}
      DEPFILE ${folder}/${name}.d)
    list(APPEND outputs ${folder}/${name})
  endwhile()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()

# Generates Kiln<name>DialectGen for a dialect that has enums, attributes, types
# and ops.
function(kiln_dialect_tablegen name)
  kiln_tablegen(Kiln${name}DialectGen kiln/Dialect/${name}/IR/${name}Ops.td
    ${name}Dialect.h.inc -gen-dialect-decls
    ${name}Dialect.cpp.inc -gen-dialect-defs
    ${name}Enums.h.inc -gen-enum-decls
    ${name}Enums.cpp.inc -gen-enum-defs
    ${name}Attrs.h.inc -gen-attrdef-decls
    ${name}Attrs.cpp.inc -gen-attrdef-defs
    ${name}Types.h.inc -gen-typedef-decls
    ${name}Types.cpp.inc -gen-typedef-defs
    ${name}Ops.h.inc -gen-op-decls
    ${name}Ops.cpp.inc -gen-op-defs)
endfunction()

function(_kiln_configure target)
  cmake_parse_arguments(arg "" "HEADERS" "LINK;DEPENDS" ${ARGN})
  target_sources(${target} PRIVATE ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PUBLIC KilnOptions ${arg_LINK})
  if(arg_DEPENDS)
    add_dependencies(${target} ${arg_DEPENDS})
  endif()
  if(arg_HEADERS AND KILN_PRECOMPILE_HEADERS)
    # A precompiled header serves only code built as it was: -fPIC, not -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
    target_precompile_headers(${target} REUSE_FROM KilnHeaders_${arg_HEADERS})
  endif()
endfunction()

# kiln_library(NAME SOURCES... [HEADERS core|kernel|lowering] [LINK LIBRARIES...] [DEPENDS TARGETS...])
function(kiln_library name)
  add_library(${name} STATIC)
  _kiln_configure(${name} ${ARGN})
endfunction()

# Takes the same arguments.
function(kiln_executable name)
  add_executable(${name})
  _kiln_configure(${name} ${ARGN})
endfunction()
