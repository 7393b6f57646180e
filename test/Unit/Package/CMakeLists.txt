# Kiln as a new user meets it: installed, packaged or fetched, and through its docs.
# Each script runs in an empty folder of its own, and ends with 77 if a tool is missing.
option(KILN_SLOW_TESTS "Also test FetchContent with a whole second build of Kiln" OFF)

set(environment
  "KILN_SOURCE=${PROJECT_SOURCE_DIR}" "KILN_BUILD=${PROJECT_BINARY_DIR}"
  "KILN_PREFIX=${CMAKE_CURRENT_BINARY_DIR}/Install/moved prefix"
  "KILN_STATIC_LLVM=$<BOOL:${KILN_STATIC_LLVM}>" "MLIR_DIR=${MLIR_DIR}"
  "CMAKE=${CMAKE_COMMAND}" "CPACK=${CMAKE_CPACK_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
  "CC=${CMAKE_C_COMPILER}" "CXX=${CMAKE_CXX_COMPILER}")

function(package_test name script)
  add_test(NAME Package${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script}
    ${CMAKE_CURRENT_BINARY_DIR}/${name} ${ARGN})
  set_tests_properties(Package${name} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
  if(name STREQUAL Install)
    set_tests_properties(Package${name} PROPERTIES FIXTURES_SETUP InstalledKiln)
  else()
    set_tests_properties(Package${name} PROPERTIES FIXTURES_REQUIRED InstalledKiln)
  endif()
endfunction()

package_test(Install install.sh)
package_test(FindPackage find_package.sh)
package_test(FetchContent fetch_content.sh prebuilt)
if(KILN_SLOW_TESTS)
  package_test(FetchContentAndBuild fetch_content.sh build)
endif()
package_test(Archives archives.sh)
if(KILN_STATIC_LLVM)
  package_test(Wheel wheel.sh)
endif()
package_test(Rust rust.sh)
package_test(Tutorial page.sh docs/tutorial.md)
package_test(EmbeddingPage page.sh docs/embedding.md)
package_test(ModelsPage page.sh examples/models/README.md)
