//===- Formats.cpp - What an operand's bytes stand for --------------------===//

#include "Formats.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// The tensor cores take every format's codes as they lie.
Value lowering::getMatrix(const Gemm &gemm, const Operand &operand,
                          const Slot &slot, int64_t firstLine, int64_t lines) {
  Stage::Place place = gemm.plan.stage.operands[operand.number];
  return slot.get(place.buffer, lines ? place.firstRow + firstLine : 0, lines);
}

Type lowering::getMultipliedType(const Operand &operand) {
  return getElementTypeOrSelf(operand.codes.buffer);
}

Tile Multipliers::addScaled(Tile sum, Tile partial) const {
  if (byRow && byColumn)
    partial = partial * byColumn;
  Tile last = byRow ? byRow : byColumn;
  return last ? partial.fma(last, sum) : partial + sum;
}

static Tile read(lowering::Builder &b, const Layout &layout, Value buffer) {
  return {b, tile::ReadOp::create(b, tile::getTileType(layout, b.getF32Type()),
                                  buffer)};
}

Tile lowering::readRowScales(const Gemm &gemm, const Slot &slot,
                             const Stage::Strip &strip, const Layout &layout,
                             int64_t firstRow) {
  if (!strip.byRow)
    return {};
  auto [rows, columns] = layout.getShape();
  return read(gemm.b, *layout.reduce({1, columns}),
              slot.get(*strip.byRow, firstRow, rows));
}

Tile lowering::applyBlockScale(const Gemm &gemm, const Slot &slot,
                               const Stage::Strip &strip, Tile rowScales) {
  if (!rowScales || !strip.byBlock)
    return rowScales;
  return rowScales * read(gemm.b, {}, slot.get(*strip.byBlock));
}

Tile lowering::readColumnMultipliers(const Gemm &gemm, const Slot &slot,
                                     const Stage::Strip &strip,
                                     const Layout &layout) {
  if (!strip.byColumn)
    return {};
  return read(gemm.b, *layout.reduce({layout.getShape()[0], 1}),
              slot.get(*strip.byColumn));
}

Tile lowering::loadScales(const Gemm &gemm, const Operand &operand,
                          const Layout &layout, Index first, Index count,
                          Index span) {
  KernelBuilder &kernel = gemm.kernel;
  Index block = span;
  if (int64_t spans = gemm.plan.stage.spans; spans > 1) {
    // The last block of K may have spans beyond K, whose codes are zeros.
    int64_t along = operand.facts.format.scales->block[1];
    Index last = kernel.getExtent(gemm.products.k).ceilDiv(along).to(32) - 1;
    block =
        (span / (along * spans / gemm.products.getBlockElements())).min(last);
  }
  int side = operand.side;
  std::array origin = {block.to(64), block.to(64)};
  std::array size = {count.like(1), count.like(1)};
  origin[side] = first.to(64);
  size[side] = count;
  return {gemm.b, tile::LoadOp::create(
                      gemm.b,
                      tile::getTileType(
                          layout, getElementTypeOrSelf(operand.scales.buffer)),
                      kernel.getPointer(operand.scales),
                      kernel.getLeadingDimension(operand.scales.buffer),
                      origin[0], origin[1], size[0], size[1],
                      operand.facts.format.scales->isKMajor ? 1 - side : side,
                      /*vector=*/1, /*streaming=*/false, IntegerAttr())};
}

Tile lowering::loadScales(const Gemm &gemm, const Operand &operand,
                          const Layout &layout, const Window &window,
                          Index span) {
  const Format &format = operand.facts.format;
  if (!format.hasScalesAlongK())
    return {};
  int side = operand.side;
  int64_t lines = format.scales->block[0];
  Pair shared = layout.getShape();
  Index first = window.origin[side], count = span.like(1);
  if (lines != kAll && lines < shared[side]) {
    shared[side] = lines;
    count = window.size[side].ceilDiv(lines);
  }
  return loadScales(gemm, operand, *layout.reduce(shared),
                    lines == kAll ? first.like(0) : first / lines, count, span);
}

Multipliers lowering::combineScales(Tile ofLhs, const Operand &rhs,
                                    Tile ofRhs) {
  Multipliers multipliers = {ofLhs ? ofLhs.widen() : Tile(),
                             ofRhs ? ofRhs.widen() : Tile()};
  // A block's scale joins the rows', so that a sum takes one FMA.
  if (ofLhs && rhs.facts.format.getScaling() == Scaling::ByBlock)
    return {multipliers.byRow * multipliers.byColumn, {}};
  return multipliers;
}
