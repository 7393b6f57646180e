//===- Footprint.cpp - What each op needs of the points it computes -------===//

#include "kiln/Dialect/Kernel/Analysis/Footprint.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static_assert(kernel::Block::kAll == kAll);

static constexpr Placement kFull = {};
static constexpr Placement kUniform = {{kAll, kAll}};

static Placement getScales(kernel::Block block) {
  return {.block = {block.rows, block.columns}, .isScale = true};
}

/// One value for each row, or for each group of a row.
static Placement getStatistic(std::optional<int64_t> group) {
  return {{1, group.value_or(kAll)}};
}

/// One value for each column, or for each column of a group.
static Placement getWeight(Value weight, Value input) {
  int64_t length = cast<ShapedType>(weight.getType()).getShape().back();
  bool repeats = length != cast<ShapedType>(input.getType()).getShape().back();
  return {.block = {kAll, 1}, .period = repeats ? length : 0};
}

template <typename Op>
static Footprint getNorm(Op op, std::optional<int64_t> group, int sums) {
  Footprint footprint = {.points = op.getInput(),
                         .operands = {kFull},
                         .results = {kFull},
                         .work = 3.0 + 2 * sums};
  for (Value weight : op->getOperands().drop_front())
    footprint.operands.push_back(getWeight(weight, op.getInput()));
  footprint.results.resize(op->getNumResults(), getStatistic(group));
  footprint.reductions.assign(sums, {getStatistic(group).block, true});
  return footprint;
}

template <typename Op>
static Footprint getNormBackward(Op op, std::optional<int64_t> group,
                                 int sums) {
  Footprint footprint = {.points = op.getInput(),
                         .operands = {kFull, kFull},
                         .results = {kFull},
                         .work = 7.0 + 2 * sums};
  if (op.getWeight()) {
    Placement weight = getWeight(op.getWeight(), op.getInput());
    footprint.operands.push_back(weight);
    footprint.results.resize(op->getNumResults(), weight);
  }
  footprint.operands.resize(op->getNumOperands(), getStatistic(group));
  footprint.reductions.assign(sums, {getStatistic(group).block, true});
  return footprint;
}

static Footprint getPointwise(Operation *op, double work) {
  Footprint footprint = {
      .points = op->getResult(0), .isPointwise = true, .work = work};
  for (Type type : op->getOperandTypes())
    footprint.operands.push_back(isa<TensorType>(type) ? kFull : kUniform);
  footprint.results.assign(op->getNumResults(), kFull);
  return footprint;
}

Footprint kernel::getFootprint(Operation *op) {
  return TypeSwitch<Operation *, Footprint>(op)
      .Case([](RmsNormOp op) { return getNorm(op, op.getGroup(), 1); })
      .Case([](LayerNormOp op) { return getNorm(op, std::nullopt, 2); })
      .Case([](RmsNormBackwardOp op) {
        return getNormBackward(op, op.getGroup(), 1);
      })
      .Case([](LayerNormBackwardOp op) {
        return getNormBackward(op, std::nullopt, 2);
      })
      .Case([](QuantizeOp op) {
        Placement scales = getScales(op.getBlock());
        bool divides = op.getRecipe().formula == Formula::Divide;
        return Footprint{.points = op.getInput(),
                         .operands = {kFull},
                         .results = {kFull, scales},
                         .reductions = {{scales.block, false}},
                         .work = divides ? 5.5 : 3.5};
      })
      .Case([](QuantizeByOp op) {
        return Footprint{.points = op.getInput(),
                         .operands = {kFull, std::nullopt},
                         .results = {kFull, getScales({kAll, kAll})},
                         .work = 4};
      })
      .Case([](QuantizeStaticOp op) {
        Footprint footprint = getPointwise(op, 6);
        footprint.operands[1] = getScales({kAll, kAll});
        return footprint;
      })
      .Case([](DequantizeOp op) {
        return Footprint{.points = op.getInput(),
                         .operands = {kFull, getScales(op.getBlock())},
                         .results = {kFull},
                         .work = 3};
      })
      .Case([](SumRowsOp op) {
        return Footprint{.points = op.getInput(),
                         .operands = {kFull},
                         .results = {{{kAll, 1}}},
                         .reductions = {{{kAll, 1}, true}}};
      })
      .Case([](PartialAmaxOp op) {
        return Footprint{.points = op.getInput(),
                         .operands = {kFull},
                         .results = {kUniform},
                         .parts = op.getType().getNumElements()};
      })
      .Case([](PartialSumsOp op) {
        Footprint footprint = {.points = op.getInput(),
                               .operands = {kFull, kFull},
                               .results = {{{kAll, 1}}},
                               .parts =
                                   op.getType().getNumElements() /
                                   op.getInput().getType().getShape().back(),
                               .work = 2};
        footprint.operands.resize(op->getNumOperands(),
                                  getStatistic(op.getGroup()));
        return footprint;
      })
      .Case<MatmulOp, ScaledMatmulOp>([](Operation *op) {
        Footprint footprint = {.points = op->getResult(0), .results = {kFull}};
        footprint.operands.resize(op->getNumOperands());
        // Scales that span K apply to the finished sums, like any other factor.
        if (auto scaled = dyn_cast<ScaledMatmulOp>(op)) {
          if (scaled.getLhsBlock().columns == kAll)
            footprint.operands[scaled.getLhsScaleMutable().getOperandNumber()] =
                getScales(scaled.getLhsBlock());
          if (scaled.getRhsBlock().rows == kAll)
            footprint.operands[scaled.getRhsScaleMutable().getOperandNumber()] =
                getScales(scaled.getRhsBlock());
        }
        return footprint;
      })
      .Case([](GatedActOp op) { return getPointwise(op, 9); })
      .Case([](GatedActBackwardOp op) { return getPointwise(op, 16); })
      .Case([](CopyOp op) { return getPointwise(op, 0.5); })
      .Default([](Operation *op) {
        return getPointwise(
            op, isa<arith::ArithDialect>(op->getDialect()) ? 3 : 12);
      });
}

bool kernel::isFree(Operation *op) {
  if (isa<TransposeOp, BroadcastOp, arith::ConstantOp>(op))
    return true;
  return op->getNumResults() > 0 &&
         (!isa<TensorType>(op->getResult(0).getType()) ||
          getElementTypeOrSelf(op->getResult(0)).isInteger(1));
}

bool kernel::isProduct(Operation *op) {
  return isa<MatmulOp, ScaledMatmulOp>(op);
}

MatrixSource kernel::skipTransposes(Value value) {
  MatrixSource source = {value};
  while (auto transpose = source.value.getDefiningOp<TransposeOp>())
    source = {transpose.getInput(), !source.transposed};
  return source;
}
