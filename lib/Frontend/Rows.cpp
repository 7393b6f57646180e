//===- Rows.cpp - Which ops mix the rows of a batch -----------------------===//

#include "kiln/Frontend/Rows.h"

#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static ArrayRef<int64_t> getShape(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? tensor.getShape() : ArrayRef<int64_t>();
}

static DenseSet<Dimension> findDynamic(func::FuncOp function) {
  DenseSet<Dimension> all;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      for (auto [index, size] : llvm::enumerate(getShape(value)))
        if (ShapedType::isDynamic(size))
          all.insert({value, index});
  };
  function.walk([&](mlir::Block *block) {
    add(block->getArguments());
    for (Operation &op : *block)
      add(op.getResults());
  });
  return all;
}

/// A single row has no other to mix with.
static DenseSet<Dimension> findTiedToRows(Value result, const SizeTies &ties) {
  ArrayRef<int64_t> shape = getShape(result);
  if (shape.size() < 2 || shape.end()[-2] == 1)
    return {};
  Dimension rows = {result, shape.size() - 2};
  llvm::EquivalenceClasses<Dimension> tied;
  tied.insert(rows);
  for (const SizeTie &tie : ties)
    tied.unionSets(tie.from, tie.to);
  return {tied.findLeader(rows), tied.member_end()};
}

FailureOr<Rows> Rows::find(func::FuncOp function) {
  FailureOr<SizeTies> ties = SizeTies::collect(function);
  if (failed(ties))
    return failure();
  Rows rows;
  rows.dimensions = findDynamic(function);
  if (rows.dimensions.empty())
    rows.dimensions =
        findTiedToRows(function.front().getTerminator()->getOperand(0), *ties);
  for (const SizeTie &tie : *ties)
    if (tie.divisor > 1 && rows.dimensions.contains(tie.from))
      rows.blocked.insert(tie.cause);
  return rows;
}

int64_t Rows::count(Value value) const {
  return llvm::count_if(
      llvm::seq<int64_t>(std::ssize(getShape(value))),
      [&](int64_t index) { return dimensions.contains({value, index}); });
}

StringRef Rows::findMixing(Operation *op) const {
  constexpr StringLiteral
      kSharesScales = "it shares a scale among several rows; use blocks of one "
                      "row, such as block(1, 128) or block(1, all), or a given "
                      "scale",
      kSumsOverRows = "it sums over them",
      kIsDepth = "they are the K over which it sums";
  // Fusions and maps are judged by their ops, and a cache has no rows.
  auto hasRows = [&](Value value) { return count(value) > 0; };
  if (isa<FusionOp, MapOp, CacheWriteOp>(op) ||
      llvm::none_of(op->getOperands(), hasRows))
    return {};

  if (auto product = dyn_cast<ProductOpInterface>(op);
      product && areColumns(product.getSide(0).matrix->get()))
    return kIsDepth;
  if (auto mlp = dyn_cast<GatedMlpOp>(op)) {
    if (areColumns(mlp.getInput()) ||
        (mlp.getDownWeight() && areColumns(mlp.getGateWeight())))
      return kIsDepth;
    if (hasRows(mlp.getInput()) &&
        mlp.getActivationBlock().value_or(kernel::Block()).rows != 1)
      return kSharesScales;
  }
  if (auto computed = dyn_cast<FootprintOpInterface>(op)) {
    Footprint footprint = computed.getFootprint();
    for (const Footprint::Reduction &reduction : footprint.reductions)
      if (hasRows(footprint.points) &&
          reduction.block[areColumns(footprint.points)] != 1)
        return reduction.isSum ? kSumsOverRows : kSharesScales;
  }
  if (blocked.contains(op))
    return kSharesScales;
  for (Value result : op->getResults())
    if (count(result) != 1 && !result.use_empty())
      return hasRows(result) ? "it pairs each with all the others"
                             : "it combines all of them into one result";
  return {};
}

/// The ops that lead to a result, and all that are inside those, in order.
static SmallVector<Operation *> listLiveOps(func::FuncOp function) {
  Operation *end = function.front().getTerminator();
  DenseSet<Operation *> live = {end};
  for (Operation &op : llvm::reverse(function.front()))
    if (llvm::any_of(op.getUsers(),
                     [&](Operation *user) { return live.contains(user); }))
      live.insert(&op);
  SmallVector<Operation *> ops;
  for (Operation &op : function.front().without_terminator())
    if (live.contains(&op))
      op.walk([&](Operation *inner) { ops.push_back(inner); });
  return ops;
}

LogicalResult kiln::verifyBatchInvariant(func::FuncOp entry) {
  FailureOr<Rows> rows = Rows::find(entry);
  if (failed(rows))
    return failure();
  for (Operation *op : listLiveOps(entry)) {
    if (auto map = dyn_cast<MapOp>(op);
        map && !isBatchInvariant(map.getFunction()))
      return emitError(op->getLoc())
             << "@" << entry.getName() << " has " << kBatchInvariantAttrName
             << ", so @" << map.getCallee() << " needs it too";
    StringRef how = rows->findMixing(op);
    if (how.empty())
      continue;
    InFlightDiagnostic error = emitError(op->getLoc());
    error << "'" << op->getName() << "' mixes rows, which "
          << kBatchInvariantAttrName << " must keep apart: " << how;
    Diagnostic &note = error.attachNote(entry.getLoc())
                       << "@" << entry.getName() << " is batch-invariant";
    if (findDynamic(entry).empty())
      note << ", and without a '?' its rows are those of its first result";
    return error;
  }
  return success();
}
