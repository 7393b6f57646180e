//===- Footprint.cpp - The part that each op plays in a fusion ------------===//

#include "kiln/Dialect/Kernel/Analysis/Footprint.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static_assert(kernel::Block::kAll == kAll);

LogicalResult kernel::checkFootprint(Operation *op) {
  if (isa<FootprintOpInterface, ViewOpInterface>(op))
    return success();
  return op->emitOpError("states no footprint, so no kernel can compute it");
}

Footprint kernel::getFootprint(Operation *op) {
  return cast<FootprintOpInterface>(op).getFootprint();
}

bool kernel::isFree(Operation *op) {
  if (isa<ViewOpInterface, arith::ConstantOp>(op))
    return true;
  return op->getNumResults() > 0 &&
         (!isa<TensorType>(op->getResult(0).getType()) ||
          getElementTypeOrSelf(op->getResult(0)).isInteger(1));
}

bool kernel::isProduct(Operation *op) { return isa<ProductOpInterface>(op); }

MatrixSource kernel::skipTransposes(Value value) {
  MatrixSource source = {value};
  while (auto transpose = source.value.getDefiningOp<TransposeOp>())
    source = {transpose.getInput(), !source.transposed};
  auto slice = source.value.getDefiningOp<SliceOp>();
  if (!slice)
    return source;
  source = {slice.getInput(), source.transposed, slice.placeInput({}).columns};
  if (auto transpose = source.value.getDefiningOp<TransposeOp>()) {
    source = {transpose.getInput(), !source.transposed, source.columns};
    source.columns.areRows = true;
  }
  return source;
}
