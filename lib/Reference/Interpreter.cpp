//===- Interpreter.cpp - Runs an entry's ops in order ---------------------===//

#include "Interpreter.h"

#include "Layer.h"
#include "Ops.h"
#include "Routing.h"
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
  Interpreter(const Call &call, const Sizes &sizes, Reached<T> observer,
              Shown shown = nullptr)
      : Interpreter(call.entry, sizes, call.m, observer) {
    arguments = call.arguments;
    this->shown = shown;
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
    // The weights of `route` follow from its ids, so it has shown those.
    for (Value result : op->getResults().drop_front(isa<RouteOp>(op)))
      reached({result}, *values[result]);
    for (Value operand : op->getOperands())
      if (lastUsers[operand] == op)
        values.erase(operand);
    return true;
  }

private:
  using Step = Point::Step;

  Interpreter(func::FuncOp function, const Sizes &sizes, int64_t m,
              Reached<T> observer)
      : sizes(sizes), m(m), observer(observer) {
    for (Operation &op : function.front())
      for (Value operand : op.getOperands())
        lastUsers[operand] = &op;
  }

  void reached(Point point, Matrix<T> &matrix) {
    if (!expert)
      return observer(point, matrix, {});
    Type type = point.value.getType();
    if (!ExpertsOp::isRows(type) || cast<ShapedType>(type).getRank() != 2)
      return;
    point.within = expert->op;
    observer(point, matrix, expert->share.slots);
    point.isShared = true;
    observer(point, matrix, expert->share.rows);
  }

  Matrix<T> &out(Value value) {
    SmallVector<int64_t> shape = sizes.getShape(value, m);
    int64_t columns = shape.empty() ? 1 : shape.pop_back_val();
    return *(values[value] =
                 std::make_unique<Matrix<T>>(getElementType(value.getType()),
                                             llvm::product_of(shape), columns));
  }

  /// An argument is widened only while it is needed.
  const Matrix<T> &in(Value value) {
    if (!values.contains(value)) {
      unsigned number = cast<BlockArgument>(value).getArgNumber();
      if (expert)
        expert->caller.pass(*expert, number, out(value));
      else
        copy(arguments[number], out(value));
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
                       SumRowsOp, RouteOp, arith::ConstantOp>([&](auto op) {
          visit(op);
          return true;
        })
        .Case([&](ExpertsOp op) { return visit(op); })
        .template Case<SplitOp, ConcatOp, ActivationOp, ActivationBackwardOp,
                       RopeOp, CacheWriteOp>([&](auto op) {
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
    Attribute value = splat ? splat.getSplatValue<Attribute>() : op.getValue();
    auto integer = dyn_cast<IntegerAttr>(value);
    Matrix<T> scalar(ElementType::F32, 1, 1);
    scalar.set(0, integer ? static_cast<float>(integer.getInt())
                          : cast<FloatAttr>(value).getValue().convertToFloat());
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
    Quantization<T>::quantize(op.getBlock(), op.getRecipe(), in(op.getInput()),
                              maybeIn(op.getGlobal()), out(op.getOutput()),
                              out(op.getScales()), maybeOut(op.getZero()));
  }

  void visit(QuantizeStaticOp op) {
    Quantization<T>::quantizeStatic(op.getReciprocal(), in(op.getInput()),
                                    in(op.getScale()), out(op.getOutput()));
  }

  void visit(DequantizeOp op) {
    Quantization<T>::dequantize(op.getBlock(), in(op.getInput()),
                                in(op.getScales()), maybeIn(op.getZero()),
                                maybeIn(op.getGlobal()), out(op.getOutput()));
  }

  void visit(TransposeOp op) {
    Ops<T>::transpose(in(op.getInput()), out(op.getOutput()));
  }

  void visit(BroadcastOp op) {
    if (!op.hasSeveralRows())
      return Ops<T>::broadcast(in(op.getInput()), out(op.getOutput()));
    Layer<T>::repeat(in(op.getInput()), sizes.getShape(op.getInput(), m),
                     sizes.getShape(op.getOutput(), m), out(op.getOutput()));
  }

  void visit(SplitOp op) {
    int64_t first = 0, step = op.getInterleaved() ? op.getNumResults() : 1;
    for (Value value : op.getParts()) {
      Matrix<T> &part = out(value);
      Layer<T>::takeColumns(in(op.getInput()), first, step, part);
      first += op.getInterleaved() ? 1 : part.columns;
    }
  }

  void visit(ConcatOp op) {
    Matrix<T> &y = out(op.getOutput());
    int64_t first = 0;
    for (Value part : op.getParts()) {
      Layer<T>::putColumns(in(part), first, y);
      first += in(part).columns;
    }
  }

  void visit(ActivationOp op) {
    Ops<T>::activation(op.getActivation(), in(op.getInput()),
                       out(op.getOutput()));
  }

  void visit(ActivationBackwardOp op) {
    Ops<T>::activationBackward(op.getActivation(), in(op.getOutputGrad()),
                               in(op.getInput()), out(op.getInputGrad()));
  }

  /// A matrix holds f32, so an entry's argument is read as it is stored.
  std::vector<int64_t> getIntegers(Value value) {
    const Matrix<T> &rounded = in(value);
    auto argument = dyn_cast<BlockArgument>(value);
    std::vector<int64_t> integers;
    integers.reserve(rounded.size());
    for (int64_t i = 0; i < rounded.size(); ++i)
      integers.push_back(
          argument && !expert
              ? arguments[argument.getArgNumber()].getInteger(i)
              : static_cast<int64_t>(
                    std::clamp(Interval(rounded[i]).high, -0x1p62F, 0x1p62F)));
    return integers;
  }

  void visit(RopeOp op) {
    Layer<T>::rope({op.getHead(), op.getInterleaved(), op.getRoundProducts()},
                   in(op.getInput()), in(op.getTable()),
                   getIntegers(op.getPositions()), out(op.getOutput()));
  }

  void visit(CacheWriteOp op) {
    auto parts = llvm::map_to_vector(op.getParts(),
                                     [&](Value part) { return &in(part); });
    Matrix<T> &cache = out(op.getOutput());
    cache = in(op.getCache());
    Layer<T>::writeCache({op.getPages(), op.getPageTokens(), op.getHeads(),
                          op.getHeadSize(), op.getHeadsFirst()},
                         parts, getIntegers(op.getSlots()), cache);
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
      Quantization<T>::dequantize(block, codes, scales, nullptr, nullptr,
                                  result);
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
      Quantization<float>::dequantize(block, raise(codes), raise(scales),
                                      nullptr, nullptr, reach);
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
      Quantization<T>::quantize(block, op.getRecipe(), x.values, nullptr,
                                *x.codes, *x.scales, nullptr);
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

  void visit(RouteOp op) {
    Routing routing = op.getRouting();
    const Matrix<T> &logits = in(op.getLogits());
    Matrix<T> s = Experts<T>::score(routing.score, logits);
    std::optional<Matrix<float>> theirs;
    if (shown)
      theirs = shown({op.getIds()});
    Matrix<T> &ids = out(op.getIds());
    Experts<T>::choose(routing, logits, s, maybeIn(op.getBias()),
                       theirs ? &*theirs : nullptr, ids);
    reached({op.getIds()}, ids);
    Experts<T>::weigh(routing, s, ids, out(op.getWeights()));
  }

  /// One expert's call of the function that `op` maps.
  struct Expert {
    Interpreter &caller;
    ExpertsOp op;
    func::FuncOp function;
    int64_t number;
    const Share &share;
  };

  /// Fills an argument of that call. Only the one expert's tensor is widened.
  void pass(Expert call, unsigned number, Matrix<T> &argument) {
    Value input = call.op.getInputs()[number];
    int64_t first = call.number * argument.size();
    if (ExpertsOp::isRows(call.function.getArgumentTypes()[number])) {
      const Matrix<T> &all = in(input);
      argument.gather(call.share.rows, [&](int64_t i) { return all[i]; });
    } else if (auto stored = dyn_cast<BlockArgument>(input)) {
      argument.assign(arguments[stored.getArgNumber()], first);
    } else {
      const Matrix<T> &all = in(input);
      for (int64_t i = 0; i < argument.size(); ++i)
        argument.set(i, all[first + i]);
    }
  }

  bool visit(ExpertsOp op) {
    func::FuncOp function = op.getFunction();
    FailureOr<Sizes> inside = Sizes::infer(function);
    if (failed(inside))
      return false;
    for (OpOperand *rows : op.getRowOperands())
      in(rows->get());
    Matrix<T> &y = out(op.getOutput());
    std::vector<Share> shares =
        op.getIds() ? Experts<T>::shareByIds(in(op.getIds()), op.getFirst(),
                                             op.getNumExperts())
                    : Experts<T>::shareByCounts(in(op.getCounts()),
                                                y.rows / op.getNumExperts());

    Value returned = function.front().getTerminator()->getOperand(0);
    auto results = Matrix<T>::unspecified(getElementType(returned.getType()),
                                          y.rows * op.getNumSlots(), y.columns);
    for (auto [number, share] : llvm::enumerate(shares)) {
      if (share.rows.empty())
        continue;
      Interpreter callee(function, *inside, share.rows.size(), observer);
      callee.expert.emplace(*this, op, function, number, share);
      for (Operation &step : function.front())
        if (!callee.run(&step))
          return false;
      results.scatter(callee.in(returned), share.slots);
    }
    if (op.getIds())
      Experts<T>::combine(results, in(op.getIds()), in(op.getWeights()), y);
    else
      y = std::move(results);
    return true;
  }

  const Sizes &sizes;
  int64_t m;
  Reached<T> observer;
  Shown shown = nullptr;
  /// An entry has arguments, and a mapped function an expert.
  ArrayRef<runtime::Tensor> arguments;
  std::optional<Expert> expert;
  DenseMap<Value, Operation *> lastUsers;
  DenseMap<Value, std::unique_ptr<Matrix<T>>> values;
};

} // namespace

Error interpret(const Call &call, const Sizes &sizes, Reached<float> specified,
                Reached<Interval> allowed, Shown shown) {
  Interpreter<float> floats(call, sizes, specified);
  Interpreter<Interval> intervals(call, sizes, allowed, shown);
  for (Operation &op : func::FuncOp(call.entry).front())
    if (!floats.run(&op) || (allowed && !intervals.run(&op)))
      return makeError("the reference runs programs as users write them, and "
                       "has no '{0}'",
                       op.getName().getStringRef());
  return Error::success();
}

} // namespace kiln::reference
