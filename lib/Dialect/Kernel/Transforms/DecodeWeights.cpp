//===- DecodeWeights.cpp - Moving a dequantize into its product -----------===//
//
// A product reads its operands from memory, so it fuses with no op that makes
// them. A weight's `dequantize` is the exception: the two become one op here,
// which reads the codes and their scales instead.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELDECODEWEIGHTS
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Why the main loop cannot decode `weight`, as it stands or `transposed`.
static std::optional<std::string> findObstacle(DequantizeOp weight,
                                               bool transposed) {
  MatrixSource codes = skipTransposes(weight.getInput());
  auto stored = cast<RankedTensorType>(codes.value.getType());
  if (!isa<BlockArgument>(codes.value) || stored.getRank() != 2 ||
      !stored.hasStaticShape() || stored.getNumElements() == 0)
    return "the codes are not an argument of a fixed size";
  BufferLayout layout = getBufferLayout(codes.value);
  if (layout.columnMajor == (transposed != codes.transposed))
    return "K is not the codes' contiguous dimension";
  int64_t multiple = kMaxAccessBytes * 8 / stored.getElementTypeBitWidth();
  if (getLeadingDimension(stored, layout).value_or(0) % multiple != 0 ||
      (!View(codes.value, codes.columns).skipsLines() &&
       codes.columns.first % multiple != 0))
    return "the codes' lines do not start on multiples of 16 bytes";
  kernel::Block block = weight.getBlock();
  if (weight.getType().getDimSize(transposed) %
              DecodingMatmulOp::kDepthMultiple !=
          0 ||
      !DecodingMatmulOp::decodes(transposed ? block.transposed() : block))
    return "K, or a block's side along it, is not a multiple of 16";
  if (getWrittenSchedules(weight))
    return "the kernel.dequantize has a schedule of its own";
  return std::nullopt;
}

/// Why the main loop of `product` cannot decode `weight` to FP8.
static std::optional<std::string> findObstacle(DequantizeOp weight,
                                               ScaledMatmulOp product) {
  if (weight.getInput().getType().getElementTypeBitWidth() != 4)
    return "only codes of 4 bits are decoded to FP8";
  if (product.getRhsBlock().rows != kernel::Block::kAll)
    return "the product's own scales for it do not span all of K";
  return std::nullopt;
}

/// A schedule that was written for a product of widened FP8 still means that.
static bool isMeantForWidened(DecodingMatmulOp product, const Gpu &gpu) {
  ArrayAttr written = getWrittenSchedules(product);
  if (!written || !isFP8(product.getCodes().getType()) ||
      !llvm::all_of(written, llvm::IsaPred<PipelineAttr>))
    return false;
  std::optional<Plan> plan =
      llvm::expectedToOptional(Plan::foresee({product}, /*divisor=*/1));
  return !plan || llvm::any_of(written, [&](Attribute one) {
    return check(plan->getProblem(), getVariant(one).schedule, gpu).has_value();
  });
}

static std::optional<std::string> decode(ProductOpInterface matmul,
                                         DequantizeOp weight, bool transposed,
                                         const Gpu &gpu) {
  auto scaled = dyn_cast<ScaledMatmulOp>(*matmul);
  if (auto why = scaled ? findObstacle(weight, scaled) : std::nullopt)
    return why;
  if (std::optional<std::string> why = findObstacle(weight, transposed))
    return why;
  ImplicitLocOpBuilder b(matmul.getLoc(), matmul);
  auto turn = [&](Value matrix) -> Value {
    if (!matrix || !transposed)
      return matrix;
    auto type = cast<RankedTensorType>(matrix.getType());
    return TransposeOp::create(
        b, type.clone({type.getDimSize(1), type.getDimSize(0)}), matrix);
  };
  Value codes = turn(weight.getInput()), scales = turn(weight.getScales());
  kernel::Block block = weight.getBlock();
  auto product = DecodingMatmulOp::create(
      b, matmul->getResultTypes(), matmul.getSide(0).matrix->get(), codes,
      scales, turn(weight.getZero()), weight.getGlobal(),
      scaled ? scaled.getLhsScale() : nullptr,
      scaled ? scaled.getRhsScale() : nullptr,
      b.getAttr<BlockAttr>(transposed ? block.transposed() : block),
      scaled ? scaled.getLhsBlockAttr() : nullptr,
      scaled ? scaled.getRhsBlockAttr() : nullptr,
      scaled ? scaled.getFastAccumAttr() : nullptr);
  product->setDiscardableAttrs(matmul->getDiscardableAttrDictionary());
  if (isMeantForWidened(product, gpu))
    return "the product's schedule is not one for decoding";
  matmul->replaceAllUsesWith(product);
  return std::nullopt;
}

/// The arranged argument that `value` is a view of, if there is one.
static BlockArgument findArrangedArgument(Value value) {
  for (Value source : lookThroughFreeOps(value))
    if (auto argument = dyn_cast<BlockArgument>(source);
        argument && getBufferLayout(argument).arranged != Arranged::No)
      return argument;
  return {};
}

static LogicalResult decodeWeights(func::FuncOp function, const Gpu &gpu) {
  DenseMap<Operation *, std::string> obstacles;
  for (auto matmul : function.getOps<ProductOpInterface>()) {
    MatrixSource source = skipTransposes(matmul.getSide(1).matrix->get());
    auto weight = source.value.getDefiningOp<DequantizeOp>();
    if (!weight || source.columns.count || matmul->use_empty() ||
        isa<DecodingMatmulOp>(*matmul))
      continue;
    if (auto why = decode(matmul, weight, source.transposed, gpu))
      obstacles[weight] = *why;
  }
  eraseDeadOps(function);

  for (Operation &op : function.front()) {
    // An expert's function is checked by itself.
    if (isFree(&op) || isa<MapOp>(op))
      continue;
    for (OpOperand &operand : op.getOpOperands()) {
      BlockArgument argument = findArrangedArgument(operand.get());
      if (!argument)
        continue;
      std::optional<std::string> why = checkArrangedUse(operand);
      if (!why)
        continue;
      if (obstacles.contains(&op))
        why = "no product can decode this weight, because " + obstacles[&op];
      return emitError(op.getLoc())
             << "cannot read '"
             << getArgumentInfo(function, argument.getArgNumber()).name
             << "', which is " << getName(getBufferLayout(argument).arranged)
             << ": " << *why;
    }
  }
  return success();
}

namespace {
struct DecodeWeightsPass
    : kernel::impl::KernelDecodeWeightsBase<DecodeWeightsPass> {
  using KernelDecodeWeightsBase::KernelDecodeWeightsBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (getLastStep(function) != FusionStep::Decompose)
      return;
    const Gpu *gpu = getTarget(function, target);
    if (!gpu || failed(decodeWeights(function, *gpu)))
      signalPassFailure();
  }
};
} // namespace
