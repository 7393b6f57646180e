//===- Formats.h - What an operand's bytes stand for ----------------------===//
//
// A main loop looks at no element type and no block of scales. It asks here for
// what the tensor cores multiply, and for how to add their partial sums.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_FORMATS_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_FORMATS_H

#include "Stages.h"

namespace kiln::lowering {

/// What the tensor cores take for some of an operand's lines, or for its whole
/// buffer, which other operands may share.
mlir::Value getMatrix(const Gemm &gemm, const Operand &operand,
                      const Slot &slot, int64_t firstLine = 0,
                      int64_t lines = 0);

/// The type in which the tensor cores take it.
mlir::Type getMultipliedType(const Operand &operand);

/// In f32, what the partial sums over one span of K are multiplied by. Either
/// may be null.
struct Multipliers {
  Tile byRow, byColumn;

  /// sum + partial · byColumn · byRow, with the last step as one FMA.
  Tile addScaled(Tile sum, Tile partial) const;
};

// From a stage, for the sums of a strip, which have `layout`.

Tile readRowScales(const Gemm &gemm, const Slot &slot,
                   const Stage::Strip &strip, const Layout &layout,
                   int64_t firstRow);
/// Makes the rows' multipliers of them.
Tile applyBlockScale(const Gemm &gemm, const Slot &slot,
                     const Stage::Strip &strip, Tile rowScales);
Tile readColumnMultipliers(const Gemm &gemm, const Slot &slot,
                           const Stage::Strip &strip, const Layout &layout);

// From global memory, in the scales' own type.

/// The scales of the `span`th span of K in `layout`, which starts at scale
/// `first` along the operand's lines and has `count` that exist.
Tile loadScales(const Gemm &gemm, const Operand &operand, const Layout &layout,
                Index first, Index count, Index span);
/// Those that the sums of `layout` need, over `window`. Null if they do not
/// change along K.
Tile loadScales(const Gemm &gemm, const Operand &operand, const Layout &layout,
                const Window &window, Index span);
/// Either may be null.
Multipliers combineScales(Tile ofLhs, const Operand &rhs, Tile ofRhs);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_FORMATS_H
