//===- Repeats.cpp - Broadcasts of several rows ---------------------------===//
//
// A scalar, a row or a column dissolves into its reader's addresses. A value
// for each sample or each head does not lie over the rows in blocks, so a
// `kernel.repeat` looks it up in memory.
//
//===----------------------------------------------------------------------===//

#include "Cutting.h"
#include "Fusion.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// How many pointwise ops in a row are computed again for each point, to spare
/// them a launch. An adaptive norm's 1 + scale has one.
static constexpr int64_t kMostRecomputed = 3;

static bool isPointwise(Operation *op) {
  return isa<FootprintOpInterface>(op) && !isa<QuantizeStaticOp>(op) &&
         getFootprint(op).isPointwise && op->getNumResults() == 1 &&
         llvm::all_of(op->getOperandTypes(), [](Type type) {
           return isa<TensorType>(type) &&
                  isa<BFloat16Type, Float16Type, Float32Type>(
                      getElementTypeOrSelf(type));
         });
}

/// Whether at most `depth` pointwise ops make `value` from what is at hand.
static bool isCheap(Value value, int64_t depth) {
  Operation *op = value.getDefiningOp();
  return !op || isFree(op) ||
         (depth > 0 && isPointwise(op) &&
          llvm::all_of(op->getOperands(), [&](Value operand) {
            return isCheap(operand, depth - 1);
          }));
}

static Value repeat(OpBuilder &b, BroadcastOp cause, Value value) {
  Type type = cause.getType().clone(getElementTypeOrSelf(value));
  Operation *op = value.getDefiningOp();
  Location loc = op ? locate(op, cause) : locate(cause, cause);
  while (auto inner = value.getDefiningOp<BroadcastOp>())
    op = (value = inner.getInput()).getDefiningOp();
  if (auto constant = dyn_cast_if_present<arith::ConstantOp>(op))
    if (auto splat = dyn_cast<SplatElementsAttr>(constant.getValue()))
      value =
          arith::ConstantOp::create(b, loc, splat.getSplatValue<TypedAttr>());

  auto broadcast = BroadcastOp::create(b, loc, type, value);
  broadcast->setDiscardableAttrs(cause->getDiscardableAttrDictionary());
  if (!broadcast.hasSeveralRows())
    return broadcast;
  broadcast.erase();
  if (!op || isFree(op) || !isCheap(value, kMostRecomputed))
    return RepeatOp::create(b, loc, type, value);
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value one) { return repeat(b, cause, one); });
  return b
      .create(loc, op->getName().getIdentifier(), operands, type,
              op->getAttrDictionary().getValue())
      ->getResult(0);
}

void kernel::lookUpRepeats(mlir::Block &body) {
  // From the last, so that a chain of broadcasts becomes one.
  auto broadcasts = llvm::to_vector(body.getOps<BroadcastOp>());
  for (BroadcastOp broadcast : llvm::reverse(broadcasts)) {
    if (!broadcast.hasSeveralRows())
      continue;
    OpBuilder b(broadcast);
    broadcast.replaceAllUsesWith(repeat(b, broadcast, broadcast.getInput()));
    broadcast.erase();
  }
}
