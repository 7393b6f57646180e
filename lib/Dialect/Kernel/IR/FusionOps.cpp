//===- FusionOps.cpp - Launch boundaries ----------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

using namespace mlir;
using namespace kiln::kernel;

LogicalResult FusionOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("needs a block argument of each operand's type");
  if (!llvm::equal(getBody()->getTerminator()->getOperandTypes(),
                   getResultTypes()))
    return emitOpError("must yield a value of each result's type");
  if (getLayouts().size() != getNumResults())
    return emitOpError("needs one layout for each result");
  if (getSchedules() && getSchedules()->empty())
    return emitOpError("needs at least one schedule in `schedules`");
  return success();
}

LogicalResult CopyOp::verify() {
  RankedTensorType from = getInput().getType();
  bool packs = from.getElementType().isSignlessInteger(8) &&
               getType().getElementType().isUnsignedInteger(4) &&
               from.getShape() == getType().getShape();
  if (from != getType() && !packs)
    return emitOpError("must keep the type");
  return success();
}

/// Whether `whole` is like `part`, but for a fixed number of columns.
static bool differInColumns(RankedTensorType part, RankedTensorType whole) {
  return part.getRank() > 0 && whole.getRank() > 0 &&
         part.getElementType() == whole.getElementType() &&
         part.getShape().drop_back() == whole.getShape().drop_back() &&
         part.getShape().back() > 0 && whole.getShape().back() > 0;
}

LogicalResult SliceOp::verify() {
  RankedTensorType whole = getInput().getType();
  if (!differInColumns(getType(), whole) || getType() == whole ||
      getFirst() < 0 ||
      getFirst() > whole.getShape().back() - getType().getShape().back())
    return emitOpError("must give a fixed run of some of the input's columns");
  Operation *producer = getInput().getDefiningOp();
  if (auto transpose = dyn_cast_if_present<TransposeOp>(producer))
    producer = transpose.getInput().getDefiningOp() ? producer : nullptr;
  if (producer && (isa<ViewOpInterface>(producer) ||
                   producer->hasTrait<OpTrait::ConstantLike>() ||
                   whole.getElementType().isInteger(1)))
    return emitOpError("needs an input that lies in memory");
  return success();
}

LogicalResult JoinOp::verify() {
  if (getInputs().empty())
    return emitOpError("needs an input");
  uint64_t total = 0;
  for (Type type : getInputs().getTypes()) {
    auto part = cast<RankedTensorType>(type);
    if (!differInColumns(part, getType()))
      return emitOpError("must give the fixed columns of all its inputs");
    total = llvm::SaturatingAdd<uint64_t>(total, part.getShape().back());
  }
  if (total != static_cast<uint64_t>(getType().getShape().back()))
    return emitOpError("must give the fixed columns of all its inputs");
  return success();
}

/// One warp reads all partial maxima, four to a lane.
static LogicalResult verifyMaxima(Operation *op, RankedTensorType type) {
  if (type.getRank() != 2 || !type.hasStaticShape() ||
      type.getDimSize(0) != 1 || type.getDimSize(1) % 128 != 0 ||
      type.getDimSize(1) == 0)
    return op->emitOpError("needs maxima of shape [1, P], P a multiple of 128");
  return success();
}

LogicalResult PartialAmaxOp::verify() { return verifyMaxima(*this, getType()); }

LogicalResult QuantizeByOp::verify() {
  if (getOutput().getType().getShape() != getInput().getType().getShape())
    return emitOpError("must keep the shape");
  return verifyMaxima(*this, getPartials().getType());
}

LogicalResult PartialSumsOp::verify() {
  if (!getX() != !getRstd() || (getMean() && !getX()))
    return emitOpError("takes x and rstd together, and a mean only with them");
  RankedTensorType input = getInput().getType();
  if (getType().getRank() != 2 || !getType().hasStaticShape() ||
      input.getRank() < 2 || input.getShape().back() <= 0 ||
      getType().getNumElements() % input.getShape().back() != 0)
    return emitOpError("needs a result that holds whole rows of the input");
  return success();
}
