//===- Arguments.cpp - Tensors for an entry's arguments -------------------===//

#include "kiln/Runner/Arguments.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "mlir/Interfaces/CastInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::makeError;
using kiln::runtime::RandomOptions;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln::runner {

//===----------------------------------------------------------------------===//
// Random data
//===----------------------------------------------------------------------===//

/// Undoes the spread that `fillRandom` gives to FP8 codes.
constexpr float kCodeScale = 1.0f / 64;

/// Of scales that stand under a global one.
constexpr float kBlockScale = 64;

static RandomOptions suitUsers(Value value, int64_t m);

/// Ids name the experts at hand, and as many before them as `first` skips.
static RandomOptions suitExperts(ExpertsOp op, Value value, int64_t m) {
  auto below = [](int64_t bound) {
    return RandomOptions{.magnitude = static_cast<float>(bound)};
  };
  if (value == op.getIds())
    return below(op.getFirst() + op.getNumExperts());
  if (value == op.getCounts())
    return below(
        (op.getType().isDynamicDim(1) ? m : op.getType().getDimSize(1)) + 1);
  if (value == op.getWeights())
    return {.magnitude = 1.0F / op.getNumSlots(), .positive = true};
  unsigned number = llvm::find(op.getInputs(), value) - op.getInputs().begin();
  return suitUsers(op.getFunction().getArgument(number), m);
}

static RandomOptions suitUse(Operation *op, Value value, int64_t m) {
  RandomOptions options;
  auto scale = [&](Value operand, float magnitude) {
    if (operand == value)
      options = {.magnitude = magnitude, .positive = true};
  };
  auto weight = [&](ScaledOperand operand) {
    if (!operand.value)
      return;
    int64_t depth = cast<ShapedType>(operand.value.getType()).getDimSize(0);
    float magnitude = ShapedType::isDynamic(depth) ? 1 : 1 / std::sqrt(depth);
    if (operand.scale)
      scale(operand.scale, magnitude * kCodeScale);
    else if (operand.value == value)
      options.magnitude = magnitude;
  };
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](DequantizeOp op) {
        // The scales leave the codes with the size that their user expects.
        float magnitude = suitUsers(op.getOutput(), m).magnitude /
                          runtime::getSpread(reference::getElementType(
                              op.getInput().getType()));
        if (isFP8(op.getType()))
          magnitude /= kCodeScale;
        scale(op.getScales(), op.getGlobal() ? kBlockScale : magnitude);
        scale(op.getGlobal(), magnitude / kBlockScale);
        if (op.getZero() == value)
          options.magnitude = 0.25;
      })
      .Case([&](QuantizeOp op) {
        scale(op.getGlobal(),
              op.getRecipe().inverseGlobal ? kBlockScale : 1 / kBlockScale);
      })
      .Case([&](QuantizeStaticOp op) { scale(op.getScale(), kCodeScale); })
      .Case<RmsNormBackwardOp, LayerNormBackwardOp>(
          [&](auto op) { scale(op.getRstd(), 1); })
      .Case([&](MatmulOp op) { weight({op.getRhs(), nullptr, {}}); })
      .Case([&](ScaledMatmulOp op) {
        scale(op.getLhsScale(), kCodeScale);
        weight(op.getScaledRhs());
      })
      .Case([&](RouteOp op) {
        if (value == op.getBias())
          options.magnitude = 1.0F / 16;
      })
      .Case([&](ExpertsOp op) { options = suitExperts(op, value, m); })
      .Case([&](RopeOp op) {
        if (value == op.getPositions())
          options.magnitude =
              static_cast<float>(op.getTable().getType().getDimSize(0));
      })
      .Case([&](CacheWriteOp op) {
        if (value == op.getSlots())
          options = {.magnitude =
                         static_cast<float>(op.getPages() * op.getPageTokens()),
                     .distinct = true};
      })
      .Case([&](SplitOp op) { options = suitUsers(op.getResult(0), m); })
      .Case([&](GatedMlpOp op) {
        for (ScaledOperand operand : {op.getGate(), op.getUp(), op.getDown()})
          weight(operand);
      });
  return options;
}

static RandomOptions suitUsers(Value value, int64_t m) {
  RandomOptions options;
  while (value.hasOneUse() &&
         isa<TransposeOp, BroadcastOp, ConcatOp, CastOpInterface>(
             *value.user_begin()))
    value = value.user_begin()->getResult(0);
  for (Operation *user : value.getUsers())
    if (!options.positive && options.magnitude == 1)
      options = suitUse(user, value, m);
  return options;
}

RandomOptions chooseRandomOptions(BlockArgument argument, uint64_t seed,
                                  int64_t m) {
  RandomOptions options = suitUsers(argument, m);
  options.seed = seed * 1000 + argument.getArgNumber();
  return options;
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

Error ArgumentSource::addFile(StringRef path) {
  Expected<runtime::TensorFile> file = runtime::TensorFile::open(path);
  if (!file)
    return file.takeError();
  files.push_back({path.str(), std::move(*file)});
  return Error::success();
}

Error ArgumentSource::addBinding(StringRef text) {
  auto [argument, tensor] = text.split('=');
  argument.consume_front("%");
  if (argument.empty() || tensor.empty())
    return makeError("cannot read --bind {0}; write ARG=TENSOR, or "
                     "ARG=TENSOR.T for its transpose",
                     text);
  if (!bindings.try_emplace(argument.str(), tensor).second)
    return makeError("--bind names '{0}' twice; keep one", argument);
  return Error::success();
}

bool ArgumentSource::contains(StringRef tensor) const {
  return llvm::any_of(
      files, [&](const File &file) { return file.tensors.contains(tensor); });
}

Expected<Tensor> ArgumentSource::read(StringRef tensor) const {
  const File *found = nullptr;
  for (const File &file : files) {
    if (!file.tensors.contains(tensor))
      continue;
    if (found)
      return makeError("both {0} and {1} have a tensor '{2}'; rename one",
                       found->path, file.path, tensor);
    found = &file;
  }
  if (found)
    return found->tensors.read(tensor);

  std::vector<std::string> paths, names;
  for (const File &file : files) {
    paths.push_back(file.path);
    llvm::append_range(names, file.tensors.getNames());
  }
  return makeError("there is no tensor '{0}' in {1}; {2} (choose one with "
                   "--bind ARG=TENSOR)",
                   tensor, files.empty() ? "--inputs" : llvm::join(paths, ", "),
                   suggest(tensor, names));
}

/// Dimensions of size 1 do not change the order of the elements.
static runtime::Shape dropOnes(ArrayRef<int64_t> shape) {
  runtime::Shape rest(shape);
  llvm::erase(rest, 1);
  return rest;
}

std::vector<std::string>
ArgumentSource::findUnusedFiles(func::FuncOp entry) const {
  std::vector<std::string> wanted, unused;
  for (unsigned index : llvm::seq(entry.getNumArguments())) {
    std::string name = getArgumentInfo(entry, index).name;
    auto binding = bindings.find(name);
    StringRef tensor = binding == bindings.end() ? name : binding->second;
    if (binding != bindings.end() && !contains(tensor))
      tensor.consume_back(".T");
    wanted.push_back(tensor.str());
  }
  for (const File &file : files)
    if (llvm::none_of(wanted, [&](StringRef tensor) {
          return file.tensors.contains(tensor);
        }))
      unused.push_back(file.path);
  return unused;
}

Expected<Tensor> ArgumentSource::readArgument(const std::string &name) const {
  auto binding = bindings.find(name);
  if (binding == bindings.end())
    return providers.contains(name) ? providers.at(name)() : read(name);
  StringRef source = binding->second;
  if (contains(source) || !source.consume_back(".T"))
    return read(source);
  Expected<Tensor> tensor = read(source);
  if (!tensor)
    return tensor;
  runtime::Shape sizes = dropOnes(tensor->getShape());
  if (sizes.size() < 2)
    return tensor;
  if (sizes.size() > 2)
    return makeError("'.T' transposes a matrix, but '{0}' is {1}", source,
                     tensor->formatType());
  tensor->reshape(sizes);
  return tensor->transposed();
}

/// Gives a tensor the shape of `type`, if only dimensions of size 1 differ.
static void adaptShape(Tensor &tensor, RankedTensorType type) {
  runtime::Shape sizes = dropOnes(tensor.getShape());
  runtime::Shape wanted = dropOnes(type.getShape()), shape(type.getShape());
  // If the tensor has no size left for the `?`, that was one of the ones.
  for (auto [index, size] : llvm::enumerate(wanted))
    if (ShapedType::isDynamic(size))
      llvm::replace(shape, size,
                    sizes.size() == wanted.size() ? sizes[index] : 1);
  if (dropOnes(shape) == sizes)
    tensor.reshape(shape);
}

/// Checkpoints store a lone scale in any float type.
static void adaptSingleValue(Tensor &tensor, RankedTensorType type) {
  if (getInfo(tensor.getElementType()).isInteger() ||
      tensor.getNumElements() != 1 || !type.hasStaticShape() ||
      type.getNumElements() != 1)
    return;
  Tensor converted(reference::getElementType(type), type.getShape());
  converted.set(0, tensor.get(0));
  if (converted.get(0) == tensor.get(0))
    tensor = converted;
}

static Error verifyFits(const Tensor &tensor, RankedTensorType type,
                        ArrayRef<int64_t> shape, StringRef sourceOfM) {
  runtime::ElementType element = reference::getElementType(type);
  if (tensor.getShape() == shape && tensor.getElementType() == element)
    return Error::success();
  std::string advice = "change the tensor, or the program with --shape";
  if (tensor.getShape() == shape)
    advice = "convert the tensor, or change the program's element type";
  else if (runtime::Shape sizes = dropOnes(shape);
           sizes.size() == 2 &&
           dropOnes(tensor.getShape()) == runtime::Shape{sizes[1], sizes[0]})
    advice = "take it transposed, with --bind ARG=TENSOR.T";
  std::string cause = type.hasStaticShape() || sourceOfM.empty()
                          ? ""
                          : (" (m is from " + sourceOfM + ")").str();
  return makeError("expected {0}{1}, but the tensor is {2}; {3}",
                   runtime::formatType(shape, element), cause,
                   tensor.formatType(), advice);
}

Expected<reference::Call>
ArgumentSource::makeCall(func::FuncOp entry,
                         std::map<std::string, RandomOptions> &seeded) const {
  FailureOr<Sizes> sizes = Sizes::infer(entry);
  if (failed(sizes))
    return makeError("the sizes of @{0} cannot be derived", entry.getName());
  std::vector<std::string> names;
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    names.push_back(getArgumentInfo(entry, index).name);
  for (const auto &[argument, tensor] : bindings)
    if (!llvm::is_contained(names, argument))
      return makeError("--bind {0}={1}: @{2} has no argument '{0}'; {3}",
                       argument, tensor, entry.getName(),
                       suggest(argument, names));
  auto atArgument = [&](StringRef name, Error error) {
    return runtime::inPlace("argument '" + name + "' of @" + entry.getName(),
                            std::move(error));
  };

  // The tensor with the smallest divisor tells the most about m.
  reference::Call call{entry, std::vector<Tensor>(names.size()),
                       rows.value_or(0)};
  std::string sourceOfM = rows ? "--rows" : "";
  int64_t divisorOfM = rows ? 0 : INT64_MAX;
  seeded.clear();
  for (auto [name, argument, tensor] :
       llvm::zip(names, entry.getArguments(), call.arguments)) {
    if (seed && !bindings.contains(name) && !providers.contains(name) &&
        !contains(name)) {
      seeded[name] = {};
      continue;
    }
    if (Error error = readArgument(name).moveInto(tensor))
      return atArgument(name, std::move(error));
    auto type = cast<RankedTensorType>(argument.getType());
    if (Error error = tensor.takeAsCodes(reference::getElementType(type)))
      return atArgument(name, std::move(error));
    adaptShape(tensor, type);
    adaptSingleValue(tensor, type);
    int64_t divisor = sizes->getDivisor(argument);
    if (!divisor || divisor >= divisorOfM)
      continue;
    if (std::ssize(tensor.getShape()) != type.getRank())
      return atArgument(name, makeError("expected {0}, but the tensor is {1}; "
                                        "change the tensor, or the program "
                                        "with --shape",
                                        type, tensor.formatType()));
    size_t dynamic = llvm::find_if(type.getShape(), ShapedType::isDynamic) -
                     type.getShape().begin();
    if (llvm::MulOverflow(tensor.getShape()[dynamic], divisor, call.m))
      return atArgument(
          name, makeError("{0} has too many blocks", tensor.formatType()));
    divisorOfM = divisor;
    sourceOfM = "'" + name + "'";
  }
  if (sizes->isDynamic() && sourceOfM.empty())
    return makeError("@{0} has a run-time size; give it with --rows M",
                     entry.getName());

  for (auto [name, argument, tensor] :
       llvm::zip(names, entry.getArguments(), call.arguments)) {
    auto type = cast<RankedTensorType>(argument.getType());
    SmallVector<int64_t> shape = sizes->getShape(argument, call.m);
    auto random = seeded.find(name);
    if (Error error =
            random == seeded.end()
                ? verifyFits(tensor, type, shape, sourceOfM)
                : Tensor::create(reference::getElementType(type), shape)
                      .moveInto(tensor))
      return atArgument(name, std::move(error));
    if (random == seeded.end())
      continue;
    random->second = chooseRandomOptions(argument, *seed, call.m);
    runtime::fillRandom(tensor.getBytes(), tensor.getElementType(),
                        random->second);
  }
  return call;
}

} // namespace kiln::runner
