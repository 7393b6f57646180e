# What `cmake --install` and CPack deliver. Include it after all targets exist.

if(TARGET KilnStandInDriver)
  set_target_properties(KilnStandInDriver PROPERTIES EXPORT_NAME StandInDriver)
  add_library(Kiln::StandInDriver ALIAS KilnStandInDriver)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  # A project that fetches Kiln builds only what it uses, and installs none of it.
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
  return()
endif()

# The folders are fixed, because the tools find the simulator's driver relative to
# themselves, and it must stay out of the loader's way.
foreach(tool kernel-bench kernel-compile kernel-import kernel-lsp-server kernel-opt kernel-run
    kernel-tune kernel-tune-measure)
  if(TARGET ${tool})
    set_target_properties(${tool} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${tool} EXPORT Kiln RUNTIME DESTINATION bin)
  endif()
endforeach()
install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kernels-opt DESTINATION bin)
if(TARGET KilnStandInDriver)
  set_target_properties(KilnStandInDriver PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS KilnStandInDriver EXPORT Kiln LIBRARY DESTINATION lib/kiln/sim)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/cmake/KilnConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(EXPORT Kiln NAMESPACE Kiln:: FILE KilnExports.cmake DESTINATION lib/cmake/Kiln)
install(FILES cmake/KilnAddKernels.cmake cmake/KilnConfig.cmake
  ${PROJECT_BINARY_DIR}/cmake/KilnConfigVersion.cmake DESTINATION lib/cmake/Kiln)
install(DIRECTORY examples python python-free DESTINATION share/kiln
  REGEX "/(build|target|__pycache__|[^/]*[.]egg-info|Cargo[.]lock)$" EXCLUDE)
install(DIRECTORY docs DESTINATION share/doc/kiln)
install(FILES LICENSE README.md DESTINATION share/doc/kiln OPTIONAL)
install(CODE "
  cmake_policy(VERSION 3.22)
  include([[${CMAKE_CURRENT_LIST_DIR}/RelinkPages.cmake]])
  kiln_relink_pages([[${PROJECT_SOURCE_DIR}]] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/share\")")

# xz would take minutes on a static build.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME kiln)
set(CPACK_PACKAGE_VENDOR "The Kiln project")
set(CPACK_PACKAGE_CONTACT "The Kiln project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Ahead-of-time compiler for fused GPU kernels")
set(CPACK_PACKAGE_DESCRIPTION "Kiln compiles norms, gated MLPs and FP8 quantization to cubins with a
plain C launch stub. Compiling for a GPU needs NVIDIA's ptxas, which is
not included.")
set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | c-compiler")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
