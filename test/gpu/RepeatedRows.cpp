//===- RepeatedRows.cpp - Checking a huge call against a small one --------===//

#include "RepeatedRows.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>
#include <cstring>

using namespace llvm;
using namespace kiln::runtime;

namespace kiln::suite {
namespace {

/// A result is read back whole if that takes no more than this; otherwise
/// evenly spread periods are, with the first and the last.
constexpr int64_t kMaxBytesRead = 64 << 20;
constexpr int64_t kMaxCopies = 4096;

/// A tensor's lines as they lie in memory, without any padding.
struct Lines {
  Tensor elements;

  Lines(const Tensor &tensor, const BufferInfo &info) : elements(tensor) {
    Placement placement = Placement::get(
        info.type, tensor.getShape(), {.columnMajor = info.layout.columnMajor});
    elements.reshape({placement.lines, placement.length});
    if (!placement.columnMajor)
      return;
    int64_t rows = placement.length, columns = tensor.getShape().back();
    int64_t width = getByteWidth(info.type);
    for (size_t at = 0; at < tensor.getBytes().size();
         at += rows * columns * width)
      copyTransposed(&elements.getBytes()[at], rows, &tensor.getBytes()[at],
                     columns, rows, columns, width);
  }

  int64_t getCount() const { return elements.getShape()[0]; }
  int64_t getLength() const { return elements.getShape()[1]; }

  /// Repeats or cuts the lines, and the elements in each.
  Tensor resized(int64_t count, int64_t length) const {
    Tensor result(elements.getElementType(), {count, length});
    int64_t width = getByteWidth(elements.getElementType());
    for (int64_t line = 0; line < count; ++line)
      for (int64_t start = 0; start < length; start += getLength())
        std::memcpy(
            &result.getBytes()[(line * length + start) * width],
            &elements.getBytes()[line % getCount() * getLength() * width],
            std::min(getLength(), length - start) * width);
    return result;
  }
};

/// A buffer of the large call. It starts as poison.
class DeviceBuffer {
public:
  static Expected<DeviceBuffer> create(const Device &device,
                                       const Placement &placement) {
    Expected<DeviceMemory> memory = device.allocate(placement.getByteSize());
    if (!memory)
      return memory.takeError();
    if (Error error = device.fill(memory->getAddress(), kPoison, memory->size))
      return error;
    return DeviceBuffer{&device, placement, *memory};
  }

  DeviceAddress getAddress(int64_t line = 0, int64_t element = 0) const {
    return memory.getAddress() +
           (line * placement.stride + element) * getByteWidth(placement.type);
  }

  Error fillWith(const Tensor &tensor, const BufferInfo &info) const {
    // A weight may be of 4 bits, or arranged.
    if (!info.layout.strided && tensor.getShape() == ArrayRef(placement.shape))
      return device->upload(getAddress(), pack(tensor, placement));
    Lines period(tensor, info);
    int64_t count = std::min(period.getCount(), placement.lines);
    Tensor first = period.resized(count, placement.length);
    if (Error error = forEachRun(first, 0, 0, [&](auto bytes, auto address) {
          return device->upload(address, bytes);
        }))
      return error;
    for (int64_t done = count; done < placement.lines; done *= 2)
      if (Error error =
              device->copy(getAddress(done), getAddress(),
                           getAddress(std::min(done, placement.lines - done)) -
                               getAddress()))
        return error;
    return Error::success();
  }

  /// Reads as many lines and elements as `window` has.
  Error read(Tensor &window, int64_t line, int64_t element) const {
    return forEachRun(window, line, element, [&](auto bytes, auto address) {
      return device->download(bytes, address);
    });
  }

  const Device *device;
  Placement placement;
  DeviceMemory memory;

private:
  Error forEachRun(Tensor &window, int64_t line, int64_t element,
                   function_ref<Error(MutableArrayRef<uint8_t>, DeviceAddress)>
                       transfer) const {
    ArrayRef<int64_t> shape = window.getShape();
    int64_t runs = shape[1] == placement.stride ? 1 : shape[0];
    for (int64_t run = 0; run < runs; ++run) {
      size_t size = window.getBytes().size() / runs;
      if (Error error = transfer(window.getBytes().slice(run * size, size),
                                 getAddress(line + run, element)))
        return error;
    }
    return Error::success();
  }
};

/// What one period of a result must be.
struct Wanted {
  Lines value;
  std::optional<Lines> bound;
};

double getRelativeError(const Tensor &actual, const Tensor &expected) {
  double error = 0, size = 0;
  for (int64_t index = 0; index < actual.getNumElements(); ++index) {
    double wanted = expected.get(index), off = actual.get(index) - wanted;
    error += off * off;
    size += wanted * wanted;
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

Error checkWindow(const Tensor &window, const Wanted &wanted,
                  double tolerance) {
  int64_t count = window.getShape()[0], length = window.getShape()[1];
  Tensor expected = wanted.value.resized(count, length);
  if (!wanted.bound)
    return checkTensor(window, expected);
  Tensor bound = wanted.bound->resized(count, length);
  if (Error error = checkTensor(window, expected, &bound))
    return error;
  // Bounds hold for the worst case, and through a chain of products that is far
  // more than a correct kernel is ever off.
  if (double error = getRelativeError(window, expected); !(error <= tolerance))
    return makeError("its relative error is {0:e2}, and {1:e2} is allowed",
                     error, tolerance);
  return Error::success();
}

Error checkResult(const DeviceBuffer &buffer, const Wanted &wanted,
                  double tolerance) {
  const Placement &placement = buffer.placement;
  int64_t count = wanted.value.getCount(), length = wanted.value.getLength();
  // m counts either the lines or the elements of each, never both.
  bool acrossLines = placement.lines > count;
  int64_t periods =
      divideCeil(placement.lines, count) * divideCeil(placement.length, length);
  int64_t affordable =
      std::min(kMaxBytesRead / int64_t(wanted.value.elements.getBytes().size()),
               kMaxCopies / (length == placement.stride ? 1 : count));
  int64_t windows = std::min(periods, std::max<int64_t>(affordable, 4));

  Tensor lastRight;
  for (int64_t index = 0; index < windows; ++index) {
    int64_t period = index ? (periods - 1) * index / (windows - 1) : 0;
    int64_t line = acrossLines ? period * count : 0;
    int64_t element = acrossLines ? 0 : period * length;
    Tensor window(placement.type,
                  {std::min(count, placement.lines - line),
                   std::min(length, placement.length - element)});
    if (Error error = buffer.read(window, line, element))
      return error;
    if (window == lastRight)
      continue;
    if (Error error = checkWindow(window, wanted, tolerance))
      return inPlace("from line " + Twine(line) + ", element " +
                         Twine(element) + " in memory",
                     std::move(error));
    lastRight = std::move(window);
  }
  return Error::success();
}

Expected<std::vector<Wanted>> getWanted(const Device &device,
                                        const Entry &entry, const Case &base,
                                        ArrayRef<Tensor> arguments,
                                        bool exact) {
  std::vector<Wanted> wanted;
  ArrayRef<BufferInfo> results = entry.getInfo().getResults();
  if (exact) {
    RunOptions options;
    options.m = base.m;
    Expected<RunResult> alone = entry.run(device, arguments, options);
    if (!alone)
      return alone.takeError();
    for (auto [info, tensor] : zip(results, alone->results))
      wanted.push_back({Lines(tensor, info), std::nullopt});
    return wanted;
  }
  for (const BufferInfo &info : results) {
    auto value = base.expected.find(info.name);
    if (value == base.expected.end() ||
        value->second.getShape() != ArrayRef(info.getShape(base.m)))
      return makeError("the case has no '{0}' of {1} rows", info.name, base.m);
    wanted.push_back({Lines(value->second, info), std::nullopt});
    if (auto bound = base.bounds.find(info.name); bound != base.bounds.end())
      wanted.back().bound.emplace(bound->second, info);
  }
  return wanted;
}

/// `buffers` keeps the static arguments from one call to the next.
Error checkCall(const Device &device, const Entry &entry,
                ArrayRef<Tensor> arguments, ArrayRef<Wanted> wanted,
                const RepeatedRows &plan, int64_t m, uint32_t maxSms,
                std::vector<std::optional<DeviceBuffer>> &buffers) {
  const EntryInfo &info = entry.getInfo();
  Call call = Call::get(info, m, plan.extraStride);
  for (auto [index, buffer] : enumerate(buffers)) {
    Placement placement = info.buffers[index].getPlacement(m, plan.extraStride);
    bool isArgument = index < arguments.size();
    if (!isArgument || !buffer || buffer->placement.shape != placement.shape) {
      buffer.reset();
      if (Error error =
              DeviceBuffer::create(device, placement).moveInto(buffer))
        return error;
      if (isArgument)
        if (Error error =
                buffer->fillWith(arguments[index], info.buffers[index]))
          return error;
    }
    call.buffers.push_back(buffer->getAddress());
  }
  Expected<DeviceMemory> workspace = device.allocate(entry.getWorkspaceSize(m));
  if (!workspace)
    return workspace.takeError();
  if (Error error =
          device.fill(workspace->getAddress(), kPoison, workspace->size))
    return error;
  if (Error error = entry.launch({.workspace = workspace->getAddress(),
                                  .workspaceSize = workspace->size,
                                  .maxSms = maxSms},
                                 call))
    return error;
  if (Error error = device.synchronize())
    return error;
  for (auto [result, buffer, period] :
       zip(info.getResults(), drop_begin(buffers, arguments.size()), wanted))
    if (Error error = checkResult(*buffer, period, plan.tolerance))
      return inPlace("result '" + result.name + "'", std::move(error));
  return Error::success();
}

} // namespace

Error checkRepeatedRows(const Device &device, const Entry &entry, Case base,
                        const RepeatedRows &plan) {
  const EntryInfo &info = entry.getInfo();
  base.m = plan.period;
  Expected<std::vector<Tensor>> tensors = base.getArguments(info);
  if (!tensors)
    return tensors.takeError();
  auto wanted = getWanted(device, entry, base, *tensors, plan.tolerance == 0);
  if (!wanted)
    return wanted.takeError();

  // Which sizes fail says much about why, so all of them run unless one faults.
  Error failures = Error::success();
  std::vector<std::optional<DeviceBuffer>> buffers(info.buffers.size());
  for (int64_t m : plan.sizes) {
    Error error = checkCall(device, entry, *tensors, *wanted, plan, m,
                            /*maxSms=*/0, buffers);
    if (!error && plan.maxSms)
      if (Error limited = checkCall(device, entry, *tensors, *wanted, plan, m,
                                    plan.maxSms, buffers))
        error = inPlace("max_sms = " + Twine(plan.maxSms), std::move(limited));
    if (!error)
      continue;
    if (failures) {
      consumeError(std::move(error));
      error = makeError("also wrong");
    }
    failures = joinErrors(std::move(failures),
                          inPlace("m = " + Twine(m), std::move(error)));
    if (errorToBool(device.synchronize()))
      break;
  }
  return failures;
}

} // namespace kiln::suite
