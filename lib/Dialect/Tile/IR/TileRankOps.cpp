//===- TileRankOps.cpp - The verifiers of the ops that rank ---------------===//

#include "kiln/Dialect/Tile/IR/Tile.h"
#include "kiln/Hardware/Gpu.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static LogicalResult verifySlots(Operation *op, Value source, Value indices,
                                 Value values) {
  const Layout &layout = getLayout(source), &slots = getLayout(indices);
  Factors shared = layout.getFactors(1);
  llvm::erase_if(shared, [](Factor f) { return f.owner == Owner::Register; });
  if (shared != Factors{{Owner::Thread, kWarpSize}})
    return op->emitOpError("needs each row across the lanes of one warp");
  int64_t count = slots.getShape()[1];
  if (!llvm::isPowerOf2_64(count) || count > kWarpSize ||
      slots != Layout(layout.getFactors(0), {{Owner::Thread, count}}) ||
      slots != getLayout(values))
    return op->emitOpError("needs each row's slots on the first lanes of its "
                           "warp, a power of two of them");
  if (!cast<ShapedType>(indices.getType()).getElementType().isInteger(32))
    return op->emitOpError("needs indices of i32");
  return success();
}

LogicalResult TopKOp::verify() {
  Type element = getSource().getType().getElementType();
  if (!element.isF32() && !element.isF16() && !element.isBF16())
    return emitOpError("ranks f32, f16 or bf16");
  uint64_t columns = getColumns(), groups = getGroups(), count = getCount();
  if (columns > uint64_t(getSource().getType().getDimSize(1)) || groups < 1 ||
      columns % groups || getKeep() > groups ||
      (groups > 1 && columns / groups < 2))
    return emitOpError("needs its columns within the tile, in equal groups of "
                       "two or more");
  if (count < 1 || count > columns / groups * getKeep() ||
      count > uint64_t(getIndices().getType().getDimSize(1)))
    return emitOpError("needs a count that both the kept columns and the slots "
                       "can hold");
  return verifySlots(*this, getSource(), getIndices(), getValues());
}

LogicalResult TakeOp::verify() {
  return verifySlots(*this, getSource(), getIndices(), getResult());
}
