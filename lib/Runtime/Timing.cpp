//===- Timing.cpp - Timing entries, cold in L2, beside a copy -------------===//

#include "kiln/Runtime/Timing.h"

#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Routing.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

using namespace llvm;

namespace kiln::runtime {

/// A replay has a few microseconds of overhead, which this keeps under 1%.
static constexpr double kGraphMicroseconds = 600;
/// On an H100, one graph in four starts each kernel 0.2 µs sooner than others
/// of the same calls. So short calls get several graphs, and the slowest
/// counts. With fewer, some of a search's many candidates are lucky in all.
static constexpr double kShortMicroseconds = 10;
static constexpr int kGraphsOfShortCalls = 5;
static constexpr int64_t kMaxSets = 256;
/// Buffers are cold once this many times L2's size has passed through it.
static constexpr int64_t kCacheTurnovers = 3;
static constexpr size_t kComparedBytes = 4 << 20;

static double getQuantile(std::vector<double> samples, double share) {
  sort(samples);
  double position = share * (samples.size() - 1);
  return std::lerp(samples[size_t(position)],
                   samples[size_t(std::ceil(position))],
                   position - std::floor(position));
}

Expected<Timer> Timer::create(const Device &device,
                              const TimingOptions &options) {
  Timer timer(device, options);
  if (Error error = device.createStream().moveInto(timer.stream))
    return error;
  if (Error error = device.allocate(kCacheTurnovers * device.getCacheBytes())
                        .moveInto(timer.sweep))
    return error;
  return timer;
}

Error Timer::wait() const {
  return device.call("cuStreamSynchronize", stream.get());
}

Expected<OwnedHandle> Timer::mark() const {
  Expected<OwnedHandle> event =
      device.create("cuEventCreate", "cuEventDestroy_v2", 0u);
  if (event)
    if (Error error = device.call("cuEventRecord", event->get(), stream.get()))
      return error;
  return event;
}

Expected<double> Timer::getElapsed(const OwnedHandle &start,
                                   const OwnedHandle &end) const {
  float milliseconds = 0;
  if (Error error = device.call("cuEventSynchronize", end.get()))
    return error;
  if (Error error = device.call("cuEventElapsedTime", &milliseconds,
                                start.get(), end.get()))
    return error;
  return milliseconds * 1e3;
}

Error Timer::prepare(Timing &timing, int64_t sets, Enqueue enqueue,
                     std::vector<Contender> &contenders) const {
  double estimate = 0;
  OwnedHandle start, end;
  if (Error error = mark().moveInto(start))
    return error;
  if (Error error = enqueue(0))
    return error;
  if (Error error = mark().moveInto(end))
    return error;
  if (Error error = getElapsed(start, end).moveInto(estimate))
    return error;

  // The estimate includes the latency of one launch on an idle card.
  estimate = std::max(estimate - 5, 2.0);
  int64_t calls =
      alignTo(int64_t(std::ceil(kGraphMicroseconds / estimate)), sets);
  auto enqueueAll = [&]() -> Error {
    for (int64_t call = 0; call < calls; ++call)
      if (Error error = enqueue(call))
        return error;
    return Error::success();
  };
  for (int left = estimate < kShortMicroseconds ? kGraphsOfShortCalls : 1;
       left > 0; --left) {
    Expected<OwnedHandle> graph = device.capture(stream.get(), enqueueAll);
    if (!graph)
      return graph.takeError();
    // The first replay uploads the graph.
    if (Error error = device.call("cuGraphLaunch", graph->get(), stream.get()))
      return error;
    contenders.push_back({&timing, std::move(*graph), calls, estimate, {}});
  }
  return wait();
}

Error Timer::race(MutableArrayRef<Contender> contenders,
                  int64_t traffic) const {
  double roundMicroseconds = 0;
  for (const Contender &contender : contenders)
    roundMicroseconds += contender.estimate * contender.calls;
  auto rounds = int64_t(std::clamp(options.milliseconds * 1e3 *
                                       contenders.size() / roundMicroseconds,
                                   3.0, std::max(3.0, options.milliseconds)));

  SmallVector<Contender *> order(make_pointer_range(contenders));
  std::minstd_rand random(contenders.size());
  for (int64_t round = 0; round < rounds; ++round) {
    // A round is enqueued whole, so the card never waits for the host. Its
    // order is new each time: a kernel's power draw, and what it leaves in L2,
    // change the time of the next.
    llvm::shuffle(order.begin(), order.end(), random);
    std::vector<std::tuple<Contender *, OwnedHandle, OwnedHandle>> replays;
    for (Contender &contender : make_pointee_range(order)) {
      bool staysCached = uint64_t(traffic * contender.calls) < sweep.size;
      if (staysCached)
        if (Error error = device.call("cuMemsetD8Async", sweep.getAddress(),
                                      uint8_t(0), sweep.size, stream.get()))
          return error;
      auto &[who, start, end] =
          replays.emplace_back(&contender, nullptr, nullptr);
      if (Error error = mark().moveInto(start))
        return error;
      if (Error error =
              device.call("cuGraphLaunch", contender.graph.get(), stream.get()))
        return error;
      if (Error error = mark().moveInto(end))
        return error;
    }
    for (auto &[contender, start, end] : replays) {
      Expected<double> elapsed = getElapsed(start, end);
      if (!elapsed)
        return elapsed.takeError();
      contender->samples.push_back(*elapsed / contender->calls);
    }
    if (options.rests)
      std::this_thread::sleep_for(
          std::chrono::duration<double, std::micro>(roundMicroseconds));
  }

  for (Contender &contender : contenders) {
    Timing &timing = *contender.timing;
    double median = getQuantile(contender.samples, 0.5);
    if (median < timing.median)
      continue;
    timing.median = median;
    timing.fastest = getQuantile(contender.samples, 0);
    if (timing.median > 0)
      timing.spread = (getQuantile(contender.samples, 0.75) -
                       getQuantile(contender.samples, 0.25)) /
                      timing.median;
  }
  return Error::success();
}

static void recordDifferences(Timing &timing, ArrayRef<Tensor> results,
                              ArrayRef<Tensor> firstResults) {
  int64_t elements = 0, differing = 0;
  for (auto [result, first] : zip(results, firstResults)) {
    Difference difference = Difference::between(result, first);
    elements += difference.elements;
    differing += difference.differing;
    timing.largestError =
        std::max(timing.largestError, difference.largestError);
  }
  timing.differing = differing ? double(differing) / elements : 0;
}

Expected<Comparison>
Timer::compare(ArrayRef<const Entry *> entries, int64_t m,
               function_ref<void(std::optional<size_t>)> onStep) {
  onStep(std::nullopt);
  const EntryInfo &info = entries.front()->getInfo();
  for (const BufferInfo &buffer : info.buffers)
    if (Error error = getByteSize(buffer.getShape(m), buffer.type).takeError())
      return error;
  int64_t traffic = getWork(info, m, options.skewed).bytes;
  // With few tokens, the experts that they touch vary much from call to call.
  int64_t leastSets = !info.experts.empty() && m <= 512 ? 8 : 2;
  Workload::Options sizes{
      .m = m, .halfZeros = options.halfZeros, .skewed = options.skewed};
  sizes.sets =
      std::clamp<int64_t>(divideCeil(sweep.size, std::max<int64_t>(traffic, 1)),
                          leastSets, kMaxSets);
  for (const Entry *entry : entries)
    sizes.workspaceSize =
        std::max(sizes.workspaceSize, entry->getWorkspaceSize(m));
  Expected<Workload> workload = Workload::create(device, filler, info, sizes);
  if (!workload)
    return workload.takeError();
  auto getLaunchOptions = [&](int64_t set) {
    LaunchOptions launch = workload->getLaunchOptions(set);
    launch.stream = stream.get();
    launch.flags = options.flags;
    launch.maxSms = options.maxSms;
    return launch;
  };

  Comparison comparison;
  comparison.entries.resize(entries.size());
  std::vector<Contender> contenders;
  std::vector<Tensor> firstResults;
  for (size_t index = 0; index < entries.size(); ++index) {
    onStep(index);
    Timing &timing = comparison.entries[index];
    auto enqueue = [&](int64_t set) {
      return entries[index]->launch(getLaunchOptions(set),
                                    workload->getCall(set));
    };
    if (Error error = workload->poison())
      return error;
    if (Error error = enqueue(0))
      timing.error = toString(std::move(error));
    if (Error error = wait())
      return error;
    if (!timing.error.empty())
      continue;
    if (entries.size() > 1 && options.comparesResults) {
      auto results = workload->sampleResults(kComparedBytes);
      if (!results)
        return results.takeError();
      if (contenders.empty())
        firstResults = std::move(*results);
      else
        recordDifferences(timing, *results, firstResults);
    }
    if (Error error = prepare(timing, sizes.sets, enqueue, contenders))
      return error;
    if (options.hostTime)
      if (Error error = timeHost(*entries[index], getLaunchOptions(0),
                                 workload->getCall(0), timing))
        return error;
  }

  onStep(std::nullopt);
  // On an H100, a copy that is not of whole pages takes a quarter longer.
  size_t half = alignTo(std::max<int64_t>(traffic / 2, 1), 8192);
  int64_t pairs =
      std::clamp<int64_t>(divideCeil(sweep.size, half), 2, sizes.sets);
  Expected<DeviceMemory> copies = device.allocate(2 * half * pairs);
  if (!copies)
    return copies.takeError();
  if (Error error = filler.fill(*copies, ElementType::BF16, {}))
    return error;
  if (Error error = device.synchronize())
    return error;
  auto enqueueCopy = [&](int64_t set) {
    DeviceAddress from = copies->getAddress() + set % pairs * 2 * half;
    return device.copy(from + half, from, half, stream.get());
  };
  if (Error error =
          prepare(comparison.floor, sizes.sets, enqueueCopy, contenders))
    return error;

  if (Error error = race(contenders, traffic))
    return error;
  return comparison;
}

//===----------------------------------------------------------------------===//
// Host time
//===----------------------------------------------------------------------===//

namespace {

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  Handle function;
  std::array<unsigned, 7> gridBlockAndSharedBytes;
  void **parameters;
  void **extra;
  Handle kernel;
  Handle context;
};

/// CUlaunchConfig.
struct LaunchConfig {
  std::array<unsigned, 7> gridBlockAndSharedBytes;
  Handle stream;
  void *attributes;
  unsigned numAttributes;
};

} // namespace

Error Timer::timeHost(const Entry &entry, const LaunchOptions &launch,
                      const Call &call, Timing &timing) const {
  // A recorded call tells which kernels the stub launches, and with what.
  auto callStub = [&] { return entry.launch(launch, call); };
  Expected<OwnedHandle> graph = device.record(stream.get(), callStub);
  if (!graph)
    return graph.takeError();
  std::vector<Handle> nodes(entry.getInfo().launches + 1);
  size_t count = nodes.size();
  if (Error error =
          device.call("cuGraphGetNodes", graph->get(), nodes.data(), &count))
    return error;
  std::vector<KernelNode> kernels(std::min(count, nodes.size()));
  for (auto [node, kernel] : zip(nodes, kernels))
    if (Error error =
            device.call("cuGraphKernelNodeGetParams_v2", node, &kernel))
      return error;

  Expected<void *> address = device.find("cuLaunchKernelEx");
  if (!address)
    return address.takeError();
  auto launchKernel =
      reinterpret_cast<int (*)(const LaunchConfig *, Handle, void **, void **)>(
          *address);
  auto callBare = [&]() -> Error {
    for (const KernelNode &kernel : kernels) {
      LaunchConfig config{kernel.gridBlockAndSharedBytes, stream.get(), nullptr,
                          0};
      if (int status = launchKernel(
              &config, kernel.function ? kernel.function : kernel.kernel,
              kernel.parameters, kernel.extra))
        return makeError("a bare cuLaunchKernelEx failed with {0}", status);
    }
    return Error::success();
  };

  // Bursts stay shorter than the driver's queue, which would block the host.
  constexpr int kBurst = 100;
  std::vector<double> samples[2];
  for (int burst = 0; burst < 2 * std::max(3.0, options.milliseconds);
       ++burst) {
    auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < kBurst; ++index)
      if (Error error = burst % 2 ? callBare() : callStub())
        return error;
    std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    samples[burst % 2].push_back(elapsed.count() / kBurst);
    if (Error error = wait())
      return error;
  }
  timing.host = getQuantile(samples[0], 0.5);
  timing.bareHost = getQuantile(samples[1], 0.5);
  return Error::success();
}

} // namespace kiln::runtime
