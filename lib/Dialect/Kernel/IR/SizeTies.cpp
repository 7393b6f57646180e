//===- SizeTies.cpp - Which dimensions each op ties together --------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"

using namespace mlir;
using namespace kiln::kernel;

static void tieScales(SizeTies &ties, ScaledOperand operand) {
  ties.tieRows(operand.value, operand.scale, operand.block.rows);
  ties.tieColumns(operand.value, operand.scale, operand.block.columns);
}

static void tieProduct(SizeTies &ties, Value lhs, Value rhs, Value output) {
  ties.tie(getColumns(lhs), {rhs, 0});
  ties.tieRows(lhs, output);
  ties.tieColumns(rhs, output);
}

static void tieNorm(SizeTies &ties, Value input, ArrayRef<Value> alike,
                    ArrayRef<Value> weights, ArrayRef<Value> statistics,
                    std::optional<int64_t> group) {
  for (Value value : alike)
    ties.tieShapes(input, value);
  for (Value weight : weights)
    if (weight && cast<ShapedType>(weight.getType()).getShape().back() != group)
      ties.tieColumns(input, weight);
  for (Value statistic : statistics) {
    ties.tieRows(input, statistic);
    if (group)
      ties.tieColumns(input, statistic, *group);
  }
}

//===----------------------------------------------------------------------===//
// Program ops
//===----------------------------------------------------------------------===//

void RmsNormOp::tieSizes(SizeTies &ties) {
  tieNorm(ties, getInput(), {getOutput()}, {getWeight(), getBias()},
          {getRstd()}, getGroup());
}

void LayerNormOp::tieSizes(SizeTies &ties) {
  tieNorm(ties, getInput(), {getOutput()}, {getWeight(), getBias()},
          {getMean(), getRstd()}, std::nullopt);
}

void RmsNormBackwardOp::tieSizes(SizeTies &ties) {
  tieNorm(ties, getInput(), {getOutputGrad(), getInputGrad()},
          {getWeight(), getWeightGrad()}, {getRstd()}, getGroup());
}

void LayerNormBackwardOp::tieSizes(SizeTies &ties) {
  tieNorm(ties, getInput(), {getOutputGrad(), getInputGrad()},
          {getWeight(), getWeightGrad()}, {getMean(), getRstd()}, std::nullopt);
}

void GatedActOp::tieSizes(SizeTies &ties) { ties.tieAllShapes(*this); }

void GatedActBackwardOp::tieSizes(SizeTies &ties) { ties.tieAllShapes(*this); }

void GatedMlpOp::tieSizes(SizeTies &ties) {
  ties.tie(getColumns(getInput()), {getGateWeight(), 0});
  ties.tieShapes(getGateWeight(), getUpWeight());
  ties.tie(getColumns(getGateWeight()), {getDownWeight(), 0});
  for (ScaledOperand weight : {getGate(), getUp(), getDown()})
    tieScales(ties, weight);
  ties.tieRows(getInput(), getOutput());
  Value down = getDownWeight();
  ties.tieColumns(down ? down : getGateWeight(), getOutput());
}

void QuantizeOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getScales(), getZero());
  ties.tieShapes(getInput(), getOutput());
  tieScales(ties, {getInput(), getScales(), getBlock()});
}

void QuantizeStaticOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getInput(), getOutput());
}

void DequantizeOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getScales(), getZero());
  ties.tieShapes(getInput(), getOutput());
  tieScales(ties, {getInput(), getScales(), getBlock()});
}

void MatmulOp::tieSizes(SizeTies &ties) {
  tieProduct(ties, getLhs(), getRhs(), getOutput());
}

void ScaledMatmulOp::tieSizes(SizeTies &ties) {
  tieProduct(ties, getLhs(), getRhs(), getOutput());
  tieScales(ties, getScaledLhs());
  tieScales(ties, getScaledRhs());
}

void DecodingMatmulOp::tieSizes(SizeTies &ties) {
  ties.tieRows(getLhs(), getOutput());
  if (getLhsScale())
    tieScales(ties, {getLhs(), getLhsScale(), *getLhsBlock()});
}

void TransposeOp::tieSizes(SizeTies &ties) {
  ties.tie({getInput(), 0}, {getOutput(), 1});
  ties.tie({getInput(), 1}, {getOutput(), 0});
}

void BroadcastOp::tieSizes(SizeTies &ties) {
  if (hasSeveralRows())
    return ties.tieRepeated(getInput(), getOutput());
  if (!hasOneRow())
    ties.tieRows(getInput(), getOutput());
  if (!hasOneColumn())
    ties.tieColumns(getInput(), getOutput());
}

void SumRowsOp::tieSizes(SizeTies &ties) {
  if (!getGroup())
    ties.tieColumns(getInput(), getOutput());
}

//===----------------------------------------------------------------------===//
// Internal ops
//===----------------------------------------------------------------------===//

void FusionOp::tieSizes(SizeTies &ties) {
  for (auto [outer, inner] : llvm::zip(getInputs(), getBody()->getArguments()))
    ties.tieShapes(outer, inner);
  for (auto [inner, outer] :
       llvm::zip(getBody()->getTerminator()->getOperands(), getResults()))
    ties.tieShapes(inner, outer);
}

void CopyOp::tieSizes(SizeTies &ties) { ties.tieAllShapes(*this); }

void SliceOp::tieSizes(SizeTies &ties) {
  ties.tieRows(getInput(), getOutput());
}

void JoinOp::tieSizes(SizeTies &ties) {
  for (Value input : getInputs())
    ties.tieRows(input, getOutput());
}

/// The number of maxima follows from the GPU.
void PartialAmaxOp::tieSizes(SizeTies &) {}

void QuantizeByOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getInput(), getOutput());
}

void PartialSumsOp::tieSizes(SizeTies &ties) {
  tieNorm(ties, getInput(), {getX()}, {}, {getMean(), getRstd()}, getGroup());
}
