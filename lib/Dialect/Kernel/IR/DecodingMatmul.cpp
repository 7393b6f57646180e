//===- DecodingMatmul.cpp - The product that decodes its weight -----------===//

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

LogicalResult DecodingMatmulOp::verify() {
  RankedTensorType lhs = getLhs().getType(), codes = getCodes().getType();
  const ElementInfo *code = findElementInfo(codes);
  if (!code || !code->isCode() || codes.getRank() != 2 ||
      !codes.hasStaticShape() || codes.getNumElements() == 0 ||
      codes.getDimSize(0) % kDepthMultiple != 0)
    return emitOpError("needs a fixed matrix of codes, whose K is a multiple "
                       "of ")
           << kDepthMultiple;
  if (lhs.getRank() < 2 || lhs.getShape().back() != codes.getDimSize(0) ||
      getType().getRank() != lhs.getRank() ||
      getType().getShape().drop_back() != lhs.getShape().drop_back() ||
      getType().getShape().back() != codes.getDimSize(1))
    return emitOpError("must multiply [M, K] by [K, N] into [M, N]");
  kernel::Block block = getBlock();
  if (!decodes(block))
    return emitOpError("needs blocks of whole steps along K");

  SmallVector<int64_t> shape = getScaleShape(codes.getShape(), block);
  auto isTable = [&](Value table, bool ofIntegers) {
    const ElementInfo *info = findElementInfo(table.getType());
    return info && info->isInteger() == ofIntegers &&
           (ofIntegers ? info->isCode() : info->bits >= 8) &&
           cast<ShapedType>(table.getType()).getShape() == ArrayRef(shape);
  };
  if (!isTable(getScales(), false) ||
      (getZero() && (!code->isInteger() || !isTable(getZero(), true))) ||
      (getGlobal() &&
       getGlobal().getType().getShape() != ArrayRef<int64_t>{1, 1}))
    return emitOpError("needs the operands of a kernel.dequantize");
  return success();
}

bool DecodingMatmulOp::decodes(kernel::Block block) {
  return (block.rows == Block::kAll || block.rows % kDepthMultiple == 0) &&
         (block.columns == Block::kAll || llvm::isPowerOf2_64(block.columns));
}

void DecodingMatmulOp::tieSizes(SizeTies &ties) {
  ties.tieRows(getLhs(), getOutput());
}

Footprint DecodingMatmulOp::getFootprint() {
  Footprint footprint = {.points = getOutput(), .results = {Placement()}};
  footprint.operands.resize(getNumOperands());
  return footprint;
}

ProductSide DecodingMatmulOp::getSide(int side) {
  return {side == 0 ? &getLhsMutable() : &getCodesMutable()};
}

bool DecodingMatmulOp::promotesSums() { return false; }
