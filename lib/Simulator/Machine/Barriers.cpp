//===- Barriers.cpp - Block barriers, the cluster barrier and mbarriers ---===//

#include "Machine.h"

using namespace kiln::sim;
using llvm::Twine;

//===----------------------------------------------------------------------===//
// bar.sync and bar.arrive, which count whole warps
//===----------------------------------------------------------------------===//

namespace {
struct BarrierOperands {
  uint32_t id, threads, wait;
};
} // namespace

static void tryToRelease(Block &block, NamedBarrier &barrier) {
  uint32_t needed = barrier.threads == ptx::kWholeBlock
                        ? block.liveWarps
                        : barrier.threads / kLanes;
  if (barrier.arrivedWarps == 0 || barrier.arrivedWarps < needed)
    return;
  SharedClock clock = std::move(barrier.release).share();
  for (Warp *warp : barrier.waiting)
    forEachLane(*warp, warp->liveLanes, [&](Thread &thread) {
      thread.knowledge.others = clock;
      Machine::get().wake(thread);
    });
  barrier = {};
}

static bool arriveAtBarrier(Warp &warp, uint32_t lanes) {
  Machine &machine = Machine::get();
  Thread &first = warp.threads[0];
  Block &block = *first.block;
  BarrierOperands operands = getOperands<BarrierOperands>(first);
  NamedBarrier &barrier = block.barriers[operands.id];
  auto count = [&](uint32_t threads) {
    return threads == ptx::kWholeBlock ? block.warps.size() * kLanes : threads;
  };
  if (barrier.arrivedWarps && count(barrier.threads) != count(operands.threads))
    machine.fail(FaultKind::Divergence, first, first.site,
                 "expects " + Twine(count(operands.threads)) +
                     " threads at barrier " + Twine(operands.id) +
                     ", where others expect " + Twine(count(barrier.threads)));
  forEachLane(warp, lanes, [&](Thread &thread) {
    auto &mine = getOperands<BarrierOperands>(thread);
    if (mine.id != operands.id || mine.threads != operands.threads)
      machine.fail(FaultKind::Divergence, thread, thread.site,
                   "has other operands than in lane 0 of its warp");
    barrier.release.add(thread.knowledge);
  });
  barrier.threads = operands.threads;
  ++barrier.arrivedWarps;
  if (operands.wait)
    barrier.waiting.push_back(&warp);
  tryToRelease(block, barrier);
  return !operands.wait;
}

void ptx::barrier(const Site *site, uint32_t id, uint32_t threads,
                  uint32_t wait) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (id >= thread.block->barriers.size())
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "names barrier " + Twine(id) + ", and there are 16");
  if (threads != kWholeBlock && (threads == 0 || threads % kLanes))
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "counts " + Twine(threads) + " threads, not whole warps");
  BarrierOperands operands{id, threads, wait};
  machine.meet({site, kAllLanes, true, arriveAtBarrier}, &operands);
}

//===----------------------------------------------------------------------===//
// The cluster barrier
//===----------------------------------------------------------------------===//

static void tryToReleaseCluster(Machine &machine) {
  ClusterBarrier &barrier = machine.cluster->barrier;
  if (barrier.arrived == 0 || barrier.arrived < machine.cluster->liveThreads)
    return;
  barrier.arrived = 0;
  barrier.release.add(Event{barrier.agent, ++barrier.phase});
  barrier.acquire.publish(barrier.release.get());
  machine.wakeAll(barrier.waiting);
}

/// A relaxed arrival carries only what a fence before it has released.
static void arrive(Thread &thread, Release &release, bool relaxed) {
  if (!relaxed)
    release.add(thread.knowledge);
  else if (thread.strong && thread.strong->fencedClock)
    release.add(*thread.strong->fencedClock);
}

static void converge(const Site *site) {
  Machine::get().meet(
      {site, kAllLanes, true, [](Warp &, uint32_t) { return true; }}, nullptr);
}

void ptx::clusterArrive(const Site *site, uint32_t aligned, uint32_t relaxed) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (aligned)
    converge(site);
  if (thread.clusterArrivals++ != thread.clusterWaits)
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "arrives a second time without a wait in between");
  arrive(thread, machine.cluster->barrier.release, relaxed);
  ++machine.cluster->barrier.arrived;
  tryToReleaseCluster(machine);
}

void ptx::clusterWait(const Site *site, uint32_t aligned) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (aligned)
    converge(site);
  if (++thread.clusterWaits != thread.clusterArrivals)
    machine.fail(FaultKind::Deadlock, thread, site,
                 "waits without having arrived");
  if (machine.cluster->barrier.phase < thread.clusterWaits) {
    machine.cluster->barrier.waiting.push_back(&thread);
    machine.suspend(site);
  }
  machine.cluster->barrier.acquire.giveTo(thread.knowledge.others);
}

void Machine::leaveBarriers(Thread &thread) {
  Block &block = *thread.block;
  if (thread.warp->liveLanes == 0) {
    --block.liveWarps;
    for (NamedBarrier &barrier : block.barriers)
      tryToRelease(block, barrier);
  }
  // `arrived` counts only threads that are still alive.
  if (thread.clusterArrivals > cluster->barrier.phase)
    --cluster->barrier.arrived;
  tryToReleaseCluster(*this);
}

//===----------------------------------------------------------------------===//
// mbarriers
//===----------------------------------------------------------------------===//

/// The limit of both the arrival count and the byte count.
constexpr int64_t kMaxCount = (1 << 20) - 1;

static uint16_t getCellMask(uint32_t offset) {
  return 0xFF << offset % Cell::kBytes;
}

static void checkNoCopies(const Site *site, const Mbarrier &mbarrier) {
  if (mbarrier.copiesInFlight || !mbarrier.waiting.empty())
    Machine::get().fail(FaultKind::Race, Machine::self(), site,
                        "replaces the mbarrier at " +
                            Machine::hex(mbarrier.address) +
                            ", which is still in use");
}

void ptx::mbarrierInit(const Site *site, uint64_t address, uint32_t count) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (count == 0 || count > kMaxCount)
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "has the count " + Twine(count) + ", outside 1 to 2^20 - 1");
  SharedRange range = machine.findShared(thread, site, address, 8, 8);
  Cell &cell = range.block->cells[range.offset / Cell::kBytes];
  cell.mbarriers &= ~getCellMask(range.offset);
  machine.accessShared(thread, makeAccess(thread, site, Use::Store), range);
  cell.mbarriers |= getCellMask(range.offset);

  Mbarrier &mbarrier = range.block->mbarriers[range.offset];
  checkNoCopies(site, mbarrier);
  mbarrier = {};
  mbarrier.address = address;
  mbarrier.agent = machine.createAgent();
  mbarrier.initialized = thread.knowledge.now;
  mbarrier.pendingArrivals = mbarrier.expectedArrivals = count;
}

void ptx::fenceMbarrierInit() {
  Thread &thread = Machine::self();
  for (auto &[offset, mbarrier] : thread.block->mbarriers)
    if (!mbarrier.announced && thread.knowledge.covers(mbarrier.initialized))
      mbarrier.announced = {Machine::get().cluster->barrier.agent,
                            thread.clusterArrivals + 1};
}

std::pair<Block *, Mbarrier *> Machine::findMbarrier(const Site *site,
                                                     uint64_t address) {
  Thread &thread = self();
  SharedRange range = findShared(thread, site, address, 8, 8);
  auto found = range.block->mbarriers.find(range.offset);
  if (found != range.block->mbarriers.end()) {
    Mbarrier &mbarrier = found->second;
    if (thread.knowledge.covers(mbarrier.initialized) ||
        (mbarrier.announced && thread.knowledge.covers(*mbarrier.announced)))
      return {range.block, &mbarrier};
  }
  fail(FaultKind::Uninitialized, thread, site,
       "uses the mbarrier at shared address " + hex(address) +
           ", and nothing orders that after an mbarrier.init");
}

void ptx::mbarrierInvalidate(const Site *site, uint64_t address) {
  auto [block, mbarrier] = Machine::get().findMbarrier(site, address);
  checkNoCopies(site, *mbarrier);
  uint32_t offset = address % (1 << kRankShift) - kSharedBase;
  block->cells[offset / Cell::kBytes].mbarriers &= ~getCellMask(offset);
  block->mbarriers.erase(offset);
}

/// Checks the counts after a change, and completes the phase if both are 0.
static void update(Thread &thread, const Site *site, Mbarrier &mbarrier) {
  Machine &machine = Machine::get();
  if (mbarrier.pendingArrivals < 0)
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "arrives at the mbarrier at " +
                     Machine::hex(mbarrier.address) +
                     " more often than its count of " +
                     Twine(mbarrier.expectedArrivals) + " in one phase");
  if (std::abs(mbarrier.pendingBytes) > kMaxCount)
    machine.fail(FaultKind::IllegalInstruction, thread, site,
                 "brings the mbarrier at " + Machine::hex(mbarrier.address) +
                     " to " + Twine(mbarrier.pendingBytes) +
                     " pending bytes, beyond 2^20 - 1");
  if (mbarrier.pendingArrivals || mbarrier.pendingBytes)
    return;
  mbarrier.pendingArrivals = mbarrier.expectedArrivals;
  mbarrier.release.add(Event{mbarrier.agent, ++mbarrier.phase});
  mbarrier.acquire.publish(mbarrier.release.get());
  ++machine.progress;
  machine.wakeAll(mbarrier.waiting);
}

void ptx::mbarrierExpect(const Site *site, uint64_t address, uint32_t bytes) {
  Mbarrier &mbarrier = *Machine::get().findMbarrier(site, address).second;
  mbarrier.pendingBytes += bytes;
  update(Machine::self(), site, mbarrier);
}

void ptx::mbarrierArrive(const Site *site, uint64_t address, uint32_t count,
                         uint32_t relaxed) {
  Thread &thread = Machine::self();
  auto [block, mbarrier] = Machine::get().findMbarrier(site, address);
  // Whoever sees the phase complete knows that this arrival has landed, even
  // if it is relaxed.
  if (block != thread.block)
    block->visits[thread.knowledge.now.agent].event = {mbarrier->agent,
                                                       mbarrier->phase + 1};
  arrive(thread, mbarrier->release, relaxed);
  mbarrier->pendingArrivals -= count;
  update(thread, site, *mbarrier);
}

void Machine::deliver(const Completion &completion) {
  Mbarrier &mbarrier = *completion.mbarrier;
  --mbarrier.copiesInFlight;
  if (completion.arrival) {
    mbarrier.release.add(*completion.arrival);
    --mbarrier.pendingArrivals;
  } else if (mbarrier.phase != completion.phase) {
    fail(FaultKind::Race, *completion.issuer, completion.site,
         "completes " + Twine(completion.bytes) + " bytes on the mbarrier at " +
             hex(mbarrier.address) + " after phase " + Twine(completion.phase) +
             ", in which it began, has ended without them");
  }
  mbarrier.pendingBytes -= completion.bytes;
  update(*completion.issuer, completion.site, mbarrier);
}

/// The phase of that parity is over if the current one has the other.
static bool tryToPass(Mbarrier &mbarrier, uint32_t parity, SharedClock &known) {
  if (mbarrier.phase % 2 == parity % 2)
    return false;
  mbarrier.acquire.giveTo(known);
  return true;
}

void ptx::mbarrierWait(const Site *site, uint64_t address, uint32_t parity) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  Mbarrier &mbarrier = *machine.findMbarrier(site, address).second;
  thread.awaited = &mbarrier;
  while (!tryToPass(mbarrier, parity, thread.knowledge.others)) {
    mbarrier.waiting.push_back(&thread);
    machine.suspend(site);
  }
  thread.awaited = nullptr;
}

uint32_t ptx::mbarrierTest(const Site *site, uint64_t address, uint32_t parity,
                           uint32_t relaxed) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  Mbarrier &mbarrier = *machine.findMbarrier(site, address).second;
  if (relaxed && !thread.unfenced)
    thread.unfenced = thread.knowledge.others;
  if (tryToPass(mbarrier, parity,
                relaxed ? thread.unfenced : thread.knowledge.others)) {
    ++machine.progress;
    return true;
  }
  thread.awaited = &mbarrier;
  machine.poll(site);
  thread.awaited = nullptr;
  return false;
}
