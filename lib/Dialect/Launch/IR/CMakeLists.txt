kiln_dialect_tablegen(Launch)

kiln_library(KilnLaunchDialect
  LaunchDialect.cpp
  HEADERS core
  DEPENDS KilnLaunchDialectGen
  LINK KilnMLIR)
