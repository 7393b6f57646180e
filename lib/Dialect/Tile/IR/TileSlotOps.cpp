//===- TileSlotOps.cpp - What the ops on slots require --------------------===//

#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Hardware/Gpu.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static bool isPlainColumn(SharedType type) {
  return type.getArrangement() == Arrangement::Plain && type.getColumns() == 1;
}

static LogicalResult verifyTable(Operation *op, SharedType type,
                                 int64_t leastRows = 1) {
  if (isPlainColumn(type) && type.getElementType().isInteger(32) &&
      type.getRows() % kWarpSize == 0 && type.getRows() >= leastRows)
    return success();
  return op->emitOpError("requires a plain column of i32 whose rows are a "
                         "multiple of 32, and cover the experts");
}

LogicalResult CountSlotsOp::verify() {
  return verifyTable(*this, getCounts().getType(), getExperts());
}

LogicalResult SumCountsOp::verify() {
  return verifyTable(*this, getRows().getType());
}

LogicalResult FindExpertOp::verify() {
  return verifyTable(*this, getRows().getType());
}

static LogicalResult verifySlots(Operation *op, SharedType type) {
  if (isPlainColumn(type) && type.getElementType().isInteger(32))
    return success();
  return op->emitOpError("requires a plain column of i32");
}

LogicalResult SelectSlotsOp::verify() {
  return verifySlots(*this, getBuffer().getType());
}

LogicalResult MatchSlotsOp::verify() {
  return verifySlots(*this, getBuffer().getType());
}

LogicalResult GatherOp::verify() {
  SharedType type = getBuffer().getType();
  const Layout &layout = getLayout(getRowNumbers());
  if (layout.getShape() != Pair{type.getRows(), 1})
    return emitOpError("requires a number for each row of the buffer");
  if (isPlainColumn(type) && type.getElementType().isF32())
    return success();
  // Steps of 8 rows keep the swizzle.
  Factor lowest = layout.getFactors(0).empty() ? Factor{Owner::Register, 1}
                                               : layout.getFactors(0).back();
  if (type.getArrangement() == Arrangement::KMajor &&
      type.getRowBytes() == 128 && lowest.owner == Owner::Thread &&
      lowest.stride == 8 && lowest.size % 8 == 0 &&
      product(layout.getFactors(0), Owner::Thread) == lowest.size)
    return success();
  return emitOpError("requires a plain column of f32, or kmajor rows of 128 "
                     "bytes that each go to eight threads");
}
