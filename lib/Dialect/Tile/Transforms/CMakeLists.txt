kiln_tablegen(KilnTileTransformsGen kiln/Dialect/Tile/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Tile")

kiln_library(KilnTileTransforms
  Allocate.cpp
  HEADERS lowering
  DEPENDS KilnTileTransformsGen
  LINK KilnTileDialect)
