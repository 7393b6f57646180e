//===- Passes.td - Passes on the tile dialect -----------------------------===//

#ifndef KILN_DIALECT_TILE_TRANSFORMS_PASSES_TD
#define KILN_DIALECT_TILE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def TileAllocate : Pass<"tile-allocate"> {
  let summary = "Internal: place shared memory and derive the barriers";
  let description = [{
    Gives every ring, and every reduction that leaves its warp, its place in
    shared memory. Derives each transaction barrier's arrivals and bytes from
    the ops that use it, sets the barriers up when the kernel starts, and keeps
    a block alive while others may still signal it.
  }];
}

#endif // KILN_DIALECT_TILE_TRANSFORMS_PASSES_TD
