//===- Access.cpp - Checks each access to global and shared memory --------===//

#include "Machine.h"

#include <tuple>

using namespace kiln::sim;
using llvm::Twine;

static std::string describeRange(const char *verb, uint64_t bytes,
                                 const char *space, uint64_t address) {
  return (Twine(verb) + " " + Twine(bytes) + " bytes at " + space +
          " address " + Machine::hex(address))
      .str();
}

static const char *getVerb(bool isWrite) {
  return isWrite ? "writes" : "reads";
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

static std::string describeGlobal(bool isWrite, uint64_t address,
                                  uint64_t bytes, const Allocation *near) {
  std::string range = describeRange(getVerb(isWrite), bytes, "global", address);
  if (!near)
    return range + ", in no allocation";
  return (range + ", offset " +
          Twine(static_cast<int64_t>(address - near->address)) +
          " of an allocation of " + Twine(near->bytes) + " bytes")
      .str();
}

void Machine::checkPredecessors(Thread &thread, const Site *site,
                                const Allocation &allocation, uint64_t address,
                                uint64_t bytes, bool isWrite, const char *why) {
  uint64_t offset = address - allocation.address;
  for (const auto &predecessor : predecessors) {
    auto touched = predecessor->allocations.find(allocation.address);
    if (touched == predecessor->allocations.end())
      continue;
    bool written = touched->second.written.containsAny(offset, bytes);
    if (written || (isWrite && touched->second.read.containsAny(offset, bytes)))
      fail(FaultKind::DependentLaunch, thread, site,
           describeGlobal(isWrite, address, bytes, &allocation) +
               ", which a kernel that may still be running " +
               getVerb(written) + "; " + why);
  }
}

Allocation &Machine::accessGlobal(Thread &thread, const Site *site,
                                  uint64_t address, uint64_t bytes,
                                  uint32_t alignment, bool isWrite) {
  Allocation *allocation = memory.findNearest(address);
  if (!allocation || !allocation->contains(address, bytes))
    fail(FaultKind::OutOfBounds, thread, site,
         describeGlobal(isWrite, address, bytes, allocation));
  if (address & (alignment - 1))
    fail(FaultKind::Misaligned, thread, site,
         describeGlobal(isWrite, address, bytes, allocation) +
             ", and needs an alignment of " + Twine(alignment));
  if (!predecessors.empty() && !thread.knowledge.covers(previousGrid))
    checkPredecessors(thread, site, *allocation, address, bytes, isWrite,
                      "no griddepcontrol.wait comes before it");

  if (allocation != lastAllocation) {
    lastAllocation = allocation;
    lastTouched = &footprint->allocations
                       .try_emplace(allocation->address, allocation->bytes)
                       .first->second;
  }
  (isWrite ? lastTouched->written : lastTouched->read)
      .insert(address - allocation->address, bytes);
  return *allocation;
}

uint8_t *ptx::loadGlobal(const Site *site, uint64_t address, uint32_t bytes,
                         uint32_t alignment) {
  Machine &machine = Machine::get();
  Allocation &allocation = machine.accessGlobal(
      Machine::self(), site, address, bytes, alignment, /*isWrite=*/false);
  uint64_t offset = address - allocation.address;
  if (!allocation.initialized.containsAll(offset, bytes))
    machine.fail(FaultKind::Uninitialized, Machine::self(), site,
                 describeGlobal(false, address, bytes, &allocation) +
                     ", not all of which were written");
  return allocation.contents.data() + offset;
}

uint8_t *ptx::loadInvariant(const Site *site, uint64_t address, uint32_t bytes,
                            uint32_t alignment) {
  uint8_t *data = loadGlobal(site, address, bytes, alignment);
  Machine &machine = Machine::get();
  machine.checkPredecessors(
      Machine::self(), site, *machine.memory.findNearest(address), address,
      bytes, false, "an invariant load may move above griddepcontrol.wait");
  return data;
}

uint8_t *ptx::storeGlobal(const Site *site, uint64_t address, uint32_t bytes,
                          uint32_t alignment) {
  Allocation &allocation = Machine::get().accessGlobal(
      Machine::self(), site, address, bytes, alignment, /*isWrite=*/true);
  return allocation.prepareWrite(address - allocation.address, bytes);
}

void ptx::waitForPreviousGrid() {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  thread.block->waitedForPreviousGrid = true;
  if (!machine.predecessors.empty())
    thread.knowledge.learn(machine.previousGrid);
}

void ptx::launchDependents() {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  // One thread's signal counts for its block.
  if (!thread.knowledge.covers(machine.previousGrid))
    thread.block->launchedDependents = true;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

static std::string describeShared(const char *verb, SharedRange range) {
  uint64_t address =
      (range.block->rank << kRankShift) + kSharedBase + range.offset;
  return (describeRange(verb, range.bytes, "shared", address) + " (offset " +
          Twine(range.offset) + " in block " + Twine(range.block->index) + ")")
      .str();
}

SharedRange Machine::findShared(Thread &thread, const Site *site,
                                uint64_t address, uint32_t bytes,
                                uint32_t alignment) {
  uint64_t rank = address >> kRankShift;
  int64_t offset = static_cast<int64_t>(address % (1 << kRankShift)) -
                   static_cast<int64_t>(kSharedBase);
  if (rank >= blocks.size() || offset < 0 ||
      offset + bytes > launch.sharedBytes)
    fail(FaultKind::OutOfBounds, thread, site,
         describeRange("uses", bytes, "shared", address) + ", offset " +
             Twine(offset) + " of the " + Twine(launch.sharedBytes) +
             " bytes that the launch gives");
  SharedRange range{&blocks[rank], static_cast<uint32_t>(offset), bytes};
  if (address & (alignment - 1))
    fail(FaultKind::Misaligned, thread, site,
         describeShared("uses", range) + ", and needs an alignment of " +
             Twine(alignment));
  if (range.block == thread.block)
    return range;

  if (!thread.knowledge.covers({clusterAgent, 1}))
    fail(FaultKind::AbsentBlock, thread, site,
         describeShared("uses", range) +
             ", which may not have started: no cluster barrier comes before");
  if (range.block->liveThreads == 0)
    fail(FaultKind::AbsentBlock, thread, site,
         describeShared("uses", range) + ", which has exited");
  range.block->visits[thread.knowledge.now.agent] = {
      thread.knowledge.now, {clusterAgent, thread.clusterArrivals + 1}, site};
  return range;
}

/// Keeps only each agent's latest read, so that memory which is read again and
/// again has a bounded history.
static void compact(std::vector<SharedCell::Access> &reads) {
  using Access = SharedCell::Access;
  std::ranges::sort(reads, [](const Access &a, const Access &b) {
    return std::tie(a.event.agent, a.mask, b.event.epoch) <
           std::tie(b.event.agent, b.mask, a.event.epoch);
  });
  auto repeats =
      std::ranges::unique(reads, [](const Access &a, const Access &b) {
        return a.event.agent == b.event.agent && a.mask == b.mask;
      });
  reads.erase(repeats.begin(), repeats.end());
  reads.reserve(2 * reads.size());
}

static void recordRead(SharedCell &cell, SharedCell::Access access) {
  std::vector<SharedCell::Access> &reads = cell.reads;
  if (!reads.empty() && reads.back().event.agent == access.event.agent &&
      reads.back().mask == access.mask) {
    reads.back() = access;
    return;
  }
  if (reads.size() >= 64 && reads.size() == reads.capacity())
    compact(reads);
  reads.push_back(access);
}

static void recordWrite(SharedCell &cell, SharedCell::Access access) {
  for (auto *history : {&cell.reads, &cell.writes}) {
    for (SharedCell::Access &old : *history)
      old.mask &= ~access.mask;
    std::erase_if(*history, [](auto &old) { return old.mask == 0; });
  }
  cell.writes.push_back(access);
  cell.initialized |= access.mask;
}

void Machine::accessShared(Thread &thread, const Site *site, SharedRange range,
                           Use use, Event event) {
  bool isWrite = use == Use::Store || use == Use::AsyncStore;
  auto what = [&] { return describeShared(getVerb(isWrite), range); };
  auto checkOrder = [&](const SharedCell::Access &other, bool otherWrites) {
    if (!thread.knowledge.covers(other.event))
      fail(FaultKind::Race, thread, site,
           what() + ", and nothing orders that after " +
               (otherWrites ? "a write" : "a read") + " by " +
               describe(other.event.agent),
           noteAt(other.site, "the other access is this " + other.site->op));
  };

  for (uint32_t at = range.offset, end = at + range.bytes; at < end;) {
    uint32_t first = at % SharedCell::kBytes;
    uint32_t count = std::min(end - at, SharedCell::kBytes - first);
    auto mask = static_cast<uint16_t>(((1U << count) - 1) << first);
    SharedCell &cell = range.block->cells[at / SharedCell::kBytes];
    at += count;

    if (cell.mbarriers & mask)
      fail(FaultKind::IllegalInstruction, thread, site,
           what() + ", where there is an mbarrier");
    for (const SharedCell::Access &write : cell.writes) {
      if (!(write.mask & mask))
        continue;
      checkOrder(write, true);
      if (use == Use::AsyncLoad && write.event.agent < threads.size() &&
          !proxyFenced.get().covers(write.event))
        fail(FaultKind::Race, thread, site,
             what() + ", with no fence.proxy.async after the write by " +
                 describe(write.event.agent),
             noteAt(write.site, "the write is this " + write.site->op));
    }
    if (isWrite) {
      for (const SharedCell::Access &read : cell.reads)
        if (read.mask & mask)
          checkOrder(read, false);
      recordWrite(cell, {event, site, mask});
      continue;
    }
    if (use == Use::Load && (cell.initialized & mask) != mask)
      fail(FaultKind::Uninitialized, thread, site,
           what() + ", not all of which were written before");
    recordRead(cell, {event, site, mask});
  }
}

void Machine::checkBlockExit(Thread &last) {
  Block &block = *last.block;
  if (block.waitedForPreviousGrid && !block.launchedDependents)
    separatesNeighbours = true;

  const Clock &known = block.exits.get();
  for (auto &[agent, visit] : block.visits)
    if (!known.covers(visit.event) && !known.covers(visit.clusterBarrier))
      fail(FaultKind::AbsentBlock, threads[agent], visit.site,
           "uses the shared memory of block " + Twine(block.index) +
               ", which may have exited: nothing makes it wait");

  if (!block.usedCopyEngine)
    return;
  for (uint32_t i = 0; i < block.cells.size(); ++i)
    for (auto *history : {&block.cells[i].reads, &block.cells[i].writes})
      for (const SharedCell::Access &access : *history)
        if (access.event.agent >= threads.size() && !known.covers(access.event))
          fail(FaultKind::AbsentBlock, last, access.site,
               describeShared(
                   "may still be using",
                   {&block, i * SharedCell::kBytes, SharedCell::kBytes}) +
                   " when that block exits: none of its threads waits for it");
}

static uint8_t *access(const Site *site, uint64_t address, uint32_t bytes,
                       uint32_t alignment, Use use) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  SharedRange range =
      machine.findShared(thread, site, address, bytes, alignment);
  machine.accessShared(thread, site, range, use, thread.knowledge.now);
  return range.data();
}

uint8_t *ptx::loadShared(const Site *site, uint64_t address, uint32_t bytes,
                         uint32_t alignment) {
  return access(site, address, bytes, alignment, Use::Load);
}

uint8_t *ptx::storeShared(const Site *site, uint64_t address, uint32_t bytes,
                          uint32_t alignment) {
  return access(site, address, bytes, alignment, Use::Store);
}

void ptx::checkOwnShared(const Site *site, uint64_t address) {
  Thread &thread = Machine::self();
  if (address >> kRankShift != thread.block->rank)
    Machine::get().fail(FaultKind::OutOfBounds, thread, site,
                        "uses the shared address " + Machine::hex(address) +
                            ", which is outside its own block's window");
}

uint64_t ptx::mapToRank(const Site *site, uint64_t address, uint32_t rank) {
  // A rank outside the cluster is a fault only once the address is used.
  return uint64_t{rank} << kRankShift | address % (1 << kRankShift);
}

void ptx::fenceAsyncProxy() {
  Machine::get().proxyFenced.add(Machine::self().knowledge);
}
