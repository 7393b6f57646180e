//===- Workload.cpp - Random buffers that live on the device --------------===//

#include "kiln/Runtime/Workload.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace kiln::runtime {

static constexpr size_t kAlignment = 256;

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
  } else if (isStatic && dimensions.size() == 2) {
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
    return device.allocate(options.sets * alignTo(size, kAlignment))
        .moveInto(workload.buffers.emplace_back());
  };
  for (auto [index, buffer] : enumerate(info.buffers)) {
    if (Error error =
            getByteSize(buffer.getShape(options.m), buffer.type).takeError())
      return error;
    if (Error error = add(buffer.getPlacement(options.m).getByteSize()))
      return error;
    if (index >= info.numArguments)
      continue;
    RandomOptions data = getTypicalData(info, index);
    data.halfZeros = options.halfZeros && data.magnitude == 1;
    if (Error error = filler.fill(workload.buffers.back(), buffer.type, data))
      return error;
  }
  if (Error error = add(options.workspaceSize))
    return error;
  if (Error error = workload.poison())
    return error;
  return workload;
}

Call Workload::getCall(int64_t set) const {
  Call call = Call::get(info, options.m);
  for (const DeviceMemory &memory : ArrayRef(buffers).drop_back())
    call.buffers.push_back(getAddress(memory, set));
  return call;
}

LaunchOptions Workload::getLaunchOptions(int64_t set) const {
  return {.workspace = getAddress(buffers.back(), set),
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
