//===- Interpreter.cpp - Runs an entry's ops in order ---------------------===//

#include "Ops.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Reference/Reference.h"
#include "kiln/Runtime/Support.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <unistd.h>

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln::reference {

ElementType getElementType(Type type) {
  return llvm::TypeSwitch<Type, ElementType>(getElementTypeOrSelf(type))
      .Case([](BFloat16Type) { return ElementType::BF16; })
      .Case([](Float16Type) { return ElementType::F16; })
      .Case([](Float8E4M3FNType) { return ElementType::F8E4M3FN; })
      .Case([](Float8E5M2Type) { return ElementType::F8E5M2; })
      .Default(ElementType::F32);
}

namespace {

template <typename T>
class Interpreter {
public:
  using Values = std::shared_ptr<Matrix<T>>;

  Interpreter(const Call &call, const Sizes &sizes)
      : call(call), sizes(sizes) {}

  /// If `observed` is not empty, later ops see it in place of the results.
  Expected<std::vector<Values>> run(ArrayRef<Tensor> observed = {}) {
    func::FuncOp entry = call.entry;
    Operation *terminator = entry.front().getTerminator();
    DenseMap<Value, Operation *> lastUsers;
    for (Operation &op : entry.front())
      for (Value operand : op.getOperands())
        lastUsers[operand] = &op;

    std::vector<Values> results(entry.getNumResults());
    for (Operation &op : entry.front().without_terminator()) {
      if (!dispatch(&op))
        return makeError("the reference runs programs as users write them, and "
                         "has no '{0}'",
                         op.getName().getStringRef());
      for (auto [index, value] : llvm::enumerate(terminator->getOperands()))
        if (value.getDefiningOp() == &op)
          results[index] = values[value];
      for (auto [value, tensor] :
           llvm::zip(terminator->getOperands(), observed))
        if (value.getDefiningOp() == &op && !value.hasOneUse())
          copy(tensor, out(value));
      for (Value operand : op.getOperands())
        if (lastUsers[operand] == &op)
          values.erase(operand);
    }
    for (auto [result, value] : llvm::zip(results, terminator->getOperands()))
      if (!result)
        result = std::make_shared<Matrix<T>>(in(value));
    return results;
  }

private:
  Matrix<T> &out(Value value) {
    SmallVector<int64_t> shape = sizes.getShape(value, call.m);
    int64_t columns = shape.empty() ? 1 : shape.pop_back_val();
    return *(values[value] =
                 std::make_shared<Matrix<T>>(getElementType(value.getType()),
                                             llvm::product_of(shape), columns));
  }

  /// An argument is widened only while it is needed.
  const Matrix<T> &in(Value value) {
    if (!values.contains(value))
      copy(call.arguments[cast<BlockArgument>(value).getArgNumber()],
           out(value));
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
          raised.set(i, std::fmax(std::fmax(-x[i].low, x[i].high), 1.0f));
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

  /// One of a gated MLP's products.
  Matrix<T> project(GatedMlpOp op, const Matrix<T> &x, ScaledOperand weight) {
    Matrix<T> y(x.type, x.rows, in(weight.value).columns);
    if (!weight.scale) {
      multiply(Accumulation::Halves, x, in(weight.value), y);
      return y;
    }
    kernel::Block block = *op.getActivationBlock();
    Matrix<T> codes(ElementType::F8E4M3FN, x.rows, x.columns);
    Matrix<T> scales(ElementType::F32, countBlocks(x.rows, block.rows),
                     countBlocks(x.columns, block.columns));
    Ops<T>::quantize(block, op.getRecipe(), x, codes, scales);
    multiplyScaled(op.getFastAccum(), {block, codes, scales}, scaled(weight),
                   y);
    return y;
  }

  void visit(GatedMlpOp op) {
    const Matrix<T> &x = in(op.getInput());
    Matrix<T> gate = project(op, x, op.getGate());
    Matrix<T> hidden(x.type, gate.rows, gate.columns);
    Ops<T>::gatedAct(op.getActivation(), gate, project(op, x, op.getUp()),
                     hidden);
    out(op.getOutput()) = op.getDownWeight() ? project(op, hidden, op.getDown())
                                             : std::move(hidden);
  }

  const Call &call;
  const Sizes &sizes;
  DenseMap<Value, Values> values;
};

} // namespace

static Error verifyTensors(const Call &call, const Sizes &sizes,
                           ValueRange values, ArrayRef<Tensor> tensors) {
  if (values.size() != tensors.size())
    return makeError("expected {0} tensors, not {1}", values.size(),
                     tensors.size());
  for (auto [value, tensor] : llvm::zip(values, tensors)) {
    std::string wanted = runtime::formatType(sizes.getShape(value, call.m),
                                             getElementType(value.getType()));
    if (tensor.formatType() != wanted)
      return makeError("expected a tensor of {0}, not {1}", wanted,
                       tensor.formatType());
  }
  return Error::success();
}

/// Refuses a call whose largest step would not fit in memory.
static Error verifyMemory(const Call &call, const Sizes &sizes) {
  // Two f32 ends, and as much again for a product's sums and for the results.
  constexpr double kBytesPerElement = 16;
  double memory = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (Operation &op : func::FuncOp(call.entry).front()) {
    double bytes = 0;
    for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
      bytes +=
          llvm::product_of(sizes.getShape(value, call.m), kBytesPerElement);
    if (bytes > memory)
      return makeError("the reference needs about {0:F0} MiB for '{1}', and "
                       "this machine has {2:F0} MiB; use smaller sizes",
                       bytes / 0x1p20, op.getName().getStringRef(),
                       memory / 0x1p20);
  }
  return Error::success();
}

static ValueRange getReturned(func::FuncOp entry) {
  return entry.front().getTerminator()->getOperands();
}

static Expected<Sizes> prepare(const Call &call) {
  func::FuncOp entry = call.entry;
  FailureOr<Sizes> sizes = Sizes::infer(entry);
  if (failed(sizes))
    return makeError("the sizes of @{0} cannot be derived", entry.getName());
  if (Error error =
          verifyTensors(call, *sizes, entry.getArguments(), call.arguments))
    return error;
  if (Error error = verifyMemory(call, *sizes))
    return error;
  return std::move(*sizes);
}

Expected<std::vector<Tensor>> evaluate(const Call &call) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  auto values = Interpreter<float>(call, *sizes).run();
  if (!values)
    return values.takeError();
  std::vector<Tensor> results;
  for (auto [matrix, value] : llvm::zip(*values, getReturned(call.entry)))
    copy(*matrix,
         results.emplace_back(matrix->type, sizes->getShape(value, call.m)));
  return results;
}

Expected<std::vector<Expectation>> expect(const Call &call) {
  Expected<std::vector<Tensor>> values = evaluate(call);
  if (!values)
    return values.takeError();
  Sizes sizes = llvm::cantFail(prepare(call));
  auto allowed = llvm::cantFail(Interpreter<Interval>(call, sizes).run());
  std::vector<Expectation> results;
  for (auto [value, intervals] : llvm::zip(*values, allowed)) {
    std::optional<Tensor> bound = getBound(value, *intervals);
    results.push_back({std::move(value), std::move(bound)});
  }
  return results;
}

Expected<std::vector<Comparison>> check(const Call &call,
                                        ArrayRef<Tensor> results) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  if (Error error =
          verifyTensors(call, *sizes, getReturned(call.entry), results))
    return error;
  auto expected = Interpreter<float>(call, *sizes).run(results);
  if (!expected)
    return expected.takeError();
  auto allowed =
      llvm::cantFail(Interpreter<Interval>(call, *sizes).run(results));

  std::vector<Comparison> comparisons;
  for (auto [index, result] : llvm::enumerate(results)) {
    bool isCodes = isFP8(getReturned(call.entry)[index].getType()) &&
                   isa_and_present<QuantizeOp, QuantizeStaticOp>(
                       getReturned(call.entry)[index].getDefiningOp());
    comparisons.push_back(
        compare(result, *(*expected)[index], *allowed[index], isCodes));
    comparisons.back().name = getResultInfo(call.entry, index).name;
  }
  return comparisons;
}

} // namespace kiln::reference
