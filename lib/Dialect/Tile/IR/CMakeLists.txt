kiln_dialect_tablegen(Tile)

kiln_library(KilnTileDialect
  TileDecodingOps.cpp
  TileDialect.cpp
  TileIndexOps.cpp
  TileLockstepOps.cpp
  TileOps.cpp
  TileRankOps.cpp
  TileSlotOps.cpp
  HEADERS core
  DEPENDS KilnTileDialectGen
  LINK KilnLayout KilnMLIR)
