kiln_tablegen(KilnLaunchDialectGen kiln/Dialect/Launch/IR/LaunchDialect.td
  LaunchDialect.h.inc -gen-dialect-decls
  LaunchDialect.cpp.inc -gen-dialect-defs)

kiln_library(KilnLaunchDialect
  LaunchDialect.cpp
  HEADERS core
  DEPENDS KilnLaunchDialectGen
  LINK KilnMLIR)
