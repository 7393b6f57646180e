//===- Decompose.cpp - Cutting up what no single launch can do ------------===//

#include "Fusion.h"
#include "WideProducts.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELDECOMPOSE
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

namespace {

class Decomposer {
public:
  Decomposer(Operation *op, const Gpu &gpu) : b(op->getLoc(), op), gpu(gpu) {}

  void visit(Operation *op) {
    Operation *before = op->getPrevNode();
    TypeSwitch<Operation *>(op)
        .Case<GatedMlpOp, QuantizeOp, SumRowsOp, RmsNormBackwardOp,
              LayerNormBackwardOp>([&](auto op) { cut(op); });

    // A written schedule goes to each part that can take its kind.
    Attribute schedule = op->getAttr(KernelDialect::kScheduleAttrName);
    if (schedule && isa<GatedMlpOp>(op))
      for (Operation *part = op->getPrevNode(); part != before;
           part = part->getPrevNode())
        if (isProduct(part))
          part->setAttr(KernelDialect::kScheduleAttrName, schedule);
  }

private:
  RankedTensorType getFloats(ArrayRef<int64_t> shape) {
    return RankedTensorType::get(shape, b.getF32Type());
  }

  /// The scale of a whole tensor takes two launches: maxima of its parts, which
  /// fuse into the producer, and the cast, whose every block finds the largest.
  std::pair<Value, Value> quantize(Value x, Type code, Type scale,
                                   kernel::Block block, Recipe recipe) {
    auto type = cast<RankedTensorType>(x.getType());
    Type codes = type.clone(code);
    Type scales = type.clone(getScaleShape(type.getShape(), block), scale);
    Operation *op;
    if (block == kernel::Block{kAll, kAll}) {
      int64_t parts = llvm::alignDown(4 * gpu.sms, 128);
      Value maxima = PartialAmaxOp::create(b, getFloats({1, parts}), x);
      op = QuantizeByOp::create(b, codes, scales, x, maxima, recipe);
    } else {
      op = QuantizeOp::create(b, codes, scales, x, block, recipe);
    }
    return {op->getResult(0), op->getResult(1)};
  }

  /// The two zero points of a byte may come from different thread blocks. So
  /// they are first stored as i8, and a second launch packs them.
  void packZeroPoints(QuantizeOp op) {
    TypedValue<RankedTensorType> zero = op.getZero();
    RankedTensorType type = zero.getType();
    if (type.getElementTypeBitWidth() == 8)
      return;
    zero.setType(type.clone(b.getI8Type()));
    b.setInsertionPointAfter(op);
    auto packed = CopyOp::create(b, type, zero);
    zero.replaceUsesWithIf(packed, [&](OpOperand &use) {
      return use.getOwner() != packed && !isa<DequantizeOp>(use.getOwner());
    });
  }

  void cut(QuantizeOp op) {
    if (op.getZero())
      return packZeroPoints(op);
    if (op.getBlock() != kernel::Block{kAll, kAll})
      return;
    auto [codes, scales] = quantize(
        op.getInput(), getElementTypeOrSelf(op.getOutput()),
        getElementTypeOrSelf(op.getScales()), op.getBlock(), op.getRecipe());
    op->replaceAllUsesWith(ValueRange{codes, scales});
  }

  void cut(GatedMlpOp op) {
    // Both of the first two products read one quantized copy of x.
    DenseMap<Value, std::pair<Value, Value>> quantized;
    auto multiply = [&](Value x, ScaledOperand weight) -> Value {
      auto type = cast<RankedTensorType>(x.getType());
      SmallVector<int64_t> shape(type.getShape());
      shape.back() = cast<ShapedType>(weight.value.getType()).getDimSize(1);
      if (!weight.scale)
        return MatmulOp::create(b, type.clone(shape), x, weight.value);
      kernel::Block block = *op.getActivationBlock();
      if (!quantized.contains(x))
        quantized[x] = quantize(x, b.getType<Float8E4M3FNType>(),
                                b.getF32Type(), block, op.getRecipe());
      auto [codes, scales] = quantized[x];
      return ScaledMatmulOp::create(b, type.clone(shape), codes, scales,
                                    weight.value, weight.scale, block,
                                    weight.block, op.getFastAccum());
    };
    Value gate = multiply(op.getInput(), op.getGate());
    Value up = multiply(op.getInput(), op.getUp());
    Value y =
        GatedActOp::create(b, gate.getType(), gate, up, op.getActivation());
    op.getOutput().replaceAllUsesWith(
        op.getDownWeight() ? multiply(y, op.getDown()) : y);
  }

  /// A sum over rows takes two launches too. A fixed number of thread blocks
  /// each add up their own rows, so the order never varies and nothing is
  /// atomic.
  void sumInParts(Value total, Value input, Value x = {}, Value rstd = {},
                  Value mean = {}, IntegerAttr group = {}) {
    if (!total || total.use_empty())
      return;
    int64_t columns = cast<ShapedType>(input.getType()).getShape().back();
    int64_t width = cast<ShapedType>(total.getType()).getNumElements();
    Value parts = PartialSumsOp::create(
        b, getFloats({2 * gpu.sms * (columns / width), width}), input, x, rstd,
        mean, group);
    total.replaceAllUsesWith(SumRowsOp::create(b, total.getType(), parts));
  }

  void cut(SumRowsOp op) {
    if (op.getType().hasStaticShape())
      sumInParts(op, op.getInput());
  }

  void cut(RmsNormBackwardOp op) {
    sumInParts(op.getWeightGrad(), op.getOutputGrad(), op.getInput(),
               op.getRstd(), {}, op.getGroupAttr());
  }

  void cut(LayerNormBackwardOp op) {
    sumInParts(op.getWeightGrad(), op.getOutputGrad(), op.getInput(),
               op.getRstd(), op.getMean());
  }

  ImplicitLocOpBuilder b;
  const Gpu &gpu;
};

struct DecomposePass : kernel::impl::KernelDecomposeBase<DecomposePass> {
  using KernelDecomposeBase::KernelDecomposeBase;

  static LogicalResult decompose(func::FuncOp function, const Gpu &gpu) {
    mlir::Block &body = function.front();
    // Splits move through the parts of a gated MLP, but not through the rest.
    for (auto mlp : llvm::make_early_inc_range(body.getOps<GatedMlpOp>())) {
      Decomposer(mlp, gpu).visit(mlp);
      mlp.erase();
    }
    if (failed(dissolveColumns(function)))
      return failure();
    lookUpRepeats(body);
    narrowProducts(body);
    for (Operation &op : llvm::make_early_inc_range(body))
      Decomposer(&op, gpu).visit(&op);
    eraseDeadOps(function);
    return success();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Gpu *gpu = getTarget(function, target);
    if (!gpu ||
        failed(takeStep(function, FusionStep::Decompose, [&](const Sizes &) {
          return decompose(function, *gpu);
        })))
      signalPassFailure();
  }
};

} // namespace
