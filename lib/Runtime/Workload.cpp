//===- Workload.cpp - Random buffers that live on the device --------------===//

#include "kiln/Runtime/Workload.h"

#include "kiln/Runtime/Routing.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace kiln::runtime {

static constexpr size_t kAlignment = 256;

static bool isStacked(const EntryInfo &info, size_t buffer) {
  return any_of(info.experts, [&](const ExpertsInfo &experts) {
    return is_contained(experts.tensors, buffer);
  });
}

RandomOptions getTypicalData(const EntryInfo &info, size_t argument) {
  auto getElement = [&](size_t index) -> const ElementInfo & {
    return getInfo(info.buffers[index].type);
  };
  RandomOptions options{.seed = argument};
  // Scales follow their codes, and those of FP4 may be FP8.
  bool followsCodes = argument > 0 && getElement(argument - 1).isCode();
  if (followsCodes && getElement(argument).isFP8() &&
      getElement(argument - 1).bits == 4)
    return {.seed = argument, .positive = true};
  if (getElement(argument).isCode())
    return options;
  ArrayRef<Dimension> dimensions = info.buffers[argument].dimensions;
  bool isStatic = none_of(dimensions, [](Dimension d) { return d.block; });
  if (followsCodes) {
    options.positive = true;
    // A weight is near 1/64.
    options.magnitude =
        (isStatic ? 1.0f / 64 : 1) / getSpread(info.buffers[argument - 1].type);
  } else if (all_of(dimensions, [](Dimension d) { return d.size == 1; })) {
    options.positive = true;
    options.magnitude = 1.0f / 64;
  } else if (isStatic &&
             (dimensions.size() == 2 || isStacked(info, argument))) {
    options.magnitude = 1.0f / 64;
  }
  return options;
}

Error RandomFiller::fill(const DeviceMemory &memory, ElementType type,
                         const RandomOptions &options) {
  // 8191 is prime, so no row or tile repeats its neighbour.
  constexpr size_t kPeriod = kAlignment * 8191;
  constexpr size_t kStarts = 251;
  // Were both operands of a product cut from one block, some row would meet
  // itself, and its sum would be unlike any of random data.
  constexpr uint64_t kSeeds = 8;
  DeviceMemory &block = blocks[{type, options.magnitude, options.positive,
                                options.halfZeros, options.seed % kSeeds}];
  if (!block.size) {
    std::vector<uint8_t> bytes(kPeriod + kStarts * kAlignment);
    RandomOptions shared = options;
    shared.seed %= kSeeds;
    if (getInfo(type).bits < 8) {
      auto count = int64_t(2 * bytes.size());
      bytes = pack(makeRandom(type, count, shared),
                   Placement::get(type, count, {}));
    } else {
      fillRandom(bytes, type, shared);
    }
    Expected<DeviceMemory> made = device.allocate(bytes.size());
    if (!made)
      return made.takeError();
    if (Error error = device.upload(made->getAddress(), bytes))
      return error;
    block = *made;
  }

  DeviceAddress start = memory.getAddress();
  if (Error error = device.copy(
          start, block.getAddress() + options.seed % kStarts * kAlignment,
          std::min(kPeriod, memory.size)))
    return error;
  for (size_t done = kPeriod; done < memory.size; done *= 2)
    if (Error error = device.copy(start + done, start,
                                  std::min(done, memory.size - done)))
      return error;
  return Error::success();
}

Expected<Workload> Workload::create(const Device &device, RandomFiller &filler,
                                    const EntryInfo &info,
                                    const Options &options) {
  Workload workload(device, info, options);
  auto add = [&](size_t size) {
    int64_t copies = workload.countCopies(workload.buffers.size());
    return device.allocate(copies * alignTo(size, kAlignment))
        .moveInto(workload.buffers.emplace_back());
  };
  for (auto [index, buffer] : enumerate(info.buffers)) {
    if (Error error =
            getByteSize(buffer.getShape(options.m), buffer.type).takeError())
      return error;
    // In a buffer of its own, a call would spend its time copying the cache.
    if (std::optional<size_t> cache = buffer.getUpdated()) {
      workload.buffers.push_back(DeviceMemory(workload.buffers[*cache]));
      continue;
    }
    if (Error error = add(buffer.getPlacement(options.m).getByteSize()))
      return error;
    if (index >= info.numArguments)
      continue;
    if (getInfo(buffer.type).isIndex() && buffer.dimensions.size() == 1 &&
        buffer.dimensions.front().block) {
      if (Error error = workload.countUp(index))
        return error;
      continue;
    }
    RandomOptions data = getTypicalData(info, index);
    data.halfZeros = options.halfZeros && data.magnitude == 1;
    if (Error error = filler.fill(workload.buffers.back(), buffer.type, data))
      return error;
  }
  for (const ExpertsInfo &experts : info.experts)
    if (Error error = workload.route(experts))
      return error;
  if (Error error = add(options.workspaceSize))
    return error;
  if (Error error = workload.poison())
    return error;
  return workload;
}

/// A call reads only some experts, and another routing makes it read others. So
/// two copies do, where one is gigabytes. An engine has one workspace, and the
/// dirty lines of several would crowd L2.
int64_t Workload::countCopies(size_t buffer) const {
  constexpr int64_t kLargeBytes = 32 << 20;
  if (buffer == info.buffers.size())
    return 1;
  bool isLarge =
      isStacked(info, buffer) &&
      info.buffers[buffer].getPlacement(options.m).getByteSize() > kLargeBytes;
  return isLarge ? std::min<int64_t>(options.sets, 2) : options.sets;
}

DeviceAddress Workload::getAddress(size_t buffer, int64_t set) const {
  const DeviceMemory &memory = buffers[buffer];
  int64_t copies = countCopies(buffer);
  return memory.getAddress() + set % copies * (memory.size / copies);
}

Error Workload::route(const ExpertsInfo &experts) const {
  using Source = ExpertsInfo::Source;
  // Random rows and logits route evenly as they are.
  if (experts.source == Source::None ||
      (!options.skewed && experts.source >= Source::Logits))
    return Error::success();
  RandomRouting routing(experts, options.skewed);
  Placement placement = info.buffers[experts.argument].getPlacement(options.m);
  for (int64_t set = 0; set < options.sets; ++set) {
    Tensor source = routing.makeSource(placement.type, placement.shape,
                                       experts.tokens.at(options.m), set);
    if (Error error = device.upload(getAddress(experts.argument, set),
                                    pack(source, placement)))
      return error;
  }
  return Error::success();
}

Error Workload::countUp(size_t buffer) const {
  Tensor numbers(info.buffers[buffer].type,
                 info.buffers[buffer].getShape(options.m));
  for (int64_t i = 0; i < numbers.getNumElements(); ++i)
    numbers.set(i, static_cast<float>(i));
  for (int64_t set = 0; set < options.sets && options.m > 0; ++set)
    if (Error error =
            device.upload(getAddress(buffer, set), numbers.getBytes()))
      return error;
  return Error::success();
}

Call Workload::getCall(int64_t set) const {
  Call call = Call::get(info, options.m);
  for (size_t buffer = 0; buffer < info.buffers.size(); ++buffer)
    call.buffers.push_back(getAddress(buffer, set));
  return call;
}

LaunchOptions Workload::getLaunchOptions(int64_t set) const {
  return {.workspace = getAddress(info.buffers.size(), set),
          .workspaceSize = options.workspaceSize};
}

Error Workload::poison() const {
  for (const DeviceMemory &memory : drop_begin(buffers, info.numArguments))
    if (Error error = device.fill(memory.getAddress(), kPoison, memory.size))
      return error;
  return device.synchronize();
}

Expected<std::vector<Tensor>> Workload::sampleResults(size_t limit) const {
  std::vector<Tensor> samples;
  for (auto [result, memory] :
       zip(info.getResults(), drop_begin(buffers, info.numArguments))) {
    size_t size = result.getPlacement(options.m).getByteSize();
    size_t width = getByteWidth(result.type);
    size_t pieces = size > limit ? 61 : 1;
    size_t length = std::min(size, limit) / pieces / width;
    Tensor &sample =
        samples.emplace_back(result.type, int64_t(pieces * length));
    for (size_t piece = 0; piece < pieces; ++piece) {
      size_t first = piece ? (size / width - length) * piece / (pieces - 1) : 0;
      if (Error error = device.download(
              sample.getBytes().slice(piece * length * width, length * width),
              memory.getAddress() + first * width))
        return error;
    }
    if (getInfo(result.type).bits < 8)
      sample = cantFail(
          unpack(sample.getBytes(),
                 Placement::get(result.type, 2 * sample.getNumElements(), {})));
  }
  return samples;
}

} // namespace kiln::runtime
