//===- Case.cpp - A call with its expected results, as a file -------------===//

#include "kiln/Runtime/Case.h"

#include "kiln/Runtime/Safetensors.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <cstring>

using namespace llvm;

namespace kiln::runtime {

/// Each map of tensors, with the prefix of its names in the file.
static constexpr std::pair<StringLiteral, std::map<std::string, Tensor> Case::*>
    kSections[] = {{"in.", &Case::stored},
                   {"out.", &Case::expected},
                   {"bound.", &Case::bounds},
                   {"step.", &Case::steps},
                   {"step_bound.", &Case::stepBounds}};

/// False if the value is not what the key needs.
static bool readSetting(Case &result, StringRef key, StringRef value) {
  auto [kind, name] = key.split('.');
  if (key == "bundle")
    result.bundle = value;
  else if (key == "entry")
    result.entry = value;
  else if (key == "m")
    return to_integer(value, result.m) && result.m >= 0;
  else if (key == "extra_stride")
    return to_integer(value, result.extraStride) && result.extraStride >= 0;
  else if (key == "shift")
    return to_integer(value, result.shift) && result.shift >= 0;
  else if (kind == "seed")
    return to_integer(value, result.seeded[name.str()].seed);
  else if (kind == "magnitude")
    return to_float(value, result.seeded[name.str()].magnitude);
  else if (kind == "positive")
    result.seeded[name.str()].positive = value == "1";
  else if (kind == "half_zeros")
    result.seeded[name.str()].halfZeros = value == "1";
  else if (kind == "distinct")
    result.seeded[name.str()].distinct = value == "1";
  return true;
}

Expected<Case> Case::read(StringRef path) {
  Expected<TensorFile> file = TensorFile::open(path);
  if (!file)
    return file.takeError();
  std::map<std::string, std::string> settings = file->getMetadata();
  if (settings["version"] != std::to_string(kCaseVersion))
    return makeError("{0}: the case has version '{1}' and this program reads "
                     "version {2}; pack the suite again",
                     path, settings["version"], kCaseVersion);
  Case result;
  for (auto &[key, value] : settings)
    if (!readSetting(result, key, value))
      return makeError("{0}: '{1}' is no value for \"{2}\"", path, value, key);
  for (StringRef name : file->getNames())
    for (auto [prefix, section] : kSections) {
      if (!name.starts_with(prefix))
        continue;
      Expected<Tensor> tensor = file->read(name);
      if (!tensor)
        return tensor.takeError();
      (result.*section)[name.drop_front(prefix.size()).str()] =
          std::move(*tensor);
    }
  return result;
}

Error Case::write(StringRef path) const {
  std::map<std::string, std::string> settings = {
      {"version", std::to_string(kCaseVersion)},
      {"bundle", bundle},
      {"entry", entry},
      {"m", std::to_string(m)},
      {"extra_stride", std::to_string(extraStride)},
      {"shift", std::to_string(shift)}};
  for (auto &[name, options] : seeded) {
    settings["seed." + name] = std::to_string(options.seed);
    settings["magnitude." + name] = formatv("{0:e9}", options.magnitude);
    settings["positive." + name] = options.positive ? "1" : "0";
    settings["half_zeros." + name] = options.halfZeros ? "1" : "0";
    if (options.distinct)
      settings["distinct." + name] = "1";
  }
  std::vector<NamedTensor> tensors;
  for (auto [prefix, section] : kSections)
    for (auto &[name, tensor] : this->*section)
      tensors.push_back({prefix.str() + name, &tensor});
  return writeSafetensors(path, tensors, settings);
}

Expected<std::vector<Tensor>> Case::getArguments(const EntryInfo &info) const {
  std::vector<Tensor> arguments;
  for (const BufferInfo &argument : info.getArguments()) {
    auto found = stored.find(argument.name);
    auto options = seeded.find(argument.name);
    if (found == stored.end() && options == seeded.end())
      return makeError("the case has no argument '{0}'", argument.name);
    if (found != stored.end() &&
        (found->second.getNumElements() != 1 ||
         found->second.getElementType() != argument.type)) {
      arguments.push_back(found->second);
      continue;
    }
    Expected<Tensor> tensor =
        Tensor::create(argument.type, argument.getShape(m));
    if (!tensor)
      return tensor.takeError();
    if (found == stored.end())
      fillRandom(tensor->getBytes(), argument.type, options->second);
    else
      for (int64_t i = 0, n = tensor->getNumElements(); i < n; ++i)
        tensor->setBits(i, found->second.getBits(0));
    arguments.push_back(std::move(*tensor));
  }
  return arguments;
}

std::string Case::nameStep(const Watch &watch) {
  return formatv("{0}.{1}.{2}{3}", watch.launch, watch.buffer,
                 watch.columnMajor ? "col_major" : "row_major",
                 watch.swizzled ? ".swizzled" : "");
}

Error Case::checkSteps(const Device &device, const Entry &called,
                       ArrayRef<Tensor> arguments, RunOptions options) const {
  if (steps.empty())
    return Error::success();
  std::vector<Watch> watches;
  for (auto &[name, tensor] : steps) {
    Watch &watch = watches.emplace_back();
    auto [launch, rest] = StringRef(name).split('.');
    auto [buffer, order] = rest.split('.');
    watch.swizzled = order.consume_back(".swizzled");
    watch.type = tensor.getElementType();
    watch.shape = Shape(tensor.getShape());
    watch.columnMajor = order == "col_major" && watch.shape.size() >= 2;
    watch.replacement = &tensor;
    if (!to_integer(launch, watch.launch) ||
        !to_integer(buffer, watch.buffer) || nameStep(watch) != name)
      return makeError("the case has a step '{0}', which is not "
                       "LAUNCH.BUFFER.LAYOUT",
                       name);
  }
  options.watches = watches;
  Expected<RunResult> run = called.run(device, arguments, options);
  if (!run)
    return run.takeError();
  // A GEMM that combines keeps its slots to itself, and the bounds of their sum
  // hold only for the reference's slots.
  SmallVector<int64_t> merged;
  for (auto [watch, written] : zip(watches, run->watched))
    if (!written && !called.getInfo().experts.empty() &&
        watch.buffer >= std::ssize(called.getInfo().buffers))
      merged.append({watch.launch, watch.launch + 1});
  // Nor can anything replace what one launch hands to another within a kernel.
  for (auto [watch, written] : zip(watches, run->watched))
    if (written && written->getBytes() != watch.replacement->getBytes())
      append_range(merged,
                   seq(watch.launch + 1, run->getHost(watch.launch) + 1));
  for (auto [watch, written] : zip(watches, run->watched)) {
    if (is_contained(merged, watch.launch))
      continue;
    auto bound = stepBounds.find(nameStep(watch));
    if (Error error =
            written ? checkTensor(*written, *watch.replacement,
                                  bound == stepBounds.end() ? nullptr
                                                            : &bound->second)
                    : makeError("it was not written"))
      return inPlace("step " + nameStep(watch), std::move(error));
  }
  return Error::success();
}

static float getBound(const Tensor &bound, int64_t index) {
  return bound.get(bound.getNumElements() == 1 ? 0 : index);
}

Difference Difference::between(const Tensor &actual, const Tensor &expected,
                               const Tensor *bound) {
  Difference result;
  result.elements = actual.getNumElements();
  int64_t width = getByteWidth(actual.getElementType());
  // Most runs of elements are equal, and memcmp passes over them far faster.
  constexpr int64_t kRun = 64;
  for (int64_t start = 0; start < result.elements; start += kRun) {
    int64_t end = std::min(start + kRun, result.elements);
    if (std::memcmp(&actual.getBytes()[start * width],
                    &expected.getBytes()[start * width],
                    (end - start) * width) == 0)
      continue;
    for (int64_t index = start; index < end; ++index) {
      if (actual.getBits(index) == expected.getBits(index))
        continue;
      double lhs = actual.get(index), rhs = expected.get(index);
      if (std::isnan(lhs) && std::isnan(rhs))
        continue;
      double error = std::isnan(lhs - rhs) ? INFINITY : std::fabs(lhs - rhs);
      ++result.differing;
      result.largestError = std::max(result.largestError, error);
      if (bound && error <= getBound(*bound, index))
        continue;
      if (result.wrong++ == 0)
        result.firstWrong = index;
    }
  }
  return result;
}

Error checkTensor(const Tensor &actual, const Tensor &expected,
                  const Tensor *bound) {
  if (actual.formatType() != expected.formatType())
    return makeError("it is {0} but should be {1}", actual.formatType(),
                     expected.formatType());
  if (bound && bound->getNumElements() != 1 &&
      bound->getNumElements() != actual.getNumElements())
    return makeError("it is {0} but its bound is {1}", actual.formatType(),
                     bound->formatType());
  Difference difference = Difference::between(actual, expected, bound);
  if (!difference.wrong)
    return Error::success();

  int64_t index = difference.firstWrong;
  int64_t columns = actual.getShape().empty() ? 1 : actual.getShape().back();
  return makeError(
      "{0} of {1} elements are wrong; row {2}, column {3} is {4:e7} ({5:x}) "
      "but should be {6:e7} ({7:x}){8}",
      difference.wrong, difference.elements, index / columns, index % columns,
      actual.get(index), actual.getBits(index), expected.get(index),
      expected.getBits(index),
      bound ? formatv(" within {0:e2}", getBound(*bound, index)).str() : "");
}

} // namespace kiln::runtime
