//===- TileIndexOps.cpp - What the ops on elements' places require --------===//

#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Exchange.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

LogicalResult IndicesOp::verify() {
  if (getType().getElementType() != getFirst().getType() ||
      !llvm::is_contained(getType().getShape(), 1))
    return emitOpError("requires one row or one column, of `first`'s type");
  return success();
}

template <typename Op>
static LogicalResult verifyOffsets(Op op) {
  const Layout &layout = getLayout(op.getTile());
  std::array<Value, 2> offsets = {op.getRows(), op.getColumns()};
  Pair runs;
  for (int dim : {0, 1}) {
    Pair block = getBlock(op.getTile().getType(), offsets[dim].getType());
    runs[dim] = block[dim];
    if (!getElementTypeOrSelf(offsets[dim]).isInteger(64) || runs[dim] < 1 ||
        layout.getRun(dim) % runs[dim] != 0 ||
        block[1 - dim] != layout.getShape()[1 - dim] ||
        layout.reduce(block) != getLayout(offsets[dim]))
      return op.emitOpError("requires a column and a row of i64, with an "
                            "offset for each element or run of registers");
  }
  int64_t count = runs[0] * runs[1];
  if (std::min(runs[0], runs[1]) > 1 || !llvm::isPowerOf2_64(count) ||
      count * op.getTile().getType().getElementTypeBitWidth() >
          8 * kMaxAccessBytes)
    return op.emitOpError("requires runs along one dimension, of a power of "
                          "two elements and at most 16 bytes");
  return success();
}

LogicalResult LoadAtOp::verify() { return verifyOffsets(*this); }
LogicalResult StoreAtOp::verify() { return verifyOffsets(*this); }

LogicalResult ExchangeOp::verify() {
  if (getDim() > 1 || getDistance() < 1 || getDistance() > getPeriod() / 2 ||
      getType().getDimSize(getDim()) % getPeriod() != 0)
    return emitOpError("requires a period that divides a side, and holds two "
                       "runs of `distance`");
  auto digits = getLayout(getType()).split(static_cast<int>(getDim()),
                                           static_cast<int64_t>(getPeriod()));
  if (!digits || product(digits->second, Owner::Block) > 1)
    return emitOpError("requires a period of whole digits, in one block");
  return success();
}

LogicalResult PickOp::verify() {
  const Layout &from = getLayout(getSource()), &to = getLayout(getType());
  Pair block = getBlock(getSource().getType(), getType());
  if (getElementTypeOrSelf(getSource()) != getType().getElementType() ||
      std::min(block[0], block[1]) != 1 || from.reduce(block) != to ||
      !liesInWarp(from, block) ||
      getIndex() >= static_cast<uint64_t>(block[0] * block[1]))
    return emitOpError("requires one element of each run within a warp");
  return success();
}

LogicalResult SectionsOp::verify() {
  if (getSections().size() != getConditions().size() + 1)
    return emitOpError("requires a condition for each section but the last");
  return success();
}
