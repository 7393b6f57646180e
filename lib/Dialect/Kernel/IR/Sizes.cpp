//===- Sizes.cpp - How the sizes of a program depend on each other --------===//

#include "kiln/Dialect/Kernel/IR/Sizes.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kiln::kernel {

static ArrayRef<int64_t> shapeOf(Value value) {
  auto type = value ? dyn_cast<RankedTensorType>(value.getType()) : nullptr;
  return type ? type.getShape() : ArrayRef<int64_t>();
}

Dimension getColumns(Value tensor) {
  return {tensor, std::ssize(shapeOf(tensor)) - 1};
}

//===----------------------------------------------------------------------===//
// Ties
//===----------------------------------------------------------------------===//

void SizeTies::tie(Dimension from, Dimension to, int64_t divisor) {
  if (!shapeOf(from.first).empty() && !shapeOf(to.first).empty() &&
      divisor != Block::kAll)
    ties.push_back({from, to, divisor, current});
}

void SizeTies::tieColumns(Value from, Value to, int64_t divisor) {
  tie(getColumns(from), getColumns(to), divisor);
}

void SizeTies::tieRows(Value from, Value to, int64_t divisor) {
  for (int64_t index = 0; index < getColumns(from).second; ++index)
    tie({from, index}, {to, index}, divisor);
}

void SizeTies::tieShapes(Value from, Value to) {
  if (shapeOf(from).size() != shapeOf(to).size())
    return;
  tieRows(from, to);
  tieColumns(from, to);
}

void SizeTies::tieRepeated(Value from, Value to) {
  int64_t added = getColumns(to).second - getColumns(from).second;
  for (auto [index, size] : llvm::enumerate(shapeOf(from)))
    if (size != 1)
      tie({from, index}, {to, index + added});
}

void SizeTies::tieAllShapes(Operation *op) {
  for (Value operand : op->getOperands())
    for (Value result : op->getResults())
      tieShapes(operand, result);
}

FailureOr<SizeTies> SizeTies::collect(func::FuncOp function) {
  SizeTies ties;
  WalkResult walk = function.getBody().walk([&](Operation *op) -> WalkResult {
    ties.current = op;
    if (auto stated = dyn_cast<SizeTiesOpInterface>(op))
      stated.tieSizes(ties);
    else if (!op->hasTrait<OpTrait::IsTerminator>())
      return emitError(op->getLoc())
             << "'" << op->getName()
             << "' does not say how its sizes are tied, so it cannot be "
                "compiled";
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();
  return ties;
}

//===----------------------------------------------------------------------===//
// Inference
//===----------------------------------------------------------------------===//

namespace {
/// Blocks are powers of two, and ceil(ceil(m/a)/b) is ceil(m/(a*b)). So a tie
/// between two `?`s fixes the difference of their divisors' logarithms.
struct Edge {
  Value neighbour;
  int64_t shift;
  Operation *cause;
};
using SizeGraph = llvm::MapVector<Value, SmallVector<Edge, 2>>;
} // namespace

static FailureOr<SizeGraph> buildGraph(func::FuncOp function) {
  SmallVector<Value> values;
  function.walk<WalkOrder::PreOrder>([&](mlir::Block *block) {
    llvm::append_range(values, block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
  });

  SizeGraph graph;
  for (Value value : values) {
    int64_t unknown = llvm::count_if(shapeOf(value), ShapedType::isDynamic);
    if (unknown > 1)
      return emitError(value.getLoc())
             << value.getType() << " has more than one '?'";
    if (unknown)
      graph.try_emplace(value);
  }
  FailureOr<SizeTies> ties = SizeTies::collect(function);
  if (failed(ties))
    return failure();
  for (auto [from, to, divisor, cause] : *ties) {
    if (ShapedType::isStatic(shapeOf(from.first)[from.second]))
      continue;
    int64_t shift = llvm::Log2_64(divisor);
    graph[from.first].push_back({to.first, shift, cause});
    graph[to.first].push_back({from.first, -shift, cause});
  }
  return graph;
}

/// Only arguments and broadcasts bring a `?` that no operand has. Absent for
/// any other value.
static std::optional<int64_t> getRecordedDivisor(func::FuncOp function,
                                                 Value value) {
  constexpr StringLiteral kName = KernelDialect::kDivisorAttrName;
  IntegerAttr divisor;
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    divisor = broadcast->getAttrOfType<IntegerAttr>(kName);
  else if (auto argument = dyn_cast<BlockArgument>(value);
           argument && argument.getOwner()->getParentOp() == function)
    divisor =
        function.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), kName);
  else
    return std::nullopt;
  return divisor ? divisor.getValue().getLimitedValue(INT64_MAX) : 1;
}

void Sizes::record(func::FuncOp function) const {
  constexpr StringLiteral kName = KernelDialect::kDivisorAttrName;
  Builder b(function);
  for (BlockArgument argument : function.getArguments())
    if (int64_t divisor = getDivisor(argument); divisor > 1)
      function.setArgAttr(argument.getArgNumber(), kName,
                          b.getI64IntegerAttr(divisor));
  for (auto broadcast : function.getOps<BroadcastOp>())
    if (int64_t divisor = getDivisor(broadcast); divisor > 1)
      broadcast->setAttr(kName, b.getI64IntegerAttr(divisor));
}

FailureOr<Sizes> Sizes::infer(func::FuncOp function) {
  constexpr int64_t kLargestShift = 30;
  FailureOr<SizeGraph> graph = buildGraph(function);
  if (failed(graph))
    return failure();

  bool isRecorded = function->hasAttr(KernelDialect::kStepAttrName);
  Sizes sizes;
  for (Value root : llvm::make_first_range(*graph)) {
    if (sizes.getDivisor(root))
      continue;
    // The arguments come first, so any other root is tied to none of them.
    auto argument = dyn_cast<BlockArgument>(root);
    if (!isRecorded &&
        (!argument || argument.getOwner()->getParentOp() != function))
      return emitError(root.getLoc())
             << "cannot derive the '?' of " << root.getType()
             << ": no op ties it to an argument; make it static, or combine "
                "it with a tensor that has the run-time size";

    llvm::MapVector<Value, int64_t> shifts;
    shifts[root] = 0;
    for (size_t next = 0; next < shifts.size(); ++next) {
      auto [value, shift] = shifts.begin()[next];
      for (const Edge &edge : (*graph)[value]) {
        int64_t wanted = shift + edge.shift;
        if (shifts.try_emplace(edge.neighbour, wanted).first->second != wanted)
          return emitError(edge.cause->getLoc())
                 << "the '?' of " << edge.neighbour.getType()
                 << " cannot be both a number of elements and a number of "
                    "blocks of them; check which tensor holds the scales, and "
                    "their block";
      }
    }

    // The largest of the sizes that are tied together is m.
    int64_t least = *llvm::min_element(llvm::make_second_range(shifts));
    if (isRecorded)
      for (auto [value, shift] : shifts)
        if (std::optional<int64_t> known = getRecordedDivisor(function, value))
          least = std::min<int64_t>(least, shift - llvm::Log2_64(*known));
    for (auto [value, shift] : shifts) {
      if (shift - least > kLargestShift)
        return emitError(value.getLoc())
               << "the '?' of " << value.getType() << " is m/2^"
               << shift - least << ", past the limit of m/2^" << kLargestShift;
      sizes.divisors[value] = int64_t(1) << (shift - least);
    }
  }
  return sizes;
}

SmallVector<int64_t> Sizes::getShape(Value value, int64_t m) const {
  SmallVector<int64_t> shape(shapeOf(value));
  for (int64_t &size : shape)
    if (ShapedType::isDynamic(size))
      size = countBlocks(m, getDivisor(value));
  return shape;
}

} // namespace kiln::kernel
