//===- Soak.cpp - Many launches from many threads, with no changed bit ----===//
//
// Each entry first runs alone at several sizes. Then threads call all of them
// at random, each on a stream of its own, directly and through graphs, with the
// workspace as the call before left it. A part of every result is compared with
// that first run.
//
//===----------------------------------------------------------------------===//

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Runtime/Workload.h"

#include "llvm/Support/CommandLine.h"

#include <atomic>
#include <future>
#include <malloc.h>
#include <random>

using namespace llvm;
using namespace kiln::runtime;

namespace {

cl::list<std::string> manifests(cl::Positional, cl::OneOrMore,
                                cl::desc("BUNDLE.json..."));
cl::opt<std::string>
    only("only", cl::desc("Call the entries that have this in their name"));
cl::opt<unsigned> totalCalls("calls", cl::init(100000));
cl::opt<unsigned> numThreads("threads", cl::init(4));
cl::list<unsigned> rowList("rows", cl::CommaSeparated,
                           cl::desc("Values of m (default: nine up to 1100)"));
cl::opt<unsigned> timeout("timeout", cl::init(60),
                          cl::desc("Seconds without progress that are a hang"));

/// Calls between two waits. Each has its own results.
constexpr size_t kBurst = 8;
constexpr size_t kComparedBytes = 64 << 10;
/// The work is done in parts, and memory is measured after each.
constexpr unsigned kParts = 10;
/// The driver's own pools may grow this much after the first part.
constexpr int64_t kAllowedGrowth = 32 << 20;

/// An entry at one size.
struct Subject {
  Entry entry;
  int64_t m;
  /// Shared by the entry's sizes and by all threads; only its arguments are.
  Workload inputs;
  std::vector<std::vector<uint8_t>> expected;
};

/// One thread's stream and buffers.
class Caller {
public:
  Caller(const Device &device, ArrayRef<Subject> subjects, unsigned seed)
      : device(device), subjects(subjects), random(seed) {}

  Error allocate();
  /// Gives each result of one call.
  Expected<std::vector<std::vector<uint8_t>>> callAlone(const Subject &subject);
  Error callBurst();

private:
  /// Lays the results one after the other in a slot.
  static std::vector<size_t> getOffsets(const Subject &subject);
  Error poison(DeviceAddress address, size_t size) const {
    return size ? device.call("cuMemsetD8Async", address, kPoison, size,
                              stream.get())
                : Error::success();
  }
  Error enqueue(const Subject &subject, size_t slot, uint32_t flags) const;
  Error wait() const {
    return device.call("cuStreamSynchronize", stream.get());
  }
  Error compare(const Subject &subject, size_t slot);

  const Device &device;
  ArrayRef<Subject> subjects;
  std::mt19937_64 random;
  OwnedHandle stream;
  DeviceMemory workspace, slots[kBurst];
};

std::vector<size_t> Caller::getOffsets(const Subject &subject) {
  std::vector<size_t> offsets = {0};
  for (const BufferInfo &result : subject.entry.getInfo().getResults())
    offsets.push_back(
        offsets.back() +
        alignTo(result.getPlacement(subject.m).getByteSize(), 256));
  return offsets;
}

Error Caller::allocate() {
  size_t slotSize = 0, workspaceSize = 0;
  for (const Subject &subject : subjects) {
    slotSize = std::max(slotSize, getOffsets(subject).back());
    workspaceSize =
        std::max(workspaceSize, subject.entry.getWorkspaceSize(subject.m));
  }
  for (DeviceMemory &slot : slots)
    if (Error error = device.allocate(slotSize).moveInto(slot))
      return error;
  if (Error error = device.allocate(workspaceSize).moveInto(workspace))
    return error;
  if (Error error = device.createStream().moveInto(stream))
    return error;
  return poison(workspace.getAddress(), workspace.size);
}

Error Caller::enqueue(const Subject &subject, size_t slot,
                      uint32_t flags) const {
  const EntryInfo &info = subject.entry.getInfo();
  Call call = Call::get(info, subject.m);
  call.buffers = subject.inputs.getCall(0).buffers;
  for (auto [address, offset] :
       zip(drop_begin(call.buffers, info.numArguments), getOffsets(subject)))
    address = slots[slot].getAddress() + offset;
  return subject.entry.launch(
      {stream.get(), workspace.getAddress(), workspace.size, flags}, call);
}

Expected<std::vector<std::vector<uint8_t>>>
Caller::callAlone(const Subject &subject) {
  std::vector<size_t> offsets = getOffsets(subject);
  if (Error error = poison(slots[0].getAddress(), offsets.back()))
    return error;
  if (Error error = enqueue(subject, 0, 0))
    return error;
  if (Error error = wait())
    return error;
  std::vector<std::vector<uint8_t>> results;
  for (size_t index = 0; index + 1 < offsets.size(); ++index)
    if (Error error = device.download(
            results.emplace_back(offsets[index + 1] - offsets[index]),
            slots[0].getAddress() + offsets[index]))
      return error;
  return results;
}

Error Caller::compare(const Subject &subject, size_t slot) {
  const EntryInfo &info = subject.entry.getInfo();
  for (auto [result, expected, offset] :
       zip(info.getResults(), subject.expected, getOffsets(subject))) {
    std::vector<uint8_t> bytes(std::min(expected.size(), kComparedBytes));
    size_t start = random() % (expected.size() - bytes.size() + 1);
    if (Error error =
            device.download(bytes, slots[slot].getAddress() + offset + start))
      return error;
    if (!std::equal(bytes.begin(), bytes.end(), expected.begin() + start))
      return makeError("'{0}' at m = {1} gave another '{2}' than before, in "
                       "bytes {3} to {4}",
                       info.name, subject.m, result.name, start,
                       start + bytes.size());
  }
  return Error::success();
}

Error Caller::callBurst() {
  const Subject *chosen[kBurst];
  for (auto [subject, slot] : zip(chosen, slots)) {
    subject = &subjects[random() % subjects.size()];
    if (Error error = poison(slot.getAddress(), getOffsets(*subject).back()))
      return error;
  }
  if (random() % 8 == 0)
    if (Error error = poison(workspace.getAddress(), workspace.size))
      return error;
  uint32_t flags = random() % 2 ? LaunchOptions::kDependentLaunch : 0;
  auto enqueueAll = [&]() -> Error {
    for (size_t slot = 0; slot < kBurst; ++slot)
      if (Error error = enqueue(*chosen[slot], slot, flags))
        return error;
    return Error::success();
  };

  OwnedHandle graph;
  if (random() % 4 == 0)
    if (Error error = device.capture(stream.get(), enqueueAll).moveInto(graph))
      return error;
  if (Error error =
          graph ? device.call("cuGraphLaunch", graph.get(), stream.get())
                : enqueueAll())
    return error;
  if (Error error = wait())
    return error;
  for (size_t slot = 0; slot < kBurst; ++slot)
    if (Error error = compare(*chosen[slot], slot))
      return error;
  return Error::success();
}

Expected<std::vector<Subject>> getSubjects(const Device &device) {
  std::vector<unsigned> rows = {1, 7, 16, 33, 100, 128, 257, 512, 1100};
  if (!rowList.empty())
    rows = rowList;
  RandomFiller filler(device);
  std::vector<Subject> subjects;
  for (const std::string &path : manifests) {
    Expected<Bundle> bundle = Bundle::load(path);
    if (!bundle)
      return bundle.takeError();
    for (const EntryInfo &info : bundle->getManifest().entries) {
      if (!StringRef(info.name).contains(only))
        continue;
      Expected<Entry> entry = bundle->getEntry(info.name);
      if (!entry)
        return entry.takeError();
      Expected<Workload> inputs =
          Workload::create(device, filler, info, {.m = *max_element(rows)});
      if (!inputs)
        return inputs.takeError();
      for (unsigned m :
           ArrayRef(rows).take_front(info.dynamic ? rows.size() : 1))
        subjects.push_back({*entry, m, *inputs, {}});
    }
  }
  if (subjects.empty())
    return makeError("there are no entries to call");
  return subjects;
}

/// Bytes in use on the card, and on the host's heap.
Expected<std::pair<int64_t, int64_t>> getMemoryUse(const Device &device) {
  size_t available = 0, total = 0;
  if (Error error = device.call("cuMemGetInfo_v2", &available, &total))
    return error;
  struct mallinfo2 heap = mallinfo2();
  return std::pair<int64_t, int64_t>(total - available,
                                     heap.uordblks + heap.hblkhd);
}

Error callFromThreads(const Device &device, MutableArrayRef<Caller> callers,
                      int64_t bursts) {
  std::atomic<int64_t> left = bursts;
  std::vector<std::future<std::string>> failures;
  for (Caller &caller : callers)
    failures.push_back(std::async(std::launch::async, [&] {
      std::string failure = toString(device.makeCurrent());
      while (failure.empty() && left-- > 0)
        failure = toString(caller.callBurst());
      return failure;
    }));
  for (std::future<std::string> &future : failures)
    if (std::string failure = future.get(); !failure.empty())
      return createStringError(failure);
  return Error::success();
}

Error soak(Send send) {
  send({}, timeout);
  Expected<Device> device = Device::open();
  if (!device)
    return device.takeError();
  Expected<std::vector<Subject>> subjects = getSubjects(*device);
  if (!subjects)
    return subjects.takeError();
  std::vector<Caller> callers;
  for (unsigned thread = 0; thread < std::max(1u, +numThreads); ++thread)
    if (Error error =
            callers.emplace_back(*device, *subjects, thread).allocate())
      return error;
  for (Subject &subject : *subjects)
    if (Error error = callers[0].callAlone(subject).moveInto(subject.expected))
      return inPlace(subject.entry.getInfo().name, std::move(error));

  int64_t bursts = divideCeil(totalCalls, kParts * kBurst);
  std::pair<int64_t, int64_t> first, last;
  for (unsigned part = 0; part < kParts; ++part) {
    send({}, timeout);
    if (Error error = callFromThreads(*device, callers, bursts))
      return error;
    if (Error error = getMemoryUse(*device).moveInto(part ? last : first))
      return error;
  }
  int64_t onCard = last.first - first.first,
          onHost = last.second - first.second;
  std::string summary = formatv(
      "{0} calls of {1} entries and sizes from {2} threads on {3}: no changed "
      "bit; memory grew by {4} KiB on the card and {5} KiB on the host",
      bursts * kParts * kBurst, subjects->size(), callers.size(),
      device->getName(), onCard / 1024, onHost / 1024);
  if (std::max(onCard, onHost) > kAllowedGrowth)
    return makeError("{0}, which is a leak", summary);
  send(json::Object{{"summary", json::fixUTF8(summary)}}, timeout);
  return Error::success();
}

} // namespace

int main(int argc, char **argv) {
  cl::ParseCommandLineOptions(argc, argv, "Soaks the entries of bundles\n");
  ExitOnError("kiln-soak: ")(runIsolated(soak, [](const json::Object &message) {
    if (std::optional<StringRef> summary = message.getString("summary"))
      outs() << *summary << '\n';
  }));
  return 0;
}
