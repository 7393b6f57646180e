kiln_tablegen(KilnKernelDialectGen kiln/Dialect/Kernel/IR/KernelOps.td
  KernelDialect.h.inc -gen-dialect-decls
  KernelDialect.cpp.inc -gen-dialect-defs
  KernelAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=kernel"
  KernelAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=kernel"
  KernelOps.h.inc -gen-op-decls
  KernelOps.cpp.inc -gen-op-defs)

kiln_tablegen(KilnKernelInterfacesGen kiln/Dialect/Kernel/IR/KernelInterfaces.td
  KernelInterfaces.h.inc -gen-op-interface-decls
  KernelInterfaces.cpp.inc -gen-op-interface-defs)

kiln_library(KilnKernelDialect
  DecodingMatmul.cpp
  ElementwiseModels.cpp
  ExpertOps.cpp
  Footprints.cpp
  FusionOps.cpp
  FusionStep.cpp
  KernelAttrs.cpp
  KernelDialect.cpp
  KernelOps.cpp
  LayerOps.cpp
  MapOps.cpp
  OpSyntax.cpp
  OptionSyntax.cpp
  SizeTies.cpp
  Sizes.cpp
  HEADERS core
  DEPENDS KilnKernelDialectGen KilnKernelInterfacesGen
  LINK KilnMLIR)

# docs/ops.md is committed, and a test compares it with this copy.
kiln_tablegen(KilnKernelOpDocGen kiln/Dialect/Kernel/IR/KernelOps.td KernelOps.md -gen-op-doc)
set(all_ops ${PROJECT_BINARY_DIR}/include/kiln/Dialect/Kernel/IR/KernelOps.md)
set(manual ${PROJECT_BINARY_DIR}/docs/ops.md)
add_custom_command(OUTPUT ${manual}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${all_ops} -DOUTPUT=${manual}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/OpReference.cmake
  DEPENDS KilnKernelOpDocGen ${all_ops} OpReference.cmake)
add_custom_target(KilnOpReference ALL DEPENDS ${manual})
add_custom_target(kiln-update-op-reference
  COMMAND ${CMAKE_COMMAND} -E copy ${manual} ${PROJECT_SOURCE_DIR}/docs/ops.md
  DEPENDS KilnOpReference)
