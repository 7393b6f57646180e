//===- DecodingMatmul.cpp - The product that decodes its weight -----------===//

#include "OpChecks.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// What a product of FP8 takes over from its `scaled_matmul`.
static LogicalResult verifyScaled(DecodingMatmulOp op) {
  if (!op.getLhsScale() || !op.getRhsScale() || !op.getLhsBlock() ||
      !op.getRhsBlock() || op.getRhsBlock()->rows != kernel::Block::kAll ||
      op.getCodes().getType().getElementTypeBitWidth() != 4)
    return op.emitOpError("multiplies FP8 only by codes of 4 bits, with scales "
                          "for both sides, of which the right ones span K");
  return verifyScaledOperands(
      op, {op.getLhs(), op.getLhsScale(), *op.getLhsBlock()},
      {op.getCodes(), op.getRhsScale(), *op.getRhsBlock()}, op.getFastAccum());
}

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

  if (isFP8(lhs))
    return verifyScaled(*this);
  if (!isa<BFloat16Type, Float16Type>(lhs.getElementType()) || getLhsScale() ||
      getRhsScale() || getLhsBlock() || getRhsBlock() || getFastAccum())
    return emitOpError("needs a left operand of FP8 with scales, or of bf16 or "
                       "f16 with none");
  return success();
}

Type DecodingMatmulOp::getWeightType() {
  Type element = getLhs().getType().getElementType();
  return isFP8(element) ? Float8E4M3FNType::get(getContext()) : element;
}

bool DecodingMatmulOp::decodes(kernel::Block block) {
  return (block.rows == Block::kAll || block.rows % kDepthMultiple == 0) &&
         (block.columns == Block::kAll || llvm::isPowerOf2_64(block.columns));
}

ProductSide DecodingMatmulOp::getSide(int side) {
  if (!getLhsScale())
    return {side == 0 ? &getLhsMutable() : &getCodesMutable()};
  if (side == 0)
    return {&getLhsMutable(), getLhsScaleMutable().begin(), *getLhsBlock()};
  return {&getCodesMutable(), getRhsScaleMutable().begin(),
          getRhsBlock()->transposed()};
}

bool DecodingMatmulOp::promotesSums() {
  return getLhsScale() && !getFastAccum();
}
