//===- Tile.h - The internal dialect of one block's program ---------------===//

#ifndef KILN_DIALECT_TILE_IR_TILE_H
#define KILN_DIALECT_TILE_IR_TILE_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Layout.h"
#include "kiln/Layout/SharedBuffer.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kiln::tile {

bool isTile(mlir::Type type);
mlir::RankedTensorType getTileType(const Layout &layout, mlir::Type element);
const Layout &getLayout(mlir::Type tile);
inline const Layout &getLayout(mlir::Value tile) {
  return getLayout(tile.getType());
}

/// How many elements of `large` there are to one of `small`.
Pair getBlock(mlir::Type large, mlir::Type small);

/// The number of threads that run `op` together: those of its role.
int64_t getNumThreads(mlir::Operation *op);

/// The GPU of the kernel that holds `op`.
const Gpu &getGpu(mlir::Operation *op);

} // namespace kiln::tile

#include "kiln/Dialect/Tile/IR/TileDialect.h.inc"
#include "kiln/Dialect/Tile/IR/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Tile/IR/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "kiln/Dialect/Tile/IR/TileTypes.h.inc"

#define GET_OP_CLASSES
#include "kiln/Dialect/Tile/IR/TileOps.h.inc"

#endif // KILN_DIALECT_TILE_IR_TILE_H
