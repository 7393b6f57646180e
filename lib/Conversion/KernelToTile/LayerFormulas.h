//===- LayerFormulas.h - The ops that move elements between columns -------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_LAYERFORMULAS_H
#define KILN_CONVERSION_KERNELTOTILE_LAYERFORMULAS_H

#include "Body.h"

namespace kiln::lowering {

/// Loads what `op` looks up in memory. Empty if it has no lookups.
llvm::SmallVector<Tile> lookUp(Body &body, mlir::Operation *op);
/// What those loads take of a thread's registers, roughly.
int64_t countLookupRegisters(const Body &body, mlir::Operation *op);

/// In f32, or already in the result's type.
Tile applyRope(Body &body, kernel::RopeOp rope);
/// A part that is scattered stays the whole input until it is stored.
llvm::SmallVector<Tile> applySplit(Body &body, kernel::SplitOp split);

/// Stores a result whose op places its runs, `width` columns at a time.
void scatterResult(Body &body, const kernel::Port &port, Tile tile,
                   int64_t width);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_LAYERFORMULAS_H
