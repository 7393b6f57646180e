//===- TileLockstepOps.cpp - What the ops around mma.sync require ---------===//

#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Layout/WarpAccumulator.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static LogicalResult verifyOperand(Operation *op, Value buffer) {
  auto type = cast<SharedType>(buffer.getType());
  bool isValid =
      isa<BFloat16Type, Float16Type, Float8E4M3FNType, Float8E5M2Type>(
          type.getElementType()) &&
      type.getRowBytes() == 128 && type.getRows() > 0;
  if (type.getArrangement() == Arrangement::MnMajor)
    isValid &= type.getColumns() == 64 && type.getRows() % 64 == 0;
  if (!isValid || type.getArrangement() == Arrangement::Plain)
    return op->emitOpError("requires swizzled buffers with 128 bytes of K, and "
                           "whole boxes of 16-bit floats if mnmajor");
  if (!op->getParentOfType<KernelOp>() || op->getParentOfType<RolesOp>())
    return op->emitOpError("requires all the threads of a kernel");
  return success();
}

LogicalResult FillOp::verify() {
  if (failed(verifyOperand(*this, getBuffer())))
    return failure();
  if (!llvm::is_contained({64, 128, 256, 512}, getNumThreads(*this)))
    return emitOpError("requires 64, 128, 256 or 512 threads");
  return success();
}

LogicalResult FreeStagesOp::verify() {
  if (!(*this)->getBlock()->getOps<RingOp>().empty())
    return emitOpError("requires a kernel without rings");
  return success();
}

LogicalResult WarpMmaOp::verify() {
  if (getSums().empty() || getQuarter() >= kQuarters ||
      !llvm::equal(getSums().getTypes(), getResultTypes()) ||
      !llvm::all_equal(getResultTypes()))
    return emitOpError("requires sums and results of one type, and a quarter "
                       "from 0 to 3");
  if (failed(verifyOperand(*this, getLhs())))
    return failure();

  SharedType lhs = getLhs().getType();
  const Layout &layout = getLayout(getResult(0));
  Pair shape = layout.getShape(), part = getWarpShape(layout);
  for (Value buffer : getRhs()) {
    if (failed(verifyOperand(*this, buffer)))
      return failure();
    auto rhs = cast<SharedType>(buffer.getType());
    bool bothFp8 = lhs.getColumns() == 128 && rhs.getColumns() == 128;
    if (shape != Pair{lhs.getRows(), rhs.getRows()} ||
        (!bothFp8 && lhs.getElementType() != rhs.getElementType()))
      return emitOpError("requires operands of the sums' shape, that are both "
                         "FP8 or of one type");
  }
  Pair warps = {shape[0] / part[0], shape[1] / part[1]};
  if (!getElementTypeOrSelf(getResult(0)).isF32() ||
      part[0] % kWarpMmaShape[0] != 0 || part[1] % kWarpMmaShape[1] != 0 ||
      warps[0] * warps[1] * kWarpSize != getNumThreads(*this) ||
      layout != getWarpAccumulator(shape, warps))
    return emitOpError("requires f32 sums in the layout of mma.sync");
  return success();
}
