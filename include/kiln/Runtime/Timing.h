//===- Timing.h - Timing entries, cold in L2, beside a copy ---------------===//
//
// docs/kernel-bench.md explains the method.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_RUNTIME_TIMING_H
#define KILN_RUNTIME_TIMING_H

#include "kiln/Runtime/Workload.h"

namespace kiln::runtime {

struct TimingOptions {
  /// About how long each entry may keep the card busy.
  double milliseconds = 20;
  bool halfZeros = false;
  uint32_t flags = 0;
  uint32_t maxSms = 0;
  /// Also measures what a call costs the host.
  bool hostTime = false;
  /// Fills in `differing` and `largestError`.
  bool comparesResults = true;
  /// Sends about 70% of the tokens to the busiest of any experts.
  bool skewed = false;
  /// Leaves the card idle after each round, for as long as that took. The power
  /// cap then does not change the clock in the middle of a race.
  bool rests = false;
};

/// Times are microseconds a call.
struct Timing {
  /// If this is set, the rest is not.
  std::string error;
  double median = 0;
  double fastest = 0;
  /// The distance between the quartiles, as a share of the median.
  double spread = 0;
  /// Against the first entry that ran: the share of the compared elements that
  /// differ, and by how much at most.
  double differing = 0;
  double largestError = 0;
  /// On the host: the stub, and cuLaunchKernelEx on the same kernels.
  double host = 0;
  double bareHost = 0;
};

struct Comparison {
  /// A copy that moves as many bytes as an entry must.
  Timing floor;
  std::vector<Timing> entries;
};

class Timer {
public:
  static llvm::Expected<Timer> create(const Device &device,
                                      const TimingOptions &options);

  /// Times entries of one signature on the same buffers, in interleaved
  /// rounds. One whose stub refuses the call gets an error of its own. The
  /// whole fails if a kernel faults, and `onStep` has then last been told the
  /// index of the entry that ran alone, or nothing if all did.
  llvm::Expected<Comparison>
  compare(llvm::ArrayRef<const Entry *> entries, int64_t m,
          llvm::function_ref<void(std::optional<size_t>)> onStep);

private:
  /// A graph of `calls` calls, and its time a call in each round so far.
  struct Contender {
    Timing *timing = nullptr;
    OwnedHandle graph;
    int64_t calls = 0;
    double estimate = 0;
    std::vector<double> samples;
  };
  /// Enqueues one call on a set of buffers.
  using Enqueue = llvm::function_ref<llvm::Error(int64_t set)>;

  Timer(const Device &device, const TimingOptions &options)
      : device(device), filler(device), options(options) {}

  llvm::Error wait() const;
  llvm::Expected<OwnedHandle> mark() const;
  llvm::Expected<double> getElapsed(const OwnedHandle &start,
                                    const OwnedHandle &end) const;
  llvm::Error prepare(Timing &timing, int64_t sets, Enqueue enqueue,
                      std::vector<Contender> &contenders) const;
  llvm::Error race(llvm::MutableArrayRef<Contender> contenders,
                   int64_t traffic) const;
  llvm::Error timeHost(const Entry &entry, const LaunchOptions &launch,
                       const Call &call, Timing &timing) const;

  Device device;
  RandomFiller filler;
  TimingOptions options;
  OwnedHandle stream;
  /// Written to push everything else out of L2.
  DeviceMemory sweep;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_TIMING_H
