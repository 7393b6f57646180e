kiln_tablegen(KilnLaunchDialectGen kiln/Dialect/Launch/IR/LaunchOps.td
  LaunchDialect.h.inc -gen-dialect-decls
  LaunchDialect.cpp.inc -gen-dialect-defs
  LaunchEnums.h.inc -gen-enum-decls
  LaunchEnums.cpp.inc -gen-enum-defs
  LaunchAttrs.h.inc -gen-attrdef-decls
  LaunchAttrs.cpp.inc -gen-attrdef-defs
  LaunchTypes.h.inc -gen-typedef-decls
  LaunchTypes.cpp.inc -gen-typedef-defs
  LaunchOps.h.inc -gen-op-decls
  LaunchOps.cpp.inc -gen-op-defs)

kiln_library(KilnLaunchDialect
  LaunchDialect.cpp
  HEADERS core
  DEPENDS KilnLaunchDialectGen
  LINK KilnMLIR)
