//===- Footprints.cpp - How each op lies over the points it computes ------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static constexpr int64_t kAll = kernel::Block::kAll;
static constexpr Placement kFull = {};
static constexpr Placement kUniform = {{kAll, kAll}};
static constexpr Placement kOneRow = {{kAll, 1}};

static Placement placeScales(kernel::Block block) {
  return {.block = {block.rows, block.columns}, .isScale = true};
}

Footprint Footprint::getPointwise(Operation *op, double work) {
  Footprint footprint = {
      .points = op->getResult(0), .isPointwise = true, .work = work};
  for (Type type : op->getOperandTypes())
    footprint.operands.push_back(isa<TensorType>(type) ? kFull : kUniform);
  footprint.results.assign(op->getNumResults(), kFull);
  return footprint;
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

/// One value for each row, or for each group of a row.
static Placement placeStatistic(std::optional<int64_t> group) {
  return {{1, group.value_or(kAll)}};
}

/// One value for each column, or for each column of a group.
static Placement placeWeight(Value weight, Value input) {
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
    footprint.operands.push_back(placeWeight(weight, op.getInput()));
  footprint.results.resize(op->getNumResults(), placeStatistic(group));
  footprint.reductions.assign(sums, {.block = placeStatistic(group).block,
                                     .isSum = true,
                                     .isGroup = group.has_value()});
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
    Placement weight = placeWeight(op.getWeight(), op.getInput());
    footprint.operands.push_back(weight);
    footprint.results.resize(op->getNumResults(), weight);
  }
  footprint.operands.resize(op->getNumOperands(), placeStatistic(group));
  footprint.reductions.assign(sums, {placeStatistic(group).block, true});
  return footprint;
}

Footprint RmsNormOp::getFootprint() { return getNorm(*this, getGroup(), 1); }

Footprint LayerNormOp::getFootprint() {
  return getNorm(*this, std::nullopt, 2);
}

Footprint RmsNormBackwardOp::getFootprint() {
  return getNormBackward(*this, getGroup(), 1);
}

Footprint LayerNormBackwardOp::getFootprint() {
  return getNormBackward(*this, std::nullopt, 2);
}

//===----------------------------------------------------------------------===//
// Activations and quantization
//===----------------------------------------------------------------------===//

Footprint GatedActOp::getFootprint() {
  return Footprint::getPointwise(*this, 9);
}

Footprint GatedActBackwardOp::getFootprint() {
  return Footprint::getPointwise(*this, 16);
}

Footprint QuantizeOp::getFootprint() {
  Placement scales = placeScales(getBlock());
  bool divides = getRecipe().formula == Formula::Divide;
  // Only FP8 has an instruction that rounds and packs it.
  double encoding = isFP8(getOutput().getType()) ? 0 : 4;
  Footprint footprint = {.points = getInput(),
                         .operands = {kFull},
                         .results = {kFull},
                         .work = (divides ? 5.5 : 3.5) + encoding};
  footprint.operands.resize(getNumOperands(), placeScales({kAll, kAll}));
  footprint.results.resize(getNumResults(), scales);
  // Zero points need both ends of a block's range.
  footprint.reductions.assign(getZero() ? 2 : 1, {scales.block, false});
  return footprint;
}

Footprint PartialAmaxOp::getFootprint() {
  return {.points = getInput(),
          .operands = {kFull},
          .results = {kUniform},
          .parts = getType().getNumElements()};
}

Footprint QuantizeByOp::getFootprint() {
  return {.points = getInput(),
          .operands = {kFull, std::nullopt},
          .results = {kFull, placeScales({kAll, kAll})},
          .work = 4};
}

Footprint QuantizeStaticOp::getFootprint() {
  Footprint footprint = Footprint::getPointwise(*this, 6);
  footprint.operands[getScaleMutable().getOperandNumber()] =
      placeScales({kAll, kAll});
  return footprint;
}

Footprint DequantizeOp::getFootprint() {
  Footprint footprint = {.points = getInput(),
                         .operands = {kFull},
                         .results = {kFull},
                         .work = isFP8(getInput().getType()) ? 3.0 : 5.0};
  footprint.operands.append(getZero() ? 2 : 1, placeScales(getBlock()));
  footprint.operands.resize(getNumOperands(), placeScales({kAll, kAll}));
  return footprint;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static Footprint getProduct(ProductOpInterface product) {
  Footprint footprint = {.points = product->getResult(0), .results = {kFull}};
  footprint.operands.resize(product->getNumOperands());
  // Scales that span K apply to the finished sums, like any other factor.
  for (int i : {0, 1})
    if (ProductSide side = product.getSide(i);
        side.scales && side.block.columns == kAll)
      footprint.operands[side.scales->getOperandNumber()] =
          placeScales(i == 0 ? side.block : side.block.transposed());
  return footprint;
}

Footprint MatmulOp::getFootprint() { return getProduct(*this); }

ProductSide MatmulOp::getSide(int side) {
  return {side == 0 ? &getLhsMutable() : &getRhsMutable()};
}

bool MatmulOp::promotesSums() { return false; }

Footprint ScaledMatmulOp::getFootprint() { return getProduct(*this); }

ProductSide ScaledMatmulOp::getSide(int side) {
  if (side == 0)
    return {&getLhsMutable(), &getLhsScaleMutable(), getLhsBlock()};
  return {&getRhsMutable(), &getRhsScaleMutable(), getRhsBlock().transposed()};
}

bool ScaledMatmulOp::promotesSums() { return !getFastAccum(); }

/// Its main loop applies the left scales even if they span K.
Footprint DecodingMatmulOp::getFootprint() {
  Footprint footprint = getProduct(*this);
  if (OpOperand *scales = getSide(0).scales)
    footprint.operands[scales->getOperandNumber()].reset();
  return footprint;
}

//===----------------------------------------------------------------------===//
// Shapes and sums
//===----------------------------------------------------------------------===//

Placement TransposeOp::placeInput(Placement result) {
  result.transposed = !result.transposed;
  result.columns.areRows = result.columns.count != 0;
  return result;
}

Placement BroadcastOp::placeInput(Placement result) {
  ArrayRef<int64_t> shape = getType().getShape();
  auto repeatAlong = [&](int dim) {
    result.block[dim] = kAll;
    result.slots[dim] = 0;
  };
  if (hasOneRow() &&
      !llvm::all_of(shape.drop_back(), [](int64_t size) { return size == 1; }))
    repeatAlong(result.transposed);
  if (hasOneColumn() && shape.back() != 1)
    repeatAlong(!result.transposed);
  return result;
}

Placement SliceOp::placeInput(Placement result) {
  result.columns = {getFirst(), getType().getShape().back()};
  return result;
}

/// The result lies over the points once for each input.
Footprint JoinOp::getFootprint() {
  Footprint footprint = {.points = getInputs().front(),
                         .results = {kFull},
                         .work = 0.5,
                         .pieces = getNumOperands()};
  footprint.operands.assign(getNumOperands(), kFull);
  return footprint;
}

Footprint CopyOp::getFootprint() { return Footprint::getPointwise(*this, 0.5); }

Footprint SumRowsOp::getFootprint() {
  return {.points = getInput(),
          .operands = {kFull},
          .results = {kOneRow},
          .reductions = {{kOneRow.block, true}}};
}

Footprint PartialSumsOp::getFootprint() {
  Footprint footprint = {.points = getInput(),
                         .operands = {kFull, kFull},
                         .results = {kOneRow},
                         .parts = getType().getNumElements() /
                                  getInput().getType().getShape().back(),
                         .work = 2};
  footprint.operands.resize(getNumOperands(), placeStatistic(getGroup()));
  return footprint;
}
