include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=fuzzer)
check_cxx_source_compiles([[extern "C" int LLVMFuzzerTestOneInput(const char *, unsigned long) { return 0; }]]
  KILN_HAVE_LIBFUZZER)
if(NOT KILN_HAVE_LIBFUZZER)
  return()
endif()

# The parsers are compiled again with coverage, and take the place of their libraries' copies.
set(parsers Dialect/Kernel/IR/OpSyntax.cpp Dialect/Kernel/IR/OptionSyntax.cpp
  Frontend/Reshape.cpp Frontend/Source.cpp Frontend/VerifyProgram.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/lib/)
kiln_executable(ProgramFuzzer ProgramFuzzer.cpp ${parsers} HEADERS kernel LINK KilnFrontend)
target_compile_options(ProgramFuzzer PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
target_link_options(ProgramFuzzer PRIVATE -fsanitize=fuzzer)
set_target_properties(ProgramFuzzer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)

# One seed for each example of the op reference: short texts keep mutations near the syntax.
file(READ ${PROJECT_SOURCE_DIR}/docs/ops.md manual)
string(REGEX MATCHALL "```mlir\n[^`]*" examples "${manual}")
foreach(example IN LISTS examples)
  string(MD5 name "${example}")
  string(REPLACE "```mlir\n" "" example "${example}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/seeds/${name} "${example}")
  if(example MATCHES "%x:")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/seeds/${name}-shape "// --shape x=2x?x64\n${example}")
  endif()
endforeach()
add_test(NAME ProgramFuzzer COMMAND ProgramFuzzer -seed=1 -runs=2000 seeds)
