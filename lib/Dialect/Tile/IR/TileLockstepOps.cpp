//===- TileLockstepOps.cpp - What the ops around mma.sync require ---------===//

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Layout/WarpAccumulator.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static bool isFP8(Type type) { return hasElements(type, &ElementInfo::isFP8); }

static LogicalResult verifyOperand(Operation *op, Value buffer) {
  auto type = cast<SharedType>(buffer.getType());
  bool isValid = (isa<BFloat16Type, Float16Type>(type.getElementType()) ||
                  isFP8(type.getElementType())) &&
                 type.getRowBytes() == 128;
  if (type.getArrangement() == Arrangement::MnMajor)
    isValid &= type.getColumns() == 64 && type.getRows() % 64 == 0;
  if (!isValid || type.getArrangement() == Arrangement::Plain)
    return op->emitOpError("requires swizzled buffers with 128 bytes of K, and "
                           "whole boxes of 16-bit floats if mnmajor");
  if (op->getParentOfType<RolesOp>())
    return op->emitOpError("requires all the threads of a kernel");
  return success();
}

LogicalResult PickStageOp::verify() {
  if (!getStages().getDefiningOp<StagesOp>())
    return emitOpError("requires the result of a tile.stages");
  return success();
}

LogicalResult FillOp::verify() {
  if (failed(verifyOperand(*this, getBuffer())))
    return failure();
  int64_t threads = getNumThreads(*this);
  bool hasBoxes =
      getBuffer().getType().getArrangement() == Arrangement::MnMajor;
  if (threads % 64 != 0 || (hasBoxes && 512 % threads != 0))
    return emitOpError("requires a multiple of 64 threads, which divides 512 "
                       "if the buffer is mnmajor");
  return success();
}

LogicalResult FreeStagesOp::verify() {
  if (!(*this)->getParentOfType<KernelOp>().getOps<RingOp>().empty())
    return emitOpError("requires a kernel without rings");
  if ((*this)->getParentOfType<RolesOp>())
    return emitOpError("requires all the threads of a kernel");
  return success();
}

LogicalResult ReadQuarterOp::verify() {
  if (failed(verifyOperand(*this, getBuffer())))
    return failure();
  const Layout &layout = getLayout(getType());
  int64_t rows = 8 * layout.getNumRegisters(0);
  if (getSide() > 1 || getQuarter() >= kQuarters ||
      !getType().getElementType().isInteger(32) ||
      layout.getShape() != Pair{getBuffer().getType().getRows(), 8} ||
      layout.getNumRegisters(1) != 2 || !layout.split(0, rows) ||
      rows % kWarpMmaShape[getSide()] != 0)
    return emitOpError("requires a side of 0 or 1, a quarter from 0 to 3, and "
                       "8 words of each row in the layout of mma.sync");
  return success();
}

LogicalResult WarpMmaOp::verify() {
  Type lhs = getLhsElement(), rhs = getRhsElement();
  if (!(isFP8(lhs) && isFP8(rhs)) &&
      !(lhs == rhs && isa<BFloat16Type, Float16Type>(lhs)))
    return emitOpError("requires elements that are both FP8, both bf16 or both "
                       "f16");
  const Layout &layout = getLayout(getType());
  Pair shape = layout.getShape(), part = getWarpShape(layout);
  Pair warps = {shape[0] / part[0], shape[1] / part[1]};
  if (!getType().getElementType().isF32() || part[0] % kWarpMmaShape[0] != 0 ||
      part[1] % kWarpMmaShape[1] != 0 ||
      warps[0] * warps[1] * kWarpSize != getNumThreads(*this) ||
      layout != getWarpAccumulator(shape, warps))
    return emitOpError("requires f32 sums in the layout of mma.sync");
  for (auto [dim, operand] : llvm::enumerate(ValueRange{getLhs(), getRhs()}))
    if (operand.getType() != getTileType(getWarpOperand(layout, dim),
                                         IntegerType::get(getContext(), 32)))
      return emitOpError("requires words in the layouts that its sums need");
  return success();
}
