//===- Clock.h - Happens-before, as vector clocks -------------------------===//
//
// Whatever accesses memory is an agent: a thread, but also an mbarrier (for
// the copies that complete on it) and a queue of wgmmas or copies. An agent's
// life is cut into epochs, counted from 1. A clock says up to which epoch of
// each agent everything is known to have happened.
//
// Say thread 3 stores in its epoch 1 and arrives at a barrier. The barrier's
// clock gets [3] = 1, and thread 3 goes on in epoch 2. Whoever leaves the
// barrier takes that clock, and so may read what was stored; a second store by
// thread 3 is of epoch 2, and reading that is a race.
//
// Agents are numbered within their cluster. A clock holds those of its own
// cluster densely, and whatever it has heard of others as a `Message`.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_CLOCK_H
#define KILN_LIB_SIMULATOR_MACHINE_CLOCK_H

#include "JoinMap.h"
#include "llvm/ADT/SmallVector.h"

#include <algorithm>
#include <vector>

namespace kiln::sim {

using Agent = uint32_t;
/// A cluster's index plus 1.
using ClusterId = uint32_t;
/// Stands for the cluster in events that belong to the whole launch.
constexpr ClusterId kGrid = 0;

struct Event {
  Agent agent = 0;
  uint32_t epoch = 0;
};

/// A set of the events of one cluster.
class Epochs {
public:
  bool covers(Event event) const {
    return event.epoch <=
           (event.agent < epochs.size() ? epochs[event.agent] : 0);
  }
  bool covers(const Epochs &other) const;

  void add(Event event) {
    if (event.agent >= epochs.size())
      epochs.resize(event.agent + 32);
    epochs[event.agent] = std::max(epochs[event.agent], event.epoch);
  }
  void join(const Epochs &other);
  bool empty() const { return epochs.empty(); }

private:
  std::vector<uint32_t> epochs;
};

using SharedEpochs = std::shared_ptr<const Epochs>;
SharedEpochs join(const SharedEpochs &a, const SharedEpochs &b);

/// A clock has several sets of events. Beside those that have happened, it
/// knows those that a `fence.proxy.async` came after, by the memory to which
/// that fence applies.
using View = uint32_t;
constexpr View kHappened = 0;
constexpr View kFencedGlobal = 1;
constexpr View kFencedCluster = 2;
/// Plus the rank of the block whose shared memory it is.
constexpr View kFencedBlock = 3;

/// A clock that means the same in every cluster: by view, then by cluster.
using Message = JoinMap<JoinMap<SharedEpochs>>;
/// Says that an event of `kGrid` has happened.
Message makeGridMessage(Event event);

class Clock {
public:
  /// For an event of the clock's own cluster.
  bool covers(Event event, View view = kHappened) const {
    return view < local.size() && local[view].covers(event);
  }
  bool coversRemote(ClusterId cluster, Event event, View view) const {
    const SharedEpochs &epochs = remote[view][cluster];
    return epochs && epochs->covers(event);
  }

  void add(Event event, View view = kHappened) { get(view).add(event); }
  void join(const Clock &other);
  /// Adds what has happened by `before` to a view of fenced events.
  void addFenced(const Clock &before, View view);

  /// Each takes the cluster to which this clock belongs.
  Message send(ClusterId own) const;
  void receive(const Message &message, ClusterId own, uint32_t ranks);

private:
  Epochs &get(View view) {
    if (view >= local.size())
      local.resize(view + 1);
    return local[view];
  }

  llvm::SmallVector<Epochs, 1> local;
  Message remote;
};

/// Threads that leave a barrier together know the same, and share one clock.
/// That keeps a barrier linear in the number of threads.
using SharedClock = std::shared_ptr<const Clock>;

/// What one thread knows to have happened.
struct Knowledge {
  /// What the thread knew at a proxy fence. This enters a clock only when the
  /// thread next releases, so the fence itself copies nothing.
  struct ProxyFence {
    View view;
    uint32_t epoch;
    SharedClock others;
  };

  bool covers(Event event) const {
    return event.agent == now.agent || others->covers(event) ||
           (event.agent == learnt.agent && event.epoch <= learnt.epoch);
  }
  bool covers(ClusterId of, Event event) const {
    return of == cluster ? covers(event)
                         : others->coversRemote(of, event, kHappened);
  }
  /// Whether a proxy fence lies between the event and now.
  bool coversFenced(ClusterId of, Event event, View view) const;

  void learn(Event event);
  void learn(const Message &message, uint32_t ranks);
  void fenceProxy(View view);

  Event now;
  ClusterId cluster = kGrid;
  SharedClock others;
  /// One more event, most often of the thread's own copies. While it stays out
  /// of `others`, that clock remains shared.
  Event learnt;
  /// The latest of each view.
  llvm::SmallVector<ProxyFence, 1> proxyFences;

private:
  void moveLearntToClock();
};

/// Collects what arriving threads know.
class Release {
public:
  /// Starts the thread's next epoch.
  void add(Knowledge &thread) {
    if (thread.others != lastJoined) {
      clock.join(*thread.others);
      lastJoined = thread.others;
    }
    if (!thread.proxyFences.empty())
      addProxyFences(thread);
    clock.add(thread.learnt);
    clock.add(thread.now);
    ++thread.now.epoch;
  }
  void add(Event event) { clock.add(event); }
  void add(const Clock &other) { clock.join(other); }

  const Clock &get() const { return clock; }
  SharedClock share() && { return std::make_shared<Clock>(std::move(clock)); }

private:
  void addProxyFences(const Knowledge &thread);

  Clock clock;
  SharedClock lastJoined;
  Knowledge::ProxyFence lastFence{};
};

/// Hands a clock to waiting threads, joining it once for all that knew the
/// same.
class Acquire {
public:
  void publish(const Clock &next) {
    clock = next;
    joined.clear();
  }
  void giveTo(SharedClock &known);

private:
  static constexpr size_t kRemembered = 64;
  Clock clock;
  std::vector<std::pair<SharedClock, SharedClock>> joined;
};

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_CLOCK_H
