# What the wheel holds beside Python's files. pip runs this through the top pyproject.toml.
cmake_minimum_required(VERSION 3.22)

set(KILN_WHEEL_FROM "" CACHE PATH "A finished static build whose tools to take, in place of a new one")

# As in scripts/build: the compiler and linker that CI tests, at a level that builds fast.
find_program(clang clang-22)
find_program(clangxx clang++-22)
find_program(lld ld.lld-22)
if(clang AND clangxx AND lld AND NOT DEFINED ENV{CC} AND NOT DEFINED ENV{CXX})
  set(CMAKE_C_COMPILER ${clang} CACHE FILEPATH "")
  set(CMAKE_CXX_COMPILER ${clangxx} CACHE FILEPATH "")
  add_link_options(-fuse-ld=lld)
endif()
set(CMAKE_C_FLAGS_RELEASE -O1 CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE -O1 CACHE STRING "")
project(KilnWheel LANGUAGES C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
if(KILN_WHEEL_FROM)
  set(build ${KILN_WHEEL_FROM})
  load_cache(${build} READ_WITH_PREFIX built_ KILN_STATIC_LLVM)
  if(NOT built_KILN_STATIC_LLVM)
    message(FATAL_ERROR "${build} links LLVM's shared libraries, which a wheel cannot hold; "
      "run scripts/build -DKILN_STATIC_LLVM=ON")
  endif()
else()
  set(build ${PROJECT_BINARY_DIR}/kiln)
  set(KILN_STATIC_LLVM ON)
  add_subdirectory(${root} ${build})
endif()

# Installs a stripped copy of FILE, which TARGET builds.
function(install_built target file destination)
  cmake_path(GET file FILENAME name)
  add_custom_target(strip-${name} ALL
    COMMAND ${CMAKE_STRIP} -o ${PROJECT_BINARY_DIR}/${name} ${build}/${file} VERBATIM)
  if(TARGET ${target})
    add_dependencies(strip-${name} ${target})
  endif()
  install(PROGRAMS ${PROJECT_BINARY_DIR}/${name} DESTINATION ${destination})
endfunction()

foreach(tool kernel-compile kernel-import kernel-run)
  install_built(${tool} bin/${tool} ${SKBUILD_SCRIPTS_DIR})
endforeach()
# `pip install --target` drops what a wheel has under lib.
install_built(KilnStandInDriver lib/kiln/sim/libcuda.so.1 ${SKBUILD_DATA_DIR}/libexec/kiln/sim)

add_library(launcher MODULE ${root}/python/kiln_torch/launcher.cpp)
set_target_properties(launcher PROPERTIES PREFIX _ CXX_STANDARD 17)
target_compile_options(launcher PRIVATE -O2)
target_link_libraries(launcher PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS launcher LIBRARY DESTINATION kiln_torch)
