# kiln_add_kernels(<target> SOURCES <file.mlir or imported folder>... TARGETS <sm_90a>...
#                  [PREFIX <prefix>] [SHAPES <arg=?x3584>...] [TUNING <file>]
#                  [SIMULATE] [OPTIONS <kernel-compile flag>...])
#
# Compiles each program and adds its stub and header to <target>, which becomes a
# static library if it does not exist yet. docs/cmake.md has the details.

include_guard(GLOBAL)
cmake_policy(VERSION 3.22)

set(KILN_COMPILER "" CACHE FILEPATH
  "A kernel-compile for kiln_add_kernels to run in place of Kiln::kernel-compile")

function(kiln_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SIMULATE" "PREFIX;TUNING" "SOURCES;TARGETS;SHAPES;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES OR NOT arg_TARGETS)
    message(FATAL_ERROR "kiln_add_kernels(${target}) needs SOURCES and TARGETS, as in\n"
      "  kiln_add_kernels(${target} SOURCES norm.mlir TARGETS sm_90a)")
  endif()

  if(KILN_COMPILER)
    set(compiler "${KILN_COMPILER}")
  else()
    set(compiler Kiln::kernel-compile)
  endif()
  set(inputs "${compiler}")
  list(JOIN arg_TARGETS "," gpus)
  set(flags "--target=${gpus}" "--prefix=${arg_PREFIX}" ${arg_OPTIONS})
  foreach(shape IN LISTS arg_SHAPES)
    list(APPEND flags "--shape=${shape}")
  endforeach()
  if(arg_TUNING)
    cmake_path(ABSOLUTE_PATH arg_TUNING)
    list(APPEND flags "--tuning=${arg_TUNING}")
    list(APPEND inputs "${arg_TUNING}")
  endif()
  if(arg_SIMULATE)
    list(APPEND flags --simulate)
  endif()

  if(NOT TARGET ${target})
    add_library(${target} STATIC)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.kernels")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  # Not target_link_libraries, whose two signatures cannot be mixed on one target.
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    set_property(TARGET ${target} APPEND PROPERTY ${property} ${CMAKE_DL_LIBS} pthread)
  endforeach()
  # The stub is C that also compiles as C++, for projects that enable only that.
  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()

  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    set(program "${source}")
    set(bindings "")
    if(IS_DIRECTORY "${source}")
      set(program "${source}/model.mlir")
      set(bindings "${source}/bindings.json")
      if(NOT EXISTS "${program}")
        message(FATAL_ERROR "${source} has no model.mlir; give a folder that kernel-import wrote")
      endif()
    endif()
    cmake_path(GET program STEM LAST_ONLY stem)
    set(stem "${arg_PREFIX}${stem}")
    string(REGEX REPLACE "[^A-Za-z0-9_.+-]" "_" step "${target}-${stem}-kernels")
    if(TARGET ${step})
      message(FATAL_ERROR "${target} already has a bundle named ${stem}; give this one a PREFIX")
    endif()
    set(outputs "${folder}/${stem}.c" "${folder}/${stem}.h")
    add_custom_command(OUTPUT ${outputs} "${folder}/${stem}.json"
      COMMAND "${compiler}" "${source}" ${flags} -o "${folder}"
      DEPENDS "${program}" ${bindings} ${inputs}
      COMMENT "Compiling the kernels of ${stem} for ${gpus}"
      VERBATIM)
    # A step of its own lets <target> come from another folder.
    add_custom_target(${step} DEPENDS ${outputs})
    add_dependencies(${target} ${step})
    target_sources(${target} PRIVATE ${outputs})
    set_source_files_properties(${outputs} TARGET_DIRECTORY ${target} PROPERTIES GENERATED ON)
    set_source_files_properties("${folder}/${stem}.c" TARGET_DIRECTORY ${target}
      PROPERTIES LANGUAGE ${language} SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()
