//===- Cutting.cpp - One op as several, each on a run of its columns ------===//

#include "Cutting.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using kernel::Cutting;

int64_t kernel::getWidth(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape().back();
}

bool kernel::isTurnedArgument(Value tensor) {
  auto transpose = tensor.getDefiningOp<TransposeOp>();
  return transpose && isa<BlockArgument>(transpose.getInput()) &&
         transpose.getType().hasStaticShape();
}

Type kernel::withWidth(Value tensor, int64_t width) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape.back() = width;
  return type.clone(shape);
}

Location kernel::locate(Operation *op, Operation *cause) {
  // The metadata keeps it from folding into the place of an op that it is not.
  return FusedLoc::get(op->getContext(), {op->getLoc(), cause->getLoc()},
                       UnitAttr::get(op->getContext()));
}

SmallVector<Value> kernel::split(OpBuilder &b, Location loc, Value whole,
                                 ArrayRef<int64_t> widths) {
  if (widths.size() == 1)
    return {whole};
  auto types = llvm::map_to_vector(
      widths, [&](int64_t width) { return withWidth(whole, width); });
  return SplitOp::create(b, loc, types, whole, /*interleaved=*/false)
      .getResults();
}

Value kernel::concat(OpBuilder &b, Location loc, ValueRange parts) {
  if (parts.size() == 1)
    return parts.front();
  int64_t width = llvm::sum_of(llvm::map_range(parts, getWidth));
  return ConcatOp::create(b, loc, withWidth(parts.front(), width), parts);
}

void Cutting::describe(const Footprint &footprint) {
  auto getSide = [&](std::optional<Placement> placement) -> int64_t {
    if (!placement || placement->block[1] == kAll)
      return 0;
    unit = std::lcm(unit, std::max(placement->period, placement->block[1]));
    return placement->period ? 0 : placement->block[1];
  };
  operands = llvm::map_to_vector(footprint.operands, getSide);
  results = llvm::map_to_vector(footprint.results, getSide);
  for (const Footprint::Reduction &reduction : footprint.reductions)
    unit = std::lcm(unit, reduction.block[1]);
  if (auto rope = dyn_cast<RopeOp>(op))
    unit = rope.getHead();
}

/// At which columns a GEMM can start to read `weights` without a copy; 0 if
/// that is not known of any.
static int64_t getWeightsUnit(Value weights) {
  int64_t unit = 1;
  if (auto codes = weights.getDefiningOp<kernel::DequantizeOp>()) {
    unit = Cutting::get(codes)->getUnit();
    weights = codes.getInput();
  }
  bool isTurned = kernel::isTurnedArgument(weights);
  if (isTurned)
    weights = weights.getDefiningOp()->getOperand(0);
  else if (weights.getDefiningOp<kernel::TransposeOp>())
    return 0;
  kernel::BufferLayout layout = kernel::getBufferLayout(weights);
  if (layout.arranged != Arranged::No)
    return std::lcm(unit, kSlabLines);
  // TMA starts on 16 bytes.
  int64_t bits = cast<ShapedType>(weights.getType()).getElementTypeBitWidth();
  return std::lcm(
      unit, layout.columnMajor != isTurned ? 1 : 8 * kMaxAccessBytes / bits);
}

bool Cutting::describe(ProductOpInterface product) {
  ProductSide weights = product.getSide(1);
  operands.assign(op->getNumOperands(), 0);
  results = {1};
  operands[weights.matrix->getOperandNumber()] = 1;
  unit = getWeightsUnit(weights.matrix->get());
  if (weights.scales && weights.block.rows != kAll) {
    operands[weights.scales->getOperandNumber()] = weights.block.rows;
    unit = std::lcm(unit, weights.block.rows);
  }
  return unit > 0;
}

std::optional<Cutting> Cutting::get(Operation *op) {
  if (op->getNumResults() == 0 || !isa<TensorType>(op->getResult(0).getType()))
    return std::nullopt;
  Cutting cutting(op);
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    cutting.operands = {!broadcast.hasOneColumn()};
    cutting.results = {1};
    return cutting;
  }
  if (auto product = dyn_cast<ProductOpInterface>(op))
    return cutting.describe(product) ? std::optional(cutting) : std::nullopt;
  // Their operands and results do not simply lie over their points.
  if (!isa<FootprintOpInterface>(op) ||
      isa<SplitOp, ConcatOp, CacheWriteOp, SumRowsOp>(op))
    return std::nullopt;
  Footprint footprint = getFootprint(op);
  if (llvm::any_of(footprint.reductions,
                   [](const auto &one) { return one.block[1] == kAll; }))
    return std::nullopt;
  cutting.describe(footprint);
  for (OpResult result : op->getResults())
    if (cutting.getSide(result) == 0 && !result.use_empty())
      return std::nullopt;
  return cutting;
}

bool Cutting::allows(ArrayRef<int64_t> widths) const {
  return (!isProduct(op) || std::ssize(widths) <= kMaxProductSections) &&
         llvm::all_of(widths.drop_back(),
                      [&](int64_t width) { return width % unit == 0; });
}

kernel::PartWidths Cutting::scale(ArrayRef<int64_t> widths, Value tensor,
                                  int64_t side) {
  PartWidths scaled = llvm::map_to_vector(
      widths.drop_back(), [&](int64_t width) { return width / side; });
  scaled.push_back(getWidth(tensor) - llvm::sum_of(scaled));
  return scaled;
}

SmallVector<SmallVector<Value>> Cutting::cut(ArrayRef<int64_t> widths,
                                             Operation *cause) const {
  OpBuilder b(op);
  Location loc = locate(op, cause);
  SmallVector<SmallVector<Value>> inputs, outputs(op->getNumResults());
  for (auto [operand, side] : llvm::zip(op->getOperands(), operands))
    inputs.push_back(side ? split(b, loc, operand, scale(widths, operand, side))
                          : SmallVector<Value>(widths.size(), operand));

  for (size_t i = 0; i < widths.size(); ++i) {
    Operation *part = b.clone(*op);
    part->setLoc(loc);
    for (auto [operand, values] : llvm::zip(part->getOpOperands(), inputs))
      operand.set(values[i]);
    for (auto [result, side, values] :
         llvm::zip(part->getResults(), results, outputs)) {
      if (side)
        result.setType(withWidth(result, scale(widths, result, side)[i]));
      values.push_back(result);
    }
    if (auto constant = dyn_cast<arith::ConstantOp>(part))
      constant.setValueAttr(
          cast<DenseElementsAttr>(constant.getValue())
              .resizeSplat(cast<ShapedType>(constant.getType())));
  }
  return outputs;
}
