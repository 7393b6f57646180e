//===- Interpreter.cpp - Runs an entry's ops in order ---------------------===//

#include "Interpreter.h"

#include "Ops.h"
#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Runtime/Support.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::makeError;
using llvm::Error;

namespace kiln::reference {

ElementType getElementType(Type type) {
  // A mask is held as f32.
  const ElementInfo *info = findElementInfo(type);
  return info ? info->type : ElementType::F32;
}

namespace {

template <typename T>
class Interpreter {
public:
  Interpreter(const Call &call, const Sizes &sizes, Reached<T> reached)
      : call(call), sizes(sizes), reached(reached) {
    for (Operation &op : func::FuncOp(call.entry).front())
      for (Value operand : op.getOperands())
        lastUsers[operand] = &op;
  }

  /// False if there is no such op.
  bool run(Operation *op) {
    if (isa<func::ReturnOp>(op)) {
      for (Value operand : op->getOperands())
        in(operand);
      return true;
    }
    if (!dispatch(op))
      return false;
    for (Value result : op->getResults())
      reached({result}, *values[result]);
    for (Value operand : op->getOperands())
      if (lastUsers[operand] == op)
        values.erase(operand);
    return true;
  }

private:
  using Step = Point::Step;

  Matrix<T> &out(Value value) {
    SmallVector<int64_t> shape = sizes.getShape(value, call.m);
    int64_t columns = shape.empty() ? 1 : shape.pop_back_val();
    return *(values[value] =
                 std::make_unique<Matrix<T>>(getElementType(value.getType()),
                                             llvm::product_of(shape), columns));
  }

  /// An argument is widened only while it is needed.
  const Matrix<T> &in(Value value) {
    if (!values.contains(value)) {
      copy(call.arguments[cast<BlockArgument>(value).getArgNumber()],
           out(value));
      reached({value}, *values[value]);
    }
    return *values[value];
  }

  const Matrix<T> *maybeIn(Value value) { return value ? &in(value) : nullptr; }
  Matrix<T> *maybeOut(Value value) { return value ? &out(value) : nullptr; }

  bool dispatch(Operation *op) {
    return llvm::TypeSwitch<Operation *, bool>(op)
        .template Case<RmsNormOp, LayerNormOp, RmsNormBackwardOp,
                       LayerNormBackwardOp, GatedActOp, GatedActBackwardOp,
                       GatedMlpOp, QuantizeOp, QuantizeStaticOp, DequantizeOp,
                       MatmulOp, ScaledMatmulOp, TransposeOp, BroadcastOp,
                       SumRowsOp, arith::ConstantOp>([&](auto op) {
          visit(op);
          return true;
        })
        .Case([&](arith::CmpFOp op) {
          return elementwise(op, stringifyEnum(op.getPredicate()), op);
        })
        .Case([&](math::SincosOp op) {
          return elementwise(op, "sin", op.getSin()) &&
                 elementwise(op, "cos", op.getCos());
        })
        .Default([&](Operation *op) {
          return op->getNumResults() == 1 && op->getNumRegions() == 0 &&
                 elementwise(op, op->getName().stripDialect(),
                             op->getResult(0));
        });
  }

  bool elementwise(Operation *op, StringRef name, Value result) {
    SmallVector<const Matrix<T> *> operands;
    for (Value operand : op->getOperands())
      operands.push_back(&in(operand));
    return applyElementwise<T>(name, operands, out(result));
  }

  void visit(arith::ConstantOp op) {
    auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
    APFloat value = splat ? splat.getSplatValue<APFloat>()
                          : cast<FloatAttr>(op.getValue()).getValue();
    Matrix<T> scalar(ElementType::F32, 1, 1);
    scalar.set(0, value.convertToFloat());
    Ops<T>::broadcast(scalar, out(op));
  }

  void visit(RmsNormOp op) {
    const Matrix<T> &x = in(op.getInput());
    Ops<T>::norm({.eps = op.getEps(),
                  .offset = op.getOffset(),
                  .group = op.getGroup().value_or(x.columns),
                  .roundBeforeWeight = op.getRoundBeforeWeight()},
                 x, maybeIn(op.getWeight()), maybeIn(op.getBias()),
                 out(op.getOutput()), nullptr, maybeOut(op.getRstd()));
  }

  void visit(LayerNormOp op) {
    const Matrix<T> &x = in(op.getInput());
    Ops<T>::norm({.centred = true, .eps = op.getEps(), .group = x.columns}, x,
                 maybeIn(op.getWeight()), maybeIn(op.getBias()),
                 out(op.getOutput()), maybeOut(op.getMean()),
                 maybeOut(op.getRstd()));
  }

  void visit(RmsNormBackwardOp op) {
    const Matrix<T> &x = in(op.getInput());
    Ops<T>::normBackward(
        {.offset = op.getOffset(), .group = op.getGroup().value_or(x.columns)},
        in(op.getOutputGrad()), x, maybeIn(op.getWeight()), nullptr,
        in(op.getRstd()), out(op.getInputGrad()), maybeOut(op.getWeightGrad()));
  }

  void visit(LayerNormBackwardOp op) {
    const Matrix<T> &x = in(op.getInput());
    Ops<T>::normBackward({.centred = true, .group = x.columns},
                         in(op.getOutputGrad()), x, maybeIn(op.getWeight()),
                         &in(op.getMean()), in(op.getRstd()),
                         out(op.getInputGrad()), maybeOut(op.getWeightGrad()));
  }

  void visit(GatedActOp op) {
    Ops<T>::gatedAct(op.getActivation(), in(op.getGate()), in(op.getUp()),
                     out(op.getOutput()));
  }

  void visit(GatedActBackwardOp op) {
    Ops<T>::gatedActBackward(op.getActivation(), in(op.getOutputGrad()),
                             in(op.getGate()), in(op.getUp()),
                             out(op.getGateGrad()), out(op.getUpGrad()));
  }

  void visit(QuantizeOp op) {
    Ops<T>::quantize(op.getBlock(), op.getRecipe(), in(op.getInput()),
                     out(op.getOutput()), out(op.getScales()));
  }

  void visit(QuantizeStaticOp op) {
    Ops<T>::quantizeStatic(op.getReciprocal(), in(op.getInput()),
                           in(op.getScale()), out(op.getOutput()));
  }

  void visit(DequantizeOp op) {
    Ops<T>::dequantize(op.getBlock(), in(op.getInput()), in(op.getScales()),
                       out(op.getOutput()));
  }

  void visit(TransposeOp op) {
    Ops<T>::transpose(in(op.getInput()), out(op.getOutput()));
  }

  void visit(BroadcastOp op) {
    Ops<T>::broadcast(in(op.getInput()), out(op.getOutput()));
  }

  void visit(SumRowsOp op) {
    Ops<T>::sumRows(in(op.getInput()), out(op.getOutput()));
  }

  void visit(MatmulOp op) {
    multiply(Accumulation::Halves, in(op.getLhs()), in(op.getRhs()),
             out(op.getOutput()));
  }

  /// An FP8 operand of a product.
  struct Scaled {
    kernel::Block block;
    const Matrix<T> &codes, &scales;

    Matrix<T> dequantize() const {
      Matrix<T> result(ElementType::F32, codes.rows, codes.columns);
      Ops<T>::dequantize(block, codes, scales, result);
      return result;
    }

    /// The most that an element weighs, with or without its code and its scale.
    Matrix<float> getReach() const {
      auto raise = [](const Matrix<Interval> &x) {
        Matrix<float> raised(ElementType::F32, x.rows, x.columns);
        for (int64_t i = 0; i < x.size(); ++i)
          raised.set(i, x[i].isNaN() ? NAN
                                     : std::max({-x[i].low, x[i].high, 1.0f}));
        return raised;
      };
      Matrix<float> reach(ElementType::F32, codes.rows, codes.columns);
      Ops<float>::dequantize(block, raise(codes), raise(scales), reach);
      return reach;
    }
  };

  Scaled scaled(ScaledOperand operand) {
    return {operand.block, in(operand.value), in(operand.scale)};
  }

  static void multiplyScaled(bool fastAccum, Scaled a, Scaled b, Matrix<T> &y) {
    multiply(fastAccum ? Accumulation::FastFP8 : Accumulation::FP8,
             a.dequantize(), b.dequantize(), y);
    if constexpr (std::is_same_v<T, Interval>)
      allowOverflow(a.getReach(), b.getReach(), y);
  }

  void visit(ScaledMatmulOp op) {
    multiplyScaled(op.getFastAccum(), scaled(op.getScaledLhs()),
                   scaled(op.getScaledRhs()), out(op.getOutput()));
  }

  /// The left operand of a gated MLP's products.
  struct Activations {
    const Matrix<T> &values;
    Step codesStep, scalesStep;
    /// Made for the first FP8 weight.
    std::optional<Matrix<T>> codes = {}, scales = {};
  };

  Scaled quantize(GatedMlpOp op, Activations &x) {
    kernel::Block block = *op.getActivationBlock();
    if (!x.codes) {
      int64_t rows = x.values.rows, columns = x.values.columns;
      x.codes.emplace(ElementType::F8E4M3FN, rows, columns);
      x.scales.emplace(ElementType::F32, countBlocks(rows, block.rows),
                       countBlocks(columns, block.columns));
      Ops<T>::quantize(block, op.getRecipe(), x.values, *x.codes, *x.scales);
      reached({op, x.codesStep}, *x.codes);
      reached({op, x.scalesStep}, *x.scales);
    }
    return {block, *x.codes, *x.scales};
  }

  Matrix<T> project(GatedMlpOp op, Activations &x, ScaledOperand weight) {
    Matrix<T> y(x.values.type, x.values.rows, in(weight.value).columns);
    if (weight.scale)
      multiplyScaled(op.getFastAccum(), quantize(op, x), scaled(weight), y);
    else
      multiply(Accumulation::Halves, x.values, in(weight.value), y);
    return y;
  }

  void visit(GatedMlpOp op) {
    Activations x{in(op.getInput()), Step::InputCodes, Step::InputScales};
    Matrix<T> gate = project(op, x, op.getGate());
    reached({op, Step::Gate}, gate);
    Matrix<T> up = project(op, x, op.getUp());
    reached({op, Step::Up}, up);
    Matrix<T> hidden(gate.type, gate.rows, gate.columns);
    Ops<T>::gatedAct(op.getActivation(), gate, up, hidden);
    if (!op.getDownWeight()) {
      out(op.getOutput()) = std::move(hidden);
      return;
    }
    reached({op, Step::Hidden}, hidden);
    Activations h{hidden, Step::HiddenCodes, Step::HiddenScales};
    out(op.getOutput()) = project(op, h, op.getDown());
  }

  const Call &call;
  const Sizes &sizes;
  Reached<T> reached;
  DenseMap<Value, Operation *> lastUsers;
  DenseMap<Value, std::unique_ptr<Matrix<T>>> values;
};

} // namespace

Error interpret(const Call &call, const Sizes &sizes, Reached<float> specified,
                Reached<Interval> allowed) {
  Interpreter<float> floats(call, sizes, specified);
  Interpreter<Interval> intervals(call, sizes, allowed);
  for (Operation &op : func::FuncOp(call.entry).front())
    if (!floats.run(&op) || (allowed && !intervals.run(&op)))
      return makeError("the reference runs programs as users write them, and "
                       "has no '{0}'",
                       op.getName().getStringRef());
  return Error::success();
}

} // namespace kiln::reference
