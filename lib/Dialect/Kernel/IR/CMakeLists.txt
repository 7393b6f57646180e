kiln_tablegen(KilnKernelDialectGen kiln/Dialect/Kernel/IR/KernelOps.td
  KernelDialect.h.inc -gen-dialect-decls
  KernelDialect.cpp.inc -gen-dialect-defs
  KernelAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=kernel"
  KernelAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=kernel"
  KernelOps.h.inc -gen-op-decls
  KernelOps.cpp.inc -gen-op-defs)

kiln_library(KilnKernelDialect
  FusionOps.cpp
  KernelAttrs.cpp
  KernelDialect.cpp
  KernelOps.cpp
  OpSyntax.cpp
  OptionSyntax.cpp
  Schedules.cpp
  Sizes.cpp
  HEADERS core
  DEPENDS KilnKernelDialectGen
  LINK KilnMLIR)
