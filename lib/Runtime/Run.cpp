//===- Run.cpp - One checked call, from upload to download ----------------===//

#include "kiln/Runtime/Bundle.h"

#include "Watcher.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace kiln::runtime {

namespace {

/// Device memory between two bands of poison. The first grows by `shift` bytes.
class GuardedBuffer {
public:
  static Expected<GuardedBuffer> create(const Device &device, size_t size,
                                        const RunOptions &options,
                                        size_t shift = 0) {
    // A multiple of the 256 bytes to which a workspace is aligned.
    size_t band = options.guard && size ? 4096 : 0;
    size_t before = size ? band + shift : 0;
    Expected<DeviceMemory> memory = device.allocate(before + size + band);
    if (!memory)
      return memory.takeError();
    GuardedBuffer buffer(std::move(*memory), before, band);
    for (auto [start, length] : buffer.getBands())
      if (Error error = device.fill(start, kPoison, length))
        return error;
    return buffer;
  }

  DeviceAddress getAddress() const { return memory.getAddress() + before; }
  size_t getSize() const { return memory.size - before - after; }

  Expected<std::vector<uint8_t>> download(const Device &device) const {
    std::vector<uint8_t> bytes(getSize());
    if (Error error = device.download(bytes, getAddress()))
      return error;
    return bytes;
  }

  Error checkBands(const Device &device) const {
    for (auto [start, length] : getBands()) {
      std::vector<uint8_t> bytes(length);
      if (Error error = device.download(bytes, start))
        return error;
      auto written = find_if(bytes, [](uint8_t b) { return b != kPoison; });
      if (written != bytes.end())
        return makeError("byte {0} was written, which is outside its {1} bytes",
                         int64_t(start - getAddress()) +
                             (written - bytes.begin()),
                         getSize());
    }
    return Error::success();
  }

private:
  GuardedBuffer(DeviceMemory memory, size_t before, size_t after)
      : memory(std::move(memory)), before(before), after(after) {}

  std::array<std::pair<DeviceAddress, size_t>, 2> getBands() const {
    return {{{memory.getAddress(), before}, {getAddress() + getSize(), after}}};
  }

  DeviceMemory memory;
  size_t before, after;
};

/// The buffers of one call, from upload to download.
class Run {
public:
  Run(const Device &device, const EntryInfo &info, ArrayRef<Tensor> arguments,
      const RunOptions &options, int64_t m)
      : device(device), info(info), arguments(arguments), options(options),
        m(m) {}

  /// Buffers are added in the entry's order.
  Expected<DeviceAddress> addBuffer();
  Error replay(function_ref<Error(Handle stream)> enqueue) const;
  Error collect(size_t index, RunResult &result) const;

private:
  Placement getPlacement(size_t index) const {
    return info.buffers[index].getPlacement(m, options.extraStride);
  }
  /// In bytes. An argument's also suits the result that may overwrite it.
  size_t getShift(size_t index) const {
    int64_t alignment = info.buffers[index].alignment;
    for (const BufferInfo &result : info.getResults())
      if (result.overwrites == index)
        alignment = std::max(alignment, result.alignment);
    return alignTo(options.shift * getByteWidth(info.buffers[index].type),
                   alignment);
  }
  bool isOverwritten(size_t index) const {
    return options.inPlace &&
           any_of(info.getResults(), [&](const BufferInfo &result) {
             return result.overwrites == index;
           });
  }

  const Device &device;
  const EntryInfo &info;
  ArrayRef<Tensor> arguments;
  const RunOptions &options;
  int64_t m;
  std::vector<GuardedBuffer> buffers;
};

} // namespace

Expected<DeviceAddress> Run::addBuffer() {
  size_t index = buffers.size();
  Placement placement = getPlacement(index);
  if (std::optional<size_t> argument = info.buffers[index].overwrites;
      argument && options.inPlace) {
    if (getPlacement(*argument).getByteSize() != placement.getByteSize())
      return makeError("it cannot overwrite '{0}', whose stride differs",
                       info.buffers[*argument].name);
    buffers.push_back(GuardedBuffer(buffers[*argument]));
    return buffers.back().getAddress();
  }

  Expected<GuardedBuffer> buffer = GuardedBuffer::create(
      device, placement.getByteSize(), options, getShift(index));
  if (!buffer)
    return buffer.takeError();
  buffers.push_back(*buffer);
  DeviceAddress address = buffer->getAddress();
  if (index < arguments.size()) {
    if (placement.arranged == Arranged::Scales)
      if (Error error = checkArrangeable(
              pack(arguments[index], placement.getPlain()), placement))
        return error;
    if (Error error = device.upload(address, pack(arguments[index], placement)))
      return error;
  } else if (options.poison || placement.stride != placement.length) {
    if (Error error = device.fill(address, kPoison, buffer->getSize()))
      return error;
  }
  return address;
}

Error Run::replay(function_ref<Error(Handle stream)> enqueue) const {
  Expected<OwnedHandle> stream = device.createStream();
  if (!stream)
    return stream.takeError();
  ArrayRef<GuardedBuffer> inputs =
      ArrayRef(buffers).take_front(arguments.size());
  for (const GuardedBuffer &buffer : inputs)
    if (Error error = device.fill(buffer.getAddress(), 0, buffer.getSize()))
      return error;
  Expected<OwnedHandle> graph =
      device.capture(stream->get(), [&] { return enqueue(stream->get()); });
  if (!graph)
    return graph.takeError();
  auto launch = [&]() -> Error {
    if (Error error = device.synchronize())
      return error;
    if (Error error = device.call("cuGraphLaunch", graph->get(), stream->get()))
      return error;
    return device.synchronize();
  };
  if (Error error = launch())
    return error;
  for (auto [index, buffer] : enumerate(inputs))
    if (Error error = device.upload(
            buffer.getAddress(), pack(arguments[index], getPlacement(index))))
      return error;
  return launch();
}

Error Run::collect(size_t index, RunResult &result) const {
  if (Error error = buffers[index].checkBands(device))
    return error;
  bool isArgument = index < arguments.size();
  if (isArgument && (!options.guard || isOverwritten(index)))
    return Error::success();
  Expected<std::vector<uint8_t>> bytes = buffers[index].download(device);
  if (!bytes)
    return bytes.takeError();
  if (isArgument) {
    if (*bytes != pack(arguments[index], getPlacement(index)))
      return makeError("the argument was written to");
    return Error::success();
  }
  Expected<Tensor> tensor = unpack(*bytes, getPlacement(index));
  if (!tensor)
    return tensor.takeError();
  result.results.push_back(std::move(*tensor));
  if (options.keepRaw)
    result.raw.push_back(std::move(*bytes));
  return Error::success();
}

/// Checks the arguments against the entry, and gives m.
static Expected<int64_t> inferSize(const EntryInfo &info,
                                   ArrayRef<Tensor> arguments,
                                   std::optional<int64_t> given) {
  if (arguments.size() != info.numArguments)
    return makeError("it takes {0} arguments, not {1}", info.numArguments,
                     arguments.size());
  std::optional<int64_t> largest;
  for (auto [buffer, tensor] : zip(info.buffers, arguments))
    for (auto [dimension, size] : zip(buffer.dimensions, tensor.getShape()))
      if (dimension.block)
        largest = std::min(largest.value_or(INT64_MAX), size * dimension.block);
  int64_t m = given.value_or(largest.value_or(0));
  for (auto [buffer, tensor] : zip(info.buffers, arguments)) {
    std::string wanted = formatType(buffer.getShape(m), buffer.type);
    if (tensor.formatType() != wanted)
      return makeError("argument '{0}' is {1} but must be {2}", buffer.name,
                       tensor.formatType(), wanted);
  }
  return m;
}

Expected<RunResult> Entry::run(const Device &device, ArrayRef<Tensor> arguments,
                               const RunOptions &options) const {
  auto fail = [&](Error error, const Twine &part = "") {
    return inPlace("entry '" + info.name + "'" + part, std::move(error));
  };
  Expected<int64_t> m = inferSize(info, arguments, options.m);
  if (!m)
    return fail(m.takeError());

  Run run(device, info, arguments, options, *m);
  Call call = Call::get(info, *m, options.extraStride);
  for (const BufferInfo &buffer : info.buffers) {
    Expected<DeviceAddress> address = run.addBuffer();
    if (!address)
      return fail(address.takeError(), ", buffer '" + buffer.name + "'");
    call.buffers.push_back(*address);
  }
  Expected<GuardedBuffer> workspace =
      GuardedBuffer::create(device, workspaceSize(*m), options);
  if (!workspace)
    return fail(workspace.takeError(), ", workspace");
  LaunchOptions launchOptions{.workspace = workspace->getAddress(),
                              .workspaceSize = workspace->getSize(),
                              .flags = options.flags,
                              .maxSms = options.maxSms};
  if (options.poison)
    if (Error error =
            device.fill(workspace->getAddress(), kPoison, workspace->getSize()))
      return fail(std::move(error));
  if (options.onWorkspace && workspace->getSize())
    options.onWorkspace(workspace->getAddress(), workspace->getSize());

  RunResult result;
  Watcher watcher(device, options.watches, locate, result);
  if (!options.watches.empty()) {
    if (!observe || !locate)
      return fail(makeError("its bundle was not compiled to be watched"));
    observe(Watcher::beforeLaunch, &watcher);
  }
  auto enqueue = [&](Handle stream) {
    launchOptions.stream = stream;
    return launch(launchOptions, call);
  };
  Error launched = options.replays ? run.replay(enqueue) : enqueue(nullptr);
  if (observe)
    observe(nullptr, nullptr);
  if (Error error = watcher.finish(std::move(launched)))
    return fail(std::move(error));

  if (Error error = workspace->checkBands(device))
    return fail(std::move(error), ", workspace");
  for (auto [index, buffer] : enumerate(info.buffers))
    if (Error error = run.collect(index, result))
      return fail(std::move(error), ", buffer '" + buffer.name + "'");
  return result;
}

} // namespace kiln::runtime
