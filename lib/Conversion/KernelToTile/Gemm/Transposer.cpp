//===- Transposer.cpp - From swapped sums to rows -------------------------===//

#include "Transposer.h"

#include "kiln/Schedule/Wgmma.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

Transposer::Transposer(const Gemm &gemm) : gemm(gemm), b(gemm.b) {
  SharedBuffer shape = wgmma::getTransposeBuffer(gemm.pipeline);
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(
        b.getInsertionBlock()->getParent()->getParentOfType<tile::RolesOp>());
    auto type = b.getType<tile::SharedType>(
        shape.rows, shape.columns, b.getI16Type(), tile::Arrangement::Plain);
    buffer = tile::StagesOp::create(b, type, 1, IntegerAttr());
  }
  if (shape.rows == gemm.pipeline.tile[0])
    return;
  // The rows beyond the tile's are read, but never written again.
  Pipeline whole = gemm.pipeline;
  whole.tile = {shape.rows, 64 * whole.warpgroups};
  Tile zero = Tile::constant(b, b.getI16IntegerAttr(0));
  tile::WriteOp::create(
      b, zero.broadcast(wgmma::getTransposedLayout(whole, /*parts=*/1)),
      buffer);
}

Tile Transposer::move(Tile tile, const Layout &layout) const {
  // The buffer has room for one slab of each warpgroup.
  int64_t count = tile.getLayout().getNumRegisters(1) / 2;
  Type part = tile::getTileType(*layout.part(1, count), b.getI16Type());
  Values parts;
  for (int64_t i = 0; i < count; ++i) {
    tile::JoinOp::create(b, tile::Scope::Block);
    tile::WriteOp::create(b, tile.getColumns(i, count), buffer);
    tile::JoinOp::create(b, tile::Scope::Block);
    parts.push_back(tile::ReadOp::create(b, part, buffer));
  }
  return {b, tile::ConcatenateOp::create(
                 b, tile::getTileType(layout, b.getI16Type()), parts)};
}

/// Whether scales that do not change along K are yet to be applied.
static bool awaitsScales(const kernel::Domain &domain, Operation *product) {
  auto scaled = dyn_cast<kernel::ScaledMatmulOp>(product);
  return scaled && (domain.getPlacement(scaled.getLhsScaleMutable()) ||
                    domain.getPlacement(scaled.getRhsScaleMutable()));
}

Tile Transposer::operator()(unsigned product, Tile sums,
                            const Layout &layout) const {
  const kernel::Domain &domain = gemm.kernel.plan.getDomain();
  Operation *op = domain.getProducts()[product];
  Type result = getElementTypeOrSelf(op->getResult(0)), half = b.getI16Type();
  if (result.getIntOrFloatBitWidth() == 16 && !awaitsScales(domain, op))
    return move(sums.narrow(result).bitcast(half), layout).bitcast(result);

  auto moveLow = [&](Tile words) {
    Tile low(b, arith::TruncIOp::create(
                    b, tile::getTileType(words.getLayout(), half), words));
    return Tile(
        b, arith::ExtUIOp::create(b, tile::getTileType(layout, b.getI32Type()),
                                  move(low, layout)));
  };
  Tile words = sums.bitcast(b.getI32Type()), shift = words.bits(16);
  Tile low = moveLow(words), high = moveLow(words.apply<arith::ShRUIOp>(shift));
  return high.apply<arith::ShLIOp>(shift).apply<arith::OrIOp>(low).bitcast(
      b.getF32Type());
}
