//===- Reference.cpp - Results, bounds and verdicts of a whole call -------===//

#include "kiln/Reference/Reference.h"

#include "Interpreter.h"
#include "Ops.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Runtime/Support.h"

#include <unistd.h>

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln::reference {

//===----------------------------------------------------------------------===//
// Points
//===----------------------------------------------------------------------===//

runtime::Shape Point::getShape(const Sizes &sizes, int64_t m) const {
  if (auto experts = dyn_cast_if_present<ExpertsOp>(within)) {
    runtime::Shape shape = sizes.getShape(experts.getOutput(), m);
    shape.back() =
        Point{value, step}.getShape(*Sizes::infer(experts.getFunction()), 1)[1];
    if (experts.getIds() && !isShared)
      shape.insert(&shape.back(), experts.getNumSlots());
    return shape;
  }
  if (step == Step::Value)
    return sizes.getShape(value, m);
  auto op = value.getDefiningOp<GatedMlpOp>();
  SmallVector<int64_t> shape = sizes.getShape(op.getInput(), m);
  if (step != Step::InputCodes && step != Step::InputScales)
    shape.back() = sizes.getShape(op.getGateWeight(), m).back();
  if (step == Step::InputScales || step == Step::HiddenScales)
    return getScaleShape(shape, *op.getActivationBlock());
  return shape;
}

std::string Point::describe() const {
  constexpr const char *kSteps[] = {
      "result",     "input codes",   "input scales", "gate product",
      "up product", "hidden values", "hidden codes", "hidden scales"};
  auto result = dyn_cast<OpResult>(value);
  if (!result)
    return "argument " +
           std::to_string(cast<BlockArgument>(value).getArgNumber());
  Operation *op = result.getOwner();
  std::string text;
  llvm::raw_string_ostream out(text);
  if (op->getNumResults() > 1)
    out << "result " << result.getResultNumber();
  else
    out << "the " << kSteps[int(step)];
  out << " of " << op->getName();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    out << " at " << place.getLine() << ":" << place.getColumn();
  return text;
}

static ElementType getElementType(Point point) {
  using Step = Point::Step;
  if (point.step == Step::InputCodes || point.step == Step::HiddenCodes)
    return ElementType::F8E4M3FN;
  if (point.step == Step::InputScales || point.step == Step::HiddenScales)
    return ElementType::F32;
  return getElementType(point.value.getType());
}

static bool isQuantized(Point point) {
  return point.step == Point::Step::InputCodes ||
         point.step == Point::Step::HiddenCodes ||
         (isFP8(point.value.getType()) &&
          isa_and_present<QuantizeOp, QuantizeStaticOp>(
              point.value.getDefiningOp()));
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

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
    auto countBytes = [&](Value value) {
      return llvm::product_of(sizes.getShape(value, call.m), kBytesPerElement);
    };
    double bytes = 0;
    for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
      bytes += countBytes(value);
    // One expert is widened at a time, and each slot has a result.
    if (auto experts = dyn_cast<ExpertsOp>(op)) {
      for (OpOperand *tensor : experts.getExpertOperands())
        bytes -=
            countBytes(tensor->get()) * (1 - 1.0 / experts.getNumExperts());
      bytes += countBytes(experts) * experts.getNumSlots();
    }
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

static std::vector<Observation> observeResults(const Call &call, bool isFed) {
  std::vector<Observation> results;
  for (Value value : getReturned(call.entry))
    results.push_back({{value}, nullptr, isFed});
  return results;
}

namespace {
/// Runs a call past the tensors that a back end shows of it.
class Walk {
public:
  /// Takes the index of an observation, its specified values, and all that are
  /// allowed.
  using Visitor = function_ref<void(size_t, const Matrix<float> &,
                                    const Matrix<Interval> &)>;

  explicit Walk(ArrayRef<Observation> observations)
      : observations(observations) {
    for (auto [index, observation] : llvm::enumerate(observations))
      stops[getKey(observation.point)].indices.push_back(index);
  }

  /// Whether the points that are not observed hold their specified values too.
  bool isExact = false;

  Error run(const Call &call, const Sizes &sizes, Visitor visit) {
    size_t visited = 0;
    auto specified = [&](Point point, Matrix<float> &values,
                         ArrayRef<int64_t> rows) {
      if ((!isExact || point.isShared) && !stops.contains(getKey(point)))
        return;
      Stop &stop = stops[getKey(point)];
      if (point.within) {
        open(stop, point, sizes, call.m);
        stop.specified.scatter(values, rows);
        return feedRows(stop, values, rows);
      }
      stop.specified = values;
      if (const Observation *fed = findFed(stop);
          fed && fed->tensor && fits(*fed, values))
        copy(*fed->tensor, values);
    };
    auto judge = [&](Point point, Matrix<Interval> &values) {
      auto found = stops.find(getKey(point));
      if (found == stops.end())
        return;
      Stop stop = std::move(found->second);
      stops.erase(found);
      for (size_t index : stop.indices) {
        if (!fits(observations[index], stop.specified))
          return;
        visit(index, stop.specified, values);
        ++visited;
      }
      if (const Observation *fed = findFed(stop); fed && fed->tensor)
        copy(*fed->tensor, values);
      else if (fed || isExact)
        for (int64_t i = 0; i < values.size(); ++i)
          values.set(i, stop.specified[i]);
    };
    auto allowed = [&](Point point, Matrix<Interval> &values,
                       ArrayRef<int64_t> rows) {
      if (point.within) {
        if (auto found = stops.find(getKey(point)); found != stops.end()) {
          found->second.allowed.scatter(values, rows);
          feedRows(found->second, values, rows);
        }
        return;
      }
      // Its result comes last, so all that lies within `experts` is complete.
      if (Operation *experts = point.value.getDefiningOp<ExpertsOp>()) {
        for (const Observation &observation : observations) {
          auto found = stops.find(getKey(observation.point));
          if (observation.point.within != experts || found == stops.end())
            continue;
          open(found->second, observation.point, sizes, call.m);
          Matrix<Interval> whole = std::move(found->second.allowed);
          judge(observation.point, whole);
        }
      }
      judge(point, values);
    };
    auto shown = [&](Point point) -> std::optional<Matrix<float>> {
      auto found = stops.find(getKey(point));
      const Observation *fed =
          found == stops.end() ? nullptr : findFed(found->second);
      if (!fed && !isExact)
        return std::nullopt;
      Matrix<float> values = found->second.specified;
      if (fed && fed->tensor && fits(*fed, values))
        copy(*fed->tensor, values);
      return values;
    };
    if (Error error = interpret(call, sizes, specified, allowed, shown))
      return error;
    if (visited != observations.size())
      return makeError("the back end shows a tensor that @{0} does not compute",
                       func::FuncOp(call.entry).getName());
    return Error::success();
  }

private:
  struct Stop {
    SmallVector<size_t, 1> indices;
    Matrix<float> specified;
    /// Only within `experts`, where it is put together expert by expert.
    Matrix<Interval> allowed;
  };
  using Key = std::tuple<Value, unsigned, Operation *, unsigned>;

  static Key getKey(Point point) {
    return {point.value, unsigned(point.step), point.within, point.isShared};
  }

  /// Gives a stop within `experts` its matrices, unless it has them.
  static void open(Stop &stop, Point point, const Sizes &sizes, int64_t m) {
    if (stop.specified.columns)
      return;
    runtime::Shape shape = point.getShape(sizes, m);
    int64_t columns = shape.pop_back_val(), rows = llvm::product_of(shape);
    ElementType type = getElementType(point);
    stop.specified = Matrix<float>::unspecified(type, rows, columns);
    stop.allowed = Matrix<Interval>::unspecified(type, rows, columns);
  }

  template <typename T>
  void feedRows(const Stop &stop, Matrix<T> &values,
                ArrayRef<int64_t> rows) const {
    const Observation *fed = findFed(stop);
    if (fed && fed->tensor && fits(*fed, stop.specified))
      values.gather(rows, [&](int64_t i) { return fed->tensor->get(i); });
    else if (fed || isExact)
      values.gather(rows, [&](int64_t i) { return stop.specified[i]; });
  }

  static bool fits(const Observation &observation,
                   const Matrix<float> &values) {
    const Tensor *tensor = observation.tensor;
    return !tensor || (tensor->getNumElements() == values.size() &&
                       tensor->getElementType() == values.type);
  }

  const Observation *findFed(const Stop &stop) const {
    for (size_t index : stop.indices)
      if (observations[index].isFed)
        return &observations[index];
    return nullptr;
  }

  ArrayRef<Observation> observations;
  DenseMap<Key, Stop> stops;
};
} // namespace

static Tensor makeTensor(const Matrix<float> &values, ArrayRef<int64_t> shape) {
  Tensor tensor(values.type, shape);
  copy(values, tensor);
  return tensor;
}

Expected<std::vector<Tensor>> evaluate(const Call &call) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  ValueRange returned = getReturned(call.entry);
  std::vector<Tensor> results(returned.size());
  if (Error error = interpret(
          call, *sizes,
          [&](Point point, Matrix<float> &values, ArrayRef<int64_t>) {
            for (auto [value, result] : llvm::zip(returned, results))
              if (point == Point{value})
                result = makeTensor(values, point.getShape(*sizes, call.m));
          }))
    return error;
  // A matrix holds f32, which would round a large integer.
  for (auto [value, result] : llvm::zip(returned, results))
    if (auto argument = dyn_cast<BlockArgument>(value);
        argument && getInfo(result.getElementType()).isIndex())
      result = call.arguments[argument.getArgNumber()];
  return results;
}

Expected<std::vector<Expectation>> expect(const Call &call) {
  return expect(call, observeResults(call, /*isFed=*/false));
}

Expected<std::vector<Expectation>> expect(const Call &call,
                                          ArrayRef<Observation> observations) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  std::vector<Expectation> expectations(observations.size());
  auto visit = [&](size_t index, const Matrix<float> &specified,
                   const Matrix<Interval> &allowed) {
    auto &[value, bound] = expectations[index];
    value = makeTensor(specified,
                       observations[index].point.getShape(*sizes, call.m));
    bound = getBound(value, allowed);
  };
  if (Error error = Walk(observations).run(call, *sizes, visit))
    return error;
  return expectations;
}

/// A result is no better than the intermediates that it was computed from.
static void inheritOutcomes(func::FuncOp entry,
                            ArrayRef<Observation> observations,
                            MutableArrayRef<Comparison> comparisons) {
  DenseMap<Value, Outcome> worst;
  auto lower = [&](Value value, Outcome outcome) {
    worst[value] = std::max(worst.lookup(value), outcome);
  };
  for (auto [observation, comparison] : llvm::drop_begin(
           llvm::zip(observations, comparisons), entry.getNumResults()))
    lower(observation.point.within ? observation.point.within->getResult(0)
                                   : observation.point.value,
          comparison.getOutcome());
  for (Operation &op : entry.front())
    for (Value operand : op.getOperands())
      for (Value result : op.getResults())
        lower(result, worst.lookup(operand));
  for (auto [value, comparison] : llvm::zip(getReturned(entry), comparisons))
    comparison.inherited = worst.lookup(value);
}

/// The results come first among `observations`.
static Expected<std::vector<Comparison>>
judge(const Call &call, const Sizes &sizes, ArrayRef<Observation> observations,
      bool isExact) {
  func::FuncOp entry = call.entry;
  std::vector<Comparison> comparisons(observations.size());
  auto visit = [&](size_t index, const Matrix<float> &specified,
                   const Matrix<Interval> &allowed) {
    auto [point, tensor, isFed] = observations[index];
    Tensor own;
    if (!tensor)
      own = makeTensor(specified, point.getShape(sizes, call.m));
    comparisons[index] =
        compare(tensor ? *tensor : own, specified, allowed, isQuantized(point));
    comparisons[index].name = index < entry.getNumResults()
                                  ? getResultInfo(entry, index).name
                                  : point.describe();
  };
  Walk walk(observations);
  walk.isExact = isExact;
  if (Error error = walk.run(call, sizes, visit))
    return error;
  inheritOutcomes(entry, observations, comparisons);
  return comparisons;
}

Expected<std::vector<Comparison>> check(const Call &call,
                                        ArrayRef<Tensor> results,
                                        ArrayRef<Observation> intermediates) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  if (Error error =
          verifyTensors(call, *sizes, getReturned(call.entry), results))
    return error;
  std::vector<Observation> observations = observeResults(call, /*isFed=*/true);
  for (auto [observation, result] : llvm::zip(observations, results)) {
    observation.tensor = &result;
    // Ops read the argument itself, and not the copy that is returned.
    observation.isFed = isa<OpResult>(observation.point.value);
  }
  llvm::append_range(observations, intermediates);
  return judge(call, *sizes, observations, /*isExact=*/false);
}

Expected<std::vector<Comparison>> checkItself(const Call &call) {
  Expected<Sizes> sizes = prepare(call);
  if (!sizes)
    return sizes.takeError();
  return judge(call, *sizes, observeResults(call, /*isFed=*/true),
               /*isExact=*/true);
}

} // namespace kiln::reference
