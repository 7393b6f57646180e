//===- Machine.h - The state of a running launch --------------------------===//
//
// Each thread is a fiber that runs until it has to wait or makes a strong
// access. The resident clusters take turns, and the seed picks which cluster
// runs next, for how long, and which of its threads.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_MACHINE_H
#define KILN_LIB_SIMULATOR_MACHINE_MACHINE_H

#include "Atomics.h"
#include "Fiber.h"
#include "History.h"
#include "kiln/Simulator/Launch.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Twine.h"

#include <array>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <vector>

namespace kiln::sim {

constexpr uint32_t kLanes = 32;
constexpr uint32_t kAllLanes = ~0U;
constexpr uint32_t kWarpgroupThreads = 128;

/// As on the card, a shared address has the block's rank in its top byte, and
/// the first KiB belongs to the system.
constexpr uint32_t kRankShift = 24;
constexpr uint32_t kSharedBase = 1024;

/// The agents of `kGrid`. The first has one epoch, which ends with the previous
/// launch, and the second one for each fence.sc.
constexpr Agent kPreviousGrid = 0;
constexpr Agent kSequentialFences = 1;

struct Block;
struct Mbarrier;
struct Warp;

/// A thread's copies of one kind, which complete group by group.
struct CopyQueue {
  /// The latest copy; its epoch is 0 before the first.
  Event issued;
  /// The epoch that closes each group that has not been waited for.
  std::vector<uint32_t> groups;
};

struct Thread {
  uint32_t getLane() const { return index % kLanes; }

  Fiber fiber;
  Block *block = nullptr;
  Warp *warp = nullptr;
  uint32_t index = 0;
  Knowledge knowledge;
  /// What a fence would add to its knowledge, after relaxed waits.
  SharedClock unfenced;
  /// Null before its first strong access or fence.
  std::unique_ptr<StrongState> strong;
  bool exited = false;
  /// Set once its knowledge is found to cover that.
  bool isAfterPreviousGrid = false;
  /// Where it waits, or last did.
  const Site *site = nullptr;
  const Mbarrier *awaited = nullptr;
  /// The address that it spins on, and the value there.
  std::optional<std::pair<uint64_t, uint64_t>> polled;
  /// What it brought to the instruction at which it meets other threads.
  void *operands = nullptr;

  uint32_t clusterArrivals = 0;
  uint32_t clusterWaits = 0;
  bool wgmmaFenced = false;
  uint32_t wgmmaCommitted = 0;
  uint32_t wgmmaDone = 0;
  CopyQueue copies;
  /// A bulk store has read its source before it has written its destination.
  CopyQueue bulkReads;
  CopyQueue bulkWrites;
};

inline Access makeAccess(const Thread &thread, const Site *site, Use use,
                         Event event) {
  return {site, thread.knowledge.cluster, event, use};
}

/// One that the thread makes itself.
inline Access makeAccess(const Thread &thread, const Site *site, Use use) {
  return makeAccess(thread, site, use, thread.knowledge.now);
}

/// An instruction that lanes execute together.
struct Meeting {
  const Site *site;
  uint32_t mask;
  /// Whether it is `.aligned`, so that no lane of the mask may have exited.
  bool aligned;
  /// Runs once, when all have come. False leaves them waiting.
  bool (*execute)(Warp &warp, uint32_t lanes);
  uint32_t arrived = 0;
};

struct Warp {
  std::span<Thread> threads;
  uint32_t liveLanes = 0;
  std::vector<Meeting> meetings;
  /// From setmaxnreg; 0 before it.
  uint32_t registers = 0;
};

struct Warpgroup {
  Agent agent = 0;
  uint32_t arrivedWarps = 0;
  const Site *site = nullptr;
};

struct NamedBarrier {
  uint32_t threads = 0;
  uint32_t arrivedWarps = 0;
  std::vector<Warp *> waiting;
  Release release;
};

struct Mbarrier {
  uint64_t address = 0;
  Agent agent = 0;
  Event initialized;
  /// The cluster barrier that makes it known, after fence.mbarrier_init.
  std::optional<Event> announced;
  uint32_t expectedArrivals = 0;
  int64_t pendingArrivals = 0;
  int64_t pendingBytes = 0;
  uint32_t phase = 0;
  uint32_t copiesInFlight = 0;
  Release release;
  Acquire acquire;
  std::vector<Thread *> waiting;
};

/// The latest access by a thread of another block.
struct Visit {
  Event event;
  /// The first cluster barrier that comes after it.
  Event clusterBarrier;
  const Site *site;
};

struct Block {
  uint32_t index = 0;
  uint32_t rank = 0;
  std::span<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  uint32_t liveThreads = 0;
  uint32_t liveWarps = 0;

  std::vector<uint8_t> shared;
  std::vector<Cell> cells;
  std::array<NamedBarrier, 16> barriers;
  /// By offset.
  std::map<uint32_t, Mbarrier> mbarriers;

  std::map<Agent, Visit> visits;
  /// What its threads knew when they exited.
  Release exits;
  bool usedCopyEngine = false;
  bool waitedForPreviousGrid = false;
  bool launchedDependents = false;
};

struct ClusterBarrier {
  /// Its epochs are the phases.
  Agent agent = 0;
  uint32_t phase = 0;
  uint32_t arrived = 0;
  Release release;
  Acquire acquire;
  std::vector<Thread *> waiting;
};

/// An asynchronous operation that has yet to tell its mbarrier.
struct Completion {
  Thread *issuer;
  const Site *site;
  Mbarrier *mbarrier;
  uint32_t phase;
  uint32_t bytes;
  /// For cp.async.mbarrier.arrive: the copies whose end is an arrival.
  std::optional<Event> arrival;
};

struct Cluster {
  /// When copies complete.
  enum class Timing { Early, Late, Mixed };

  explicit Cluster(size_t stackBytes) : stacks(stackBytes) {}

  /// A thread's place here is also its number as an agent.
  std::vector<Thread> threads;
  std::vector<Block> blocks;
  uint32_t liveThreads = 0;
  ClusterBarrier barrier;
  Agent agents = 0;
  /// Those in its shared memory.
  Locations locations;

  LazyBuffer stacks;
  Timing timing = Timing::Early;
  std::vector<Thread *> runnable;
  /// Those that have just looked at something and found no change.
  std::vector<Thread *> polling;
  std::vector<Completion> inFlight;
  /// The launch's `progress` during its last turn that was spent on polling.
  std::optional<uint64_t> stalledAt;
};

/// A checked range of some block's shared memory.
struct SharedRange {
  uint8_t *data() const { return block->shared.data() + offset; }
  uint64_t getAddress() const {
    return (block->rank << kRankShift) + kSharedBase + offset;
  }

  Block *block;
  uint32_t offset;
  uint32_t bytes;
};

/// Why one access may not follow another.
enum class Hazard { Unordered, Unfenced, Invariant };

/// One run of a launch.
class Machine {
public:
  Machine(const HostKernel &kernel, const Launch &launch, GlobalMemory &memory,
          const RunningLaunches &predecessors, GlobalHistory &history);

  /// The launch to which the running thread belongs.
  static Machine &get() { return *active; }
  static Thread &self() { return *active->current; }

  // Scheduler.cpp

  /// False if it was abandoned, with or without a `fault`.
  bool run();
  [[noreturn]] void abandon();
  /// Suspends the running thread until it is woken.
  void suspend(const Site *site);
  /// Ends the turn, so that others may run first.
  void yield(const Site *site);
  /// Suspends the running thread until its cluster's next turn, or later.
  void poll(const Site *site);
  void wake(Thread &thread) { cluster->runnable.push_back(&thread); }
  void wakeAll(std::vector<Thread *> &waiting);
  /// Delivers it now or later, by the seed.
  void schedule(const Completion &completion);
  Agent createAgent() { return cluster->agents++; }

  // Faults.cpp

  /// `note` is a further line, from `noteAt`.
  Fault makeFault(FaultKind kind, const Thread &thread, const Site *site,
                  const llvm::Twine &what, const llvm::Twine &note) const;
  /// Each ends the launch.
  [[noreturn]] void fail(Fault found);
  [[noreturn]] void fail(FaultKind kind, const Thread &thread, const Site *site,
                         const llvm::Twine &what, const llvm::Twine &note = "");
  std::string describe(ClusterId of, Agent agent) const;
  static std::string describeRange(const char *verb, uint64_t bytes,
                                   const char *space, uint64_t address);
  static std::string noteAt(const Site *site, const llvm::Twine &what);
  static std::string hex(uint64_t value);

  // History.cpp

  using OnHazard = llvm::function_ref<void(const Access &other, Hazard)>;
  /// Checks an access that `thread` starts, and adds it to the cell. `fenced`
  /// is the view of the proxy fences that apply to the cell.
  static void record(const Thread &thread, Cell &cell, const Access &access,
                     View fenced, OnHazard onHazard);
  Fault describeRace(const Thread &thread, const Access &access,
                     const Access &other, Hazard hazard,
                     const llvm::Twine &what) const;

  // SharedAccess.cpp

  SharedRange findShared(Thread &thread, const Site *site, uint64_t address,
                         uint32_t bytes, uint32_t alignment);
  void accessShared(Thread &thread, Access access, SharedRange range);
  /// Faults if something may still use the shared memory of a finished block.
  void checkBlockExit(Thread &last);

  // GlobalAccess.cpp

  Allocation &accessGlobal(Thread &thread, const Access &access,
                           uint64_t address, uint64_t bytes,
                           uint32_t alignment);

  // Warp.cpp

  /// Returns once the meeting has been executed and has let the thread go.
  void meet(Meeting meeting, void *operands);
  void leaveWarp(Thread &thread);
  void wakeLanes(Warp &warp, uint32_t lanes);
  /// Orders the memory accesses of these lanes.
  static void orderLanes(Warp &warp, uint32_t lanes);

  // Barriers.cpp

  void leaveBarriers(Thread &thread);
  std::pair<Block *, Mbarrier *> findMbarrier(const Site *site,
                                              uint64_t address);
  void deliver(const Completion &completion);

  const HostKernel &kernel;
  const Launch &launch;
  GlobalMemory &memory;
  const RunningLaunches &predecessors;
  GlobalHistory &history;
  std::optional<Fault> fault;
  std::shared_ptr<Footprint> footprint = std::make_shared<Footprint>();
  /// Whether some block holds the next launch back until the previous has
  /// finished.
  bool separatesNeighbours = false;

  /// Gives the end of the previous launch.
  Acquire previousGrid;

  /// The one whose turn it is.
  Cluster *cluster = nullptr;
  /// Counts whatever may end a spin, or shows that a loop is not one.
  uint64_t progress = 0;
  /// The address of the latest plain load, and `progress` at the time.
  std::pair<uint64_t, uint64_t> lastLoad;
  uint32_t repeatedLoads = 0;

  /// Those in global memory.
  Locations locations;
  uint64_t strongWrites = 0;
  uint32_t sequentialFences = 0;

  /// Room for the models, which must own nothing when a run is abandoned.
  std::vector<uint8_t> fetched, reordered, distorted;

private:
  /// What this run has done to an allocation.
  struct Usage {
    Footprint::Touched *touched = nullptr;
    bool isRead = false;
    bool isWritten = false;
    bool isFollowed = false;
  };

  void recordGlobal(const Thread &thread, Access access, Allocation &allocation,
                    uint64_t address, uint64_t bytes);

  uint64_t chooseResidency();
  void startCluster(uint32_t index);
  /// Runs `cluster` for a while.
  void takeTurn();
  void runClusters();
  [[noreturn]] static void runThread();
  [[noreturn]] static void runGrid();
  /// Null at the end of the turn.
  Thread *pickNext();
  [[noreturn]] void failOnDeadlock();
  [[noreturn]] void failOnSpin(uint64_t unstarted);

  static Machine *active;
  Thread *current = nullptr;
  Fiber host;
  Fiber grid;
  size_t stackBytes;
  LazyBuffer gridStack;
  std::mt19937_64 random;
  std::vector<std::unique_ptr<Cluster>> resident;
  /// Finished clusters, whose memory the next ones take over.
  std::vector<std::unique_ptr<Cluster>> spare;
  uint64_t switchesLeft = 0;
  /// Those since a cluster last stalled.
  uint64_t idleSwitches = 0;
  bool finished = false;
  llvm::DenseMap<const Allocation *, Usage> usages;
};

/// Calls `visit(thread)` for each of the lanes, lowest first.
template <typename Visit>
void forEachLane(Warp &warp, uint32_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1)
    visit(warp.threads[__builtin_ctz(lanes)]);
}

template <typename Operands>
Operands &getOperands(const Thread &thread) {
  return *static_cast<Operands *>(thread.operands);
}

/// Where a swizzle of that width (0 for none) puts the byte at `address`: the
/// number of its 16-byte chunk is XORed with that of its 128-byte line.
inline uint64_t swizzle(uint64_t address, uint32_t swizzleBytes) {
  return swizzleBytes ? address ^ (address >> 3 & (swizzleBytes - 16))
                      : address;
}

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_MACHINE_H
