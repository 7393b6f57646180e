//===- Quantizers.h - From a block's range to its scale and codes ---------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_QUANTIZERS_H
#define KILN_CONVERSION_KERNELTOTILE_QUANTIZERS_H

#include "Tile.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"

namespace kiln::lowering {

/// What a quantizer knows besides its input, in f32.
struct Reach {
  /// Of each block: the largest magnitude or, with `below`, the largest value.
  Tile above;
  /// For zero points: how far each block reaches below 0.
  Tile below = {};
  /// May be null.
  Tile global = {};
};

/// The codes, the scales and any zero points, whose types are `results`. Each
/// is in that type already, or is what `Tile::narrow` takes to it.
llvm::SmallVector<Tile> quantize(Builder &b, Tile x, const Reach &reach,
                                 const kernel::Recipe &recipe,
                                 mlir::TypeRange results);

/// An x/s that saturates to the same code as IEEE's. `bounded` promises that
/// none exceeds 2^17.
Tile divideForCode(Builder &b, Tile x, Tile s, bool bounded);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_QUANTIZERS_H
