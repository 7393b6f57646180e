//===- Sizes.cpp - How the sizes of a program depend on each other --------===//

#include "kiln/Dialect/Kernel/IR/Sizes.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln::kernel {

static ArrayRef<int64_t> shapeOf(Value value) {
  auto type = value ? dyn_cast<RankedTensorType>(value.getType()) : nullptr;
  return type ? type.getShape() : ArrayRef<int64_t>();
}

static Dimension columnsOf(Value value) {
  return {value, std::ssize(shapeOf(value)) - 1};
}

//===----------------------------------------------------------------------===//
// Ties
//===----------------------------------------------------------------------===//

namespace {
/// Ties that involve an absent operand or a scalar are skipped.
class TieCollector {
public:
  SmallVector<SizeTie> ties;

  void collect(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<RmsNormOp, LayerNormOp, RmsNormBackwardOp, LayerNormBackwardOp,
              GatedMlpOp, QuantizeOp, QuantizeStaticOp, DequantizeOp, MatmulOp,
              ScaledMatmulOp, TransposeOp, BroadcastOp, SumRowsOp>(
            [&](auto op) { visit(op); })
        .Default([&](Operation *op) { visitOther(op); });
  }

private:
  void tie(Dimension from, Dimension to, int64_t divisor = 1) {
    if (!shapeOf(from.first).empty() && !shapeOf(to.first).empty() &&
        divisor != Block::kAll)
      ties.push_back({from, to, divisor});
  }

  void tieColumns(Value from, Value to, int64_t divisor = 1) {
    tie(columnsOf(from), columnsOf(to), divisor);
  }

  void tieRows(Value from, Value to, int64_t divisor = 1) {
    for (int64_t index = 0; index < columnsOf(from).second; ++index)
      tie({from, index}, {to, index}, divisor);
  }

  void tieShapes(Value from, Value to) {
    if (shapeOf(from).size() != shapeOf(to).size())
      return;
    tieRows(from, to);
    tieColumns(from, to);
  }

  void tieScales(ScaledOperand operand) {
    tieRows(operand.value, operand.scale, operand.block.rows);
    tieColumns(operand.value, operand.scale, operand.block.columns);
  }

  void tieProduct(Value lhs, Value rhs, Value output) {
    tie(columnsOf(lhs), {rhs, 0});
    tieRows(lhs, output);
    tieColumns(rhs, output);
  }

  void tieNorm(Value input, ArrayRef<Value> alike, ArrayRef<Value> weights,
               ArrayRef<Value> statistics, std::optional<int64_t> group) {
    for (Value value : alike)
      tieShapes(input, value);
    for (Value weight : weights)
      if (weight && shapeOf(weight).back() != group)
        tieColumns(input, weight);
    for (Value statistic : statistics) {
      tieRows(input, statistic);
      if (group)
        tieColumns(input, statistic, *group);
    }
  }

  void visit(RmsNormOp op) {
    tieNorm(op.getInput(), {op.getOutput()}, {op.getWeight(), op.getBias()},
            {op.getRstd()}, op.getGroup());
  }
  void visit(LayerNormOp op) {
    tieNorm(op.getInput(), {op.getOutput()}, {op.getWeight(), op.getBias()},
            {op.getMean(), op.getRstd()}, std::nullopt);
  }
  void visit(RmsNormBackwardOp op) {
    tieNorm(op.getInput(), {op.getOutputGrad(), op.getInputGrad()},
            {op.getWeight(), op.getWeightGrad()}, {op.getRstd()},
            op.getGroup());
  }
  void visit(LayerNormBackwardOp op) {
    tieNorm(op.getInput(), {op.getOutputGrad(), op.getInputGrad()},
            {op.getWeight(), op.getWeightGrad()}, {op.getMean(), op.getRstd()},
            std::nullopt);
  }
  void visit(GatedMlpOp op) {
    tie(columnsOf(op.getInput()), {op.getGateWeight(), 0});
    tieShapes(op.getGateWeight(), op.getUpWeight());
    tie(columnsOf(op.getGateWeight()), {op.getDownWeight(), 0});
    for (ScaledOperand weight : {op.getGate(), op.getUp(), op.getDown()})
      tieScales(weight);
    tieRows(op.getInput(), op.getOutput());
    Value down = op.getDownWeight();
    tieColumns(down ? down : op.getGateWeight(), op.getOutput());
  }
  void visit(QuantizeOp op) {
    tieShapes(op.getInput(), op.getOutput());
    tieScales({op.getInput(), op.getScales(), op.getBlock()});
  }
  void visit(QuantizeStaticOp op) { tieShapes(op.getInput(), op.getOutput()); }
  void visit(DequantizeOp op) {
    tieShapes(op.getInput(), op.getOutput());
    tieScales({op.getInput(), op.getScales(), op.getBlock()});
  }
  void visit(MatmulOp op) {
    tieProduct(op.getLhs(), op.getRhs(), op.getOutput());
  }
  void visit(ScaledMatmulOp op) {
    tieProduct(op.getLhs(), op.getRhs(), op.getOutput());
    tieScales(op.getScaledLhs());
    tieScales(op.getScaledRhs());
  }
  void visit(TransposeOp op) {
    tie({op.getInput(), 0}, {op.getOutput(), 1});
    tie({op.getInput(), 1}, {op.getOutput(), 0});
  }
  void visit(BroadcastOp op) {
    if (!op.hasOneRow())
      tieRows(op.getInput(), op.getOutput());
    if (!op.hasOneColumn())
      tieColumns(op.getInput(), op.getOutput());
  }
  void visit(SumRowsOp op) {
    if (!op.getGroup())
      tieColumns(op.getInput(), op.getOutput());
  }

  void visitOther(Operation *op) {
    if (op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()) {
      mlir::Block &body = op->getRegion(0).front();
      for (auto [outer, inner] :
           llvm::zip(op->getOperands(), body.getArguments()))
        tieShapes(outer, inner);
      if (body.mightHaveTerminator())
        for (auto [inner, outer] :
             llvm::zip(body.getTerminator()->getOperands(), op->getResults()))
          tieShapes(inner, outer);
      return;
    }
    // The rest work element by element.
    for (Value operand : op->getOperands())
      for (Value result : op->getResults())
        tieShapes(operand, result);
  }
};
} // namespace

SmallVector<SizeTie> getSizeTies(Operation *op) {
  TieCollector collector;
  collector.collect(op);
  return std::move(collector.ties);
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
  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](mlir::Block *block) {
    llvm::append_range(values, block->getArguments());
    for (Operation &op : *block) {
      llvm::append_range(values, op.getResults());
      ops.push_back(&op);
    }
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
  for (Operation *op : ops)
    for (auto [from, to, divisor] : getSizeTies(op))
      if (ShapedType::isDynamic(shapeOf(from.first)[from.second])) {
        int64_t shift = llvm::Log2_64(divisor);
        graph[from.first].push_back({to.first, shift, op});
        graph[to.first].push_back({from.first, -shift, op});
      }
  return graph;
}

FailureOr<Sizes> Sizes::infer(func::FuncOp function) {
  constexpr int64_t kLargestShift = 30;
  FailureOr<SizeGraph> graph = buildGraph(function);
  if (failed(graph))
    return failure();

  Sizes sizes;
  for (Value root : llvm::make_first_range(*graph)) {
    if (sizes.getDivisor(root))
      continue;
    // The arguments come first, so any other root is tied to none of them.
    auto argument = dyn_cast<BlockArgument>(root);
    if (!argument || argument.getOwner()->getParentOp() != function)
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
