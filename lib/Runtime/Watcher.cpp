//===- Watcher.cpp - Reads what each launch of a call writes --------------===//

#include "Watcher.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace kiln::runtime {

Watcher::Watcher(const Device &device, ArrayRef<Watch> watches, Locate locate,
                 RunResult &result)
    : device(device), watches(watches), locate(locate), result(result) {
  result.watched.resize(watches.size());
}

void Watcher::findPlaces(const void *call) {
  std::vector<std::pair<DeviceAddress, DeviceAddress>> ranges;
  for (const Watch &watch : watches) {
    Placement placement = Placement::get(
        watch.type, watch.shape,
        {.columnMajor = watch.columnMajor, .swizzled = watch.swizzled});
    DeviceAddress address =
        locate(call, static_cast<int>(watch.buffer), &placement.stride);
    places.push_back({address, placement});
    if (placement.getByteSize())
      ranges.emplace_back(address, address + placement.getByteSize());
    result.wasInterrupted |= watch.replacement != nullptr;
  }
  sort(ranges);
  for (auto [range, next] : zip(ranges, drop_begin(ranges, !ranges.empty())))
    result.wasInterrupted |= next.first < range.second;
}

void Watcher::beforeLaunch(void *watcher, const void *call, int launch) {
  Watcher &self = *static_cast<Watcher *>(watcher);
  if (launch < 0)
    return self.result.absorbed.push_back(~launch);
  if (self.places.empty())
    self.findPlaces(call);
  if (self.result.wasInterrupted && !self.failure)
    if (Error error = self.catchUp())
      self.failure = toString(std::move(error));
  for (auto [index, watch] : enumerate(self.watches))
    if (self.result.getHost(watch.launch) == launch)
      self.pending.push_back(index);
}

Error Watcher::read(size_t index) {
  const auto &[address, placement] = places[index];
  std::vector<uint8_t> bytes(placement.getByteSize());
  if (Error error = device.download(bytes, address))
    return error;
  // The workspace's padding may hold anything.
  int64_t pitch = placement.getPitch(), used = placement.getLineBytes();
  for (int64_t line = 0; line < placement.lines && !placement.swizzled; ++line)
    std::fill_n(bytes.data() + line * pitch + used, pitch - used, kPoison);
  if (Error error = unpack(bytes, placement).moveInto(result.watched[index]))
    return error;
  const Tensor *replacement = watches[index].replacement;
  return replacement ? device.upload(address, pack(*replacement, placement))
                     : Error::success();
}

Error Watcher::catchUp() {
  if (Error error = device.synchronize())
    return error;
  for (size_t index : std::exchange(pending, {}))
    if (Error error = read(index))
      return error;
  return Error::success();
}

Error Watcher::finish(Error launched) {
  if (failure) {
    consumeError(std::move(launched));
    return makeError("{0}", *failure);
  }
  return launched ? std::move(launched) : catchUp();
}

} // namespace kiln::runtime
