//===- KernelOps.cpp - The ops' verifiers ---------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

#include "OpChecks.h"
#include "OptionSyntax.h"
#include "kiln/Dialect/ElementTypes.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

#define GET_OP_CLASSES
#include "kiln/Dialect/Kernel/IR/KernelOps.cpp.inc"

namespace kiln::kernel {

bool isFP8(Type type) { return hasElements(type, &ElementInfo::isFP8); }

bool isNarrow(Type type) { return hasElements(type, &ElementInfo::isNarrow); }

bool isProgramOp(OperationName name) { return name.hasTrait<ProgramOp>(); }

Shape getScaleShape(ArrayRef<int64_t> shape, Block block) {
  auto count = [](int64_t extent, int64_t side) {
    if (side == Block::kAll)
      return int64_t(1);
    // The limit on sizes has not been checked yet, so nothing may be added.
    return ShapedType::isDynamic(extent) ? extent
                                         : llvm::divideCeilSigned(extent, side);
  };
  Shape scales(shape);
  scales.end()[-2] = count(shape.end()[-2], block.rows);
  scales.back() = count(shape.back(), block.columns);
  return scales;
}

//===----------------------------------------------------------------------===//
// Shared checks
//===----------------------------------------------------------------------===//

LogicalResult verifyNoStrayOptions(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!attribute.getName().strref().contains('.'))
      return refuse(op) << "has no attribute '" << attribute.getName().strref()
                        << "'; write the op in its custom form, with options "
                           "as name(value)";
  return success();
}

static LogicalResult verifyGroups(Operation *op, Value input,
                                  std::optional<int64_t> group) {
  if (failed(expectRows(op, input, "x")))
    return failure();
  int64_t columns = shapeOf(input).back();
  if (group &&
      (*group < 1 || ShapedType::isDynamic(columns) || columns % *group))
    return refuse(op) << "expects group(" << *group
                      << ") to divide the columns of " << input.getType();
  return success();
}

static LogicalResult verifyBatchBlock(Operation *op, Value data, Block block) {
  if (shapeOf(data).size() == 2 || block.rows == 1)
    return success();
  return refuse(op) << "takes only blocks of one row on a tensor with batch "
                       "dimensions, not block("
                    << formatSides(block) << "); fold " << data.getType()
                    << " to rank 2";
}

/// Of a block whose sides may not be cut short.
static LogicalResult verifyWholeGroups(Operation *op, Value data, Block block) {
  ArrayRef<int64_t> extents = shapeOf(data).take_back(2);
  for (auto [extent, sides] :
       llvm::zip(extents, std::array{block, block.transposed()}))
    if (!Block::mayBeRagged(sides.rows) &&
        (sides.columns != 1 || ShapedType::isDynamic(extent) ||
         extent % sides.rows != 0))
      return refuse(op) << "cannot cut " << data.getType() << " by block("
                        << formatSides(block) << "): a side of " << sides.rows
                        << " must divide its dimension, and the other must be "
                           "1; sides of 16, 32, 64, 128 and all need not";
  return success();
}

static LogicalResult verifyScales(Operation *op, ScaledOperand operand,
                                  StringRef what) {
  if (failed(expectRows(op, operand.value, what)) ||
      failed(verifyBatchBlock(op, operand.value, operand.block)) ||
      failed(verifyWholeGroups(op, operand.value, operand.block)))
    return failure();
  return expectShape(op, operand.scale, "the scales of " + what,
                     getScaleShape(shapeOf(operand.value), operand.block),
                     "one for each block(" + formatSides(operand.block) + ")");
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

namespace {
/// Checks the operands and results of a norm against its input.
struct NormChecker {
  Operation *op;
  Value input;
  std::optional<int64_t> group;

  LogicalResult verifyWeight(Value weight, StringRef what) const {
    if (group && weight && shapeOf(weight) == ArrayRef(*group))
      return success();
    return expectShape(op, weight, what, shapeOf(input).back(),
                       group ? "one for each column of x, or of a group"
                             : "one for each column of x");
  }

  LogicalResult verifyStatistic(Value statistic, StringRef what) const {
    ArrayRef<int64_t> shape = shapeOf(input);
    if (group)
      return expectShape(op, statistic, what,
                         withColumns(shape, shape.back() / *group),
                         "one for each group of x");
    return expectShape(op, statistic, what, shape.drop_back(),
                       "one for each row of x");
  }

  template <typename Op>
  LogicalResult verifyForward(Op norm) const {
    if (!std::isfinite(norm.getEps()) || norm.getEps() < 0)
      return refuse(op) << "expects eps to be finite and not negative, not "
                        << formatNumber(norm.getEps());
    return failure(
        failed(verifyGroups(op, input, group)) ||
        failed(verifyWeight(norm.getWeight(), "the weight")) ||
        failed(verifyWeight(norm.getBias(), "the bias")) ||
        failed(expectSameShape(op, norm.getOutput(), "y", input, "x")) ||
        failed(verifyStatistic(norm.getRstd(), "rstd")));
  }

  template <typename Op>
  LogicalResult verifyBackward(Op norm) const {
    if (norm.getWeightGrad() && !norm.getWeight())
      return refuse(op) << "gives dw, but has no weight; give a weight, or "
                           "keep only the result dx";
    return failure(
        failed(verifyGroups(op, input, group)) ||
        failed(expectSameShape(op, norm.getOutputGrad(), "dy", input, "x")) ||
        failed(verifyWeight(norm.getWeight(), "the weight")) ||
        failed(verifyStatistic(norm.getRstd(), "rstd")) ||
        failed(expectSameShape(op, norm.getInputGrad(), "dx", input, "x")) ||
        (norm.getWeightGrad() &&
         failed(expectSameShape(op, norm.getWeightGrad(), "dw",
                                norm.getWeight(), "the weight"))));
  }
};
} // namespace

static LogicalResult verifyOffset(Operation *op, float offset, Value weight) {
  if (!std::isfinite(offset))
    return refuse(op) << "expects a finite offset";
  if (offset != 0 && !weight)
    return refuse(op) << "adds its offset to the weight, but has none; give a "
                         "weight or remove the offset";
  return success();
}

LogicalResult RmsNormOp::verify() {
  if (failed(verifyOffset(*this, getOffset(), getWeight())))
    return failure();
  return NormChecker{*this, getInput(), getGroup()}.verifyForward(*this);
}

LogicalResult LayerNormOp::verify() {
  if (getNumResults() == 2)
    return refuse(*this) << "gives mean and rstd together, or neither";
  NormChecker checker{*this, getInput(), std::nullopt};
  return failure(failed(checker.verifyForward(*this)) ||
                 failed(checker.verifyStatistic(getMean(), "mean")));
}

LogicalResult RmsNormBackwardOp::verify() {
  if (failed(verifyOffset(*this, getOffset(), getWeight())))
    return failure();
  return NormChecker{*this, getInput(), getGroup()}.verifyBackward(*this);
}

LogicalResult LayerNormBackwardOp::verify() {
  NormChecker checker{*this, getInput(), std::nullopt};
  return failure(failed(checker.verifyBackward(*this)) ||
                 failed(checker.verifyStatistic(getMean(), "mean")));
}

//===----------------------------------------------------------------------===//
// Activations and quantization
//===----------------------------------------------------------------------===//

LogicalResult GatedActOp::verify() {
  return failure(
      failed(expectSameShape(*this, getUp(), "up", getGate(), "gate")) ||
      failed(expectSameShape(*this, getOutput(), "y", getGate(), "gate")));
}

LogicalResult GatedActBackwardOp::verify() {
  auto differs = [&](Value value, StringRef what) {
    return failed(expectSameShape(*this, value, what, getGate(), "gate"));
  };
  return failure(differs(getOutputGrad(), "dy") || differs(getUp(), "up") ||
                 differs(getGateGrad(), "dgate") ||
                 differs(getUpGrad(), "dup"));
}

/// Whether the options suit the types of the codes and of the scales.
static LogicalResult verifyRecipe(Operation *op, Recipe recipe,
                                  const ElementInfo &code,
                                  const ElementInfo &scale, Value global = {}) {
  bool isSingle = scale.type == ElementType::F32;
  bool isPower = scale.kind == ElementKind::PowerOfTwo;
  if (isSingle && recipe.floor < 1e-30f)
    return refuse(op) << "floor(" << formatNumber(recipe.floor)
                      << ") is below 1.0e-30, the least that keeps every "
                         "scale and its reciprocal a normal number";
  if (isPower && !recipe.pow2)
    return refuse(op) << "needs a rule for scales of f8E8M0FNU: pow2(floor), "
                         "which is MX's, or pow2, which rounds up";
  if (recipe.pow2 && !isSingle && !isPower)
    return refuse(op) << "makes pow2 scales in f32 or f8E8M0FNU, not in "
                      << scale.name;
  if (recipe.pow2 && code.isInteger())
    return refuse(op) << "takes pow2 only with float codes, not with "
                      << code.name;
  if (recipe.roundSteps && !code.isInteger())
    return refuse(op) << "takes round_steps only with codes of ui4 or i8";
  if ((global || recipe.minScale != 0) && (isSingle || isPower))
    return refuse(op) << "takes " << (global ? "a global scale" : "min_scale")
                      << " only with scales of bf16, f16 or f8E4M3FN, not "
                      << scale.name;
  if (recipe.inverseGlobal && !global)
    return refuse(op) << "has inverse_global, but no global(%g); remove it";
  return success();
}

static LogicalResult verifyZeroAndGlobal(Operation *op, Value codes,
                                         Value scales, Value zero,
                                         Value global) {
  if (zero && !getElementTypeOrSelf(codes).isInteger())
    return refuse(op) << "has zero points only with codes of ui4 or i8, not "
                      << getElementTypeOrSelf(codes);
  return failure(failed(expectSameShape(op, zero, "z", scales, "the scales")) ||
                 failed(expectShape(op, global, "the global scale", {1, 1},
                                    "one for the whole tensor")));
}

LogicalResult QuantizeOp::verify() {
  const ElementInfo &code = getInfo(getOutput().getType());
  if (getZero() && getInfo(getZero().getType()).bits < code.bits)
    return refuse(*this) << "cannot hold the zero points of " << code.name
                         << " codes in " << getZero().getType();
  if ((getZero() || getGlobal()) &&
      getBlock() == Block{Block::kAll, Block::kAll})
    return refuse(*this) << "takes neither zero points nor a global scale with "
                            "block(all, all)";
  return failure(
      failed(verifyScales(*this, {getInput(), getScales(), getBlock()}, "x")) ||
      failed(expectSameShape(*this, getOutput(), "q", getInput(), "x")) ||
      failed(verifyZeroAndGlobal(*this, getOutput(), getScales(), getZero(),
                                 getGlobal())) ||
      failed(verifyRecipe(*this, getRecipe(), code,
                          getInfo(getScales().getType()), getGlobal())));
}

LogicalResult QuantizeStaticOp::verify() {
  return failure(
      failed(expectShape(*this, getScale(), "the scale", {1, 1},
                         "one for the whole tensor")) ||
      failed(expectSameShape(*this, getOutput(), "q", getInput(), "x")));
}

MutableOperandRange DequantizeOp::getZeroMutable() {
  OperandRange both = getZeroAndGlobal();
  return getZeroAndGlobalMutable().slice(
      0, !both.empty() && getElementTypeOrSelf(both.front()).isInteger());
}

MutableOperandRange DequantizeOp::getGlobalMutable() {
  unsigned zeros = getZeroMutable().size();
  return getZeroAndGlobalMutable().slice(zeros,
                                         getZeroAndGlobal().size() - zeros);
}

Value DequantizeOp::getZero() {
  return getZeroMutable().empty() ? Value() : getZeroAndGlobal().front();
}

Value DequantizeOp::getGlobal() {
  return getGlobalMutable().empty() ? Value() : getZeroAndGlobal().back();
}

LogicalResult DequantizeOp::verify() {
  if (getZero() && !hasElements(getZero().getType(), &ElementInfo::isCode))
    return refuse(*this) << "takes zero points of ui4 or i8, not "
                         << getZero().getType();
  if (getGlobalMutable().size() > 1 ||
      (getGlobal() &&
       !hasElements(getGlobal().getType(), &ElementInfo::isFloat)))
    return refuse(*this) << "takes one global scale, of bf16, f16 or f32";
  return failure(
      failed(verifyZeroAndGlobal(*this, getInput(), getScales(), getZero(),
                                 getGlobal())) ||
      failed(verifyScales(*this, {getInput(), getScales(), getBlock()}, "q")) ||
      failed(expectSameShape(*this, getOutput(), "x", getInput(), "q")));
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static LogicalResult verifyRightOperand(Operation *op, int64_t depth, Value rhs,
                                        StringRef what) {
  if (failed(expectMatrix(op, rhs, what)))
    return failure();
  return expectShape(op, rhs, what, {depth, shapeOf(rhs).back()},
                     "[K, N]; declare a weight that is stored as [N, K] "
                     "col_major");
}

static LogicalResult verifyProductShapes(Operation *op, Value lhs, Value rhs,
                                         Value output) {
  if (failed(expectRows(op, lhs, "a")) ||
      failed(verifyRightOperand(op, shapeOf(lhs).back(), rhs, "b")))
    return failure();
  return expectShape(op, output, "the result",
                     withColumns(shapeOf(lhs), shapeOf(rhs).back()), "[M, N]");
}

static LogicalResult verifyProductBlock(Operation *op, Block block, bool isLeft,
                                        bool fastAccum, StringRef what) {
  auto [across, depth] = isLeft ? block : block.transposed();
  constexpr int64_t kSides[] = {32, 64, 128, Block::kAll};
  if (!llvm::is_contained(kSides, depth) ||
      (across != 1 && !llvm::is_contained(kSides, across)))
    return refuse(op)
           << "cannot scale " << what << " by block(" << formatSides(block)
           << ") on the tensor cores: a block spans 32, 64, 128 or all of "
              "K, and 1 or one of those of the other dimension";
  if (fastAccum && depth != Block::kAll)
    return refuse(op) << "takes fast_accum only with blocks that span all of "
                         "K, but "
                      << what << " has block(" << formatSides(block)
                      << "); remove fast_accum";
  return success();
}

LogicalResult MatmulOp::verify() {
  if (isWide() && isa<FusionOp>((*this)->getParentOp()))
    return refuse(*this) << "takes several launches with an f32 operand, and "
                            "cannot stand in a kernel.fusion";
  return failure(
      (!isWide() &&
       failed(expectElement(*this, getRhs(), "b", getLhs(), "a"))) ||
      failed(verifyProductShapes(*this, getLhs(), getRhs(), getOutput())));
}

ScaledOperand ScaledMatmulOp::getScaledLhs() {
  return {getLhs(), getLhsScale(), getLhsBlock()};
}

ScaledOperand ScaledMatmulOp::getScaledRhs() {
  return {getRhs(), getRhsScale(), getRhsBlock()};
}

LogicalResult verifyScaledOperands(Operation *op, ScaledOperand lhs,
                                   ScaledOperand rhs, bool fastAccum) {
  return failure(
      failed(verifyProductBlock(op, lhs.block, true, fastAccum, "a")) ||
      failed(verifyProductBlock(op, rhs.block, false, fastAccum, "b")) ||
      failed(verifyScales(op, lhs, "a")) || failed(verifyScales(op, rhs, "b")));
}

LogicalResult ScaledMatmulOp::verify() {
  if (failed(verifyProductShapes(*this, getLhs(), getRhs(), getOutput())))
    return failure();
  return verifyScaledOperands(*this, getScaledLhs(), getScaledRhs(),
                              getFastAccum());
}

ScaledOperand GatedMlpOp::getGate() {
  return {getGateWeight(), getGateScale(), getGateBlock().value_or(Block())};
}

ScaledOperand GatedMlpOp::getUp() {
  return {getUpWeight(), getUpScale(), getUpBlock().value_or(Block())};
}

ScaledOperand GatedMlpOp::getDown() {
  return {getDownWeight(), getDownScale(), getDownBlock().value_or(Block())};
}

static LogicalResult verifyMlpWeight(GatedMlpOp op, ScaledOperand weight,
                                     bool hasBlock, int64_t depth,
                                     StringRef what) {
  bool quantized = weight.value && isFP8(weight.value.getType());
  if (quantized != bool(weight.scale) || quantized != hasBlock)
    return refuse(op) << "expects scale(%s) block(r, c) after each FP8 weight "
                         "and after no other, but "
                      << what << (quantized ? " lacks them" : " has them");
  if (!weight.value)
    return success();
  if (failed(verifyRightOperand(op, depth, weight.value, what)))
    return failure();
  if (quantized)
    return failure(failed(verifyProductBlock(op, weight.block, false,
                                             op.getFastAccum(), what)) ||
                   failed(verifyScales(op, weight, what)));
  if (getElementTypeOrSelf(op.getInput()).isF32())
    return refuse(op) << "multiplies in bf16, f16 or FP8, but x is f32; cast "
                         "it with arith.truncf";
  return expectElement(op, weight.value, what, op.getInput(), "x");
}

LogicalResult GatedMlpOp::verify() {
  Value input = getInput();
  if (failed(expectRows(*this, input, "x")))
    return failure();
  int64_t depth = shapeOf(input).back();
  if (failed(verifyMlpWeight(*this, getGate(), getGateBlock().has_value(),
                             depth, "w_gate")) ||
      failed(verifyMlpWeight(*this, getUp(), getUpBlock().has_value(), depth,
                             "w_up")) ||
      failed(expectSameShape(*this, getUpWeight(), "w_up", getGateWeight(),
                             "w_gate")) ||
      failed(verifyMlpWeight(*this, getDown(), getDownBlock().has_value(),
                             shapeOf(getGateWeight()).back(), "w_down")))
    return failure();

  std::optional<Block> block = getActivationBlock();
  if (getGateScale() || getUpScale() || getDownScale()) {
    if (!block)
      return refuse(*this) << "has an FP8 weight, so it needs to be told how "
                              "to quantize activations, as in "
                              "activation_block(1, 128)";
    if (failed(verifyBatchBlock(*this, input, *block)) ||
        failed(verifyProductBlock(*this, *block, true, getFastAccum(),
                                  "the activations")) ||
        failed(verifyRecipe(*this, getRecipe(), getInfo(ElementType::F8E4M3FN),
                            getInfo(ElementType::F32))))
      return failure();
  } else if (block || getFastAccum() || getRecipe() != Recipe()) {
    return refuse(*this) << "has no FP8 weight, so it quantizes nothing; "
                            "remove the options of quantization";
  }

  Value last = getDownWeight() ? Value(getDownWeight()) : getGateWeight();
  return failure(
      failed(expectElement(*this, getOutput(), "the result", input, "x")) ||
      failed(expectShape(*this, getOutput(), "the result",
                         withColumns(shapeOf(input), shapeOf(last).back()),
                         "the rows of x and the columns of the last weight")));
}

//===----------------------------------------------------------------------===//
// Shapes and sums
//===----------------------------------------------------------------------===//

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  return failure(failed(expectMatrix(*this, getInput(), "x")) ||
                 failed(expectElement(*this, getOutput(), "the result",
                                      getInput(), "x")) ||
                 failed(expectShape(*this, getOutput(), "the result",
                                    {shape[1], shape[0]}, "x, transposed")));
}

bool BroadcastOp::hasOneRow() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  return shape.empty() ||
         llvm::all_of(shape.drop_back(), [](int64_t n) { return n == 1; });
}

bool BroadcastOp::hasOneColumn() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  return shape.empty() || shape.back() == 1;
}

bool BroadcastOp::hasSeveralRows() {
  return !hasOneRow() &&
         shapeOf(getInput()).drop_back() != shapeOf(getOutput()).drop_back();
}

bool canRepeat(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  for (auto [index, size] : llvm::enumerate(llvm::reverse(from)))
    if (size != 1 && (index >= to.size() || size != to[to.size() - 1 - index]))
      return false;
  return true;
}

LogicalResult BroadcastOp::verify() {
  if (failed(expectElement(*this, getOutput(), "the result", getInput(),
                           "the operand")))
    return failure();
  ArrayRef<int64_t> from = shapeOf(getInput()), to = shapeOf(getOutput());
  if (to.empty())
    return refuse(*this) << "expects the result to have rank 1 or more";
  if (!canRepeat(from, to))
    return refuse(*this) << "expects each size of " << getInput().getType()
                         << " to be 1 or that of " << getType()
                         << ", counting from the last";
  if (hasSeveralRows() && isa<FusionOp>((*this)->getParentOp()))
    return refuse(*this) << "of several rows stands in a kernel.fusion only as "
                            "a kernel.repeat";
  return success();
}

LogicalResult SumRowsOp::verify() {
  std::optional<int64_t> group = getGroup();
  if (failed(verifyGroups(*this, getInput(), group)))
    return failure();
  if (group && isa<FusionOp>((*this)->getParentOp()))
    return refuse(*this) << "takes two launches with a group, and cannot stand "
                            "in a kernel.fusion";
  return expectShape(*this, getOutput(), "the result",
                     group.value_or(shapeOf(getInput()).back()),
                     group ? "one for each column of a group"
                           : "one for each column of x");
}

} // namespace kiln::kernel
