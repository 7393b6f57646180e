//===- Chains.cpp - Long chains of ops that take no launch ----------------===//
//
// Transposes, broadcasts and ops on scalars belong to no launch: each op that
// needs one traces it to its source, and each kernel repeats it. On a long
// chain that would take quadratic time and a deep recursion.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Frontend/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

/// Shorter chains stay as they are, since the hashes in tuning files hold them.
static constexpr int64_t kLongestChain = 32;

static bool onlyMoves(Operation *op) {
  return isa_and_present<kiln::kernel::TransposeOp, kiln::kernel::BroadcastOp>(
      op);
}

static bool makesScalar(Operation *op) {
  return op->getNumResults() > 0 && op->getResult(0).getType().isIntOrFloat();
}

static bool hasLongChain(Block &block, function_ref<bool(Operation *)> isLink) {
  DenseMap<Operation *, int64_t> lengths;
  for (Operation &op : block) {
    if (!isLink(&op))
      continue;
    int64_t before = 0;
    for (Value operand : op.getOperands())
      before = std::max(before, lengths.lookup(operand.getDefiningOp()));
    if (before == kLongestChain)
      return true;
    lengths[&op] = before + 1;
  }
  return false;
}

/// No move makes a tensor smaller. So moves that come back to a type, with an
/// even number of transposes, have changed nothing.
static void removeRoundTrips(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    bool isTransposed = false;
    for (Operation *move = &op; onlyMoves(move);) {
      Value input = move->getOperand(0);
      isTransposed ^= isa<kiln::kernel::TransposeOp>(move);
      if (!isTransposed && input.getType() == op.getResult(0).getType()) {
        op.getResult(0).replaceAllUsesWith(input);
        op.erase();
        break;
      }
      move = input.getDefiningOp();
    }
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (onlyMoves(&op) && op.use_empty())
      op.erase();
}

/// On 1x1 tensors the same ops are computed once, as any others are.
static void liftScalars(Block &block) {
  for (Operation &op : block) {
    if (!makesScalar(&op))
      continue;
    auto type = RankedTensorType::get({1, 1}, op.getResult(0).getType());
    for (Value result : op.getResults())
      result.setType(type);
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      constant.setValueAttr(
          DenseElementsAttr::get(type, Attribute(constant.getValue())));
  }
}

void kiln::shortenChains(func::FuncOp function) {
  function.walk([](Block *block) {
    if (hasLongChain(*block, onlyMoves))
      removeRoundTrips(*block);
    if (hasLongChain(*block, makesScalar))
      liftScalars(*block);
  });
}
