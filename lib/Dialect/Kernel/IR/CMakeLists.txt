kiln_tablegen(KilnKernelDialectGen kiln/Dialect/Kernel/IR/KernelDialect.td
  KernelDialect.h.inc -gen-dialect-decls
  KernelDialect.cpp.inc -gen-dialect-defs)

kiln_library(KilnKernelDialect
  KernelDialect.cpp
  HEADERS core
  DEPENDS KilnKernelDialectGen
  LINK KilnMLIR)
