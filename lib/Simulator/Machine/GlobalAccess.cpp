//===- GlobalAccess.cpp - Checks each access to global memory -------------===//

#include "Machine.h"

#include <cstring>

using namespace kiln::sim;
using llvm::Twine;

/// After this many loads of one address in a row, a thread is taken to spin.
constexpr uint32_t kMaxRepeats = 1 << 16;

static std::string describeGlobal(bool isWrite, uint64_t address,
                                  uint64_t bytes, const Allocation *near) {
  std::string range =
      Machine::describeRange(getVerb(isWrite), bytes, "global", address);
  if (!near)
    return range + ", in no allocation";
  return (range + ", offset " +
          Twine(static_cast<int64_t>(address - near->address)) +
          " of an allocation of " + Twine(near->bytes) + " bytes")
      .str();
}

static void checkPredecessors(const Thread &thread, const Site *site,
                              const Allocation &allocation, uint64_t address,
                              uint64_t bytes, bool isWrite, const char *why) {
  Machine &machine = Machine::get();
  uint64_t offset = address - allocation.address;
  for (const auto &predecessor : machine.predecessors) {
    auto touched = predecessor->allocations.find(allocation.address);
    if (touched == predecessor->allocations.end())
      continue;
    bool written = touched->second.written.containsAny(offset, bytes);
    if (written || (isWrite && touched->second.read.containsAny(offset, bytes)))
      machine.fail(FaultKind::DependentLaunch, thread, site,
                   describeGlobal(isWrite, address, bytes, &allocation) +
                       ", which a kernel that may still be running " +
                       getVerb(written) + "; " + why);
  }
}

static bool isAfterPreviousGrid(Thread &thread) {
  thread.isAfterPreviousGrid =
      thread.isAfterPreviousGrid ||
      thread.knowledge.covers(kGrid, {kPreviousGrid, 1});
  return thread.isAfterPreviousGrid;
}

static bool isPlainLoad(const Access &access) {
  return access.use == Use::Load && access.scope == Scope::Weak;
}

void Machine::recordGlobal(const Thread &thread, Access access,
                           Allocation &allocation, uint64_t address,
                           uint64_t bytes) {
  bool writes = isWrite(access.use);
  auto visit = [&](uint64_t offset, uint16_t mask) {
    access.mask = mask;
    auto onHazard = [&](const Access &other, Hazard hazard) {
      const Access &load = writes ? other : access;
      bool mayBeHarmless = hazard == Hazard::Unordered && isPlainLoad(load);
      if (!mayBeHarmless || !history.suspicion) {
        Fault race =
            describeRace(thread, access, other, hazard,
                         describeGlobal(writes, address, bytes, &allocation));
        if (!mayBeHarmless)
          fail(std::move(race));
        history.suspicion = std::move(race);
      }
      history.racyLoads[{load.cluster, load.event.agent,
                         allocation.address + offset}] |=
          access.mask & other.mask;
    };
    record(thread, history.getCell(allocation, offset, writes), access,
           kFencedGlobal, onHazard);
  };
  forEachCell(address - allocation.address, bytes, visit);
}

Allocation &Machine::accessGlobal(Thread &thread, const Access &access,
                                  uint64_t address, uint64_t bytes,
                                  uint32_t alignment) {
  bool writes = isWrite(access.use);
  Allocation *allocation = memory.findNearest(address);
  if (!allocation || !allocation->contains(address, bytes))
    fail(FaultKind::OutOfBounds, thread, access.site,
         describeGlobal(writes, address, bytes, allocation));
  if (address & (alignment - 1))
    fail(FaultKind::Misaligned, thread, access.site,
         describeGlobal(writes, address, bytes, allocation) +
             ", and needs an alignment of " + Twine(alignment));
  if (!predecessors.empty() && !isAfterPreviousGrid(thread))
    checkPredecessors(thread, access.site, *allocation, address, bytes, writes,
                      "no griddepcontrol.wait comes before it");

  uint64_t offset = address - allocation->address;
  bool isAtomic = access.use == Use::Update || access.use == Use::Reduction;
  if ((isAtomic || isPlainLoad(access) || access.use == Use::InvariantLoad) &&
      !allocation->initialized.containsAll(offset, bytes))
    fail(FaultKind::Uninitialized, thread, access.site,
         describeGlobal(false, address, bytes, allocation) +
             ", not all of which were written");

  Usage &usage = usages[allocation];
  if (!usage.touched) {
    usage.touched = &footprint->allocations
                         .try_emplace(allocation->address, allocation->bytes)
                         .first->second;
    usage.isFollowed = history.follows(*allocation);
  }
  auto &[read, written] = *usage.touched;
  if (usage.isFollowed) {
    recordGlobal(thread, access, *allocation, address, bytes);
  } else if ((writes && access.scope != Scope::Weak) ||
             (usage.isWritten && written.containsAny(offset, bytes)) ||
             (writes && usage.isRead && read.containsAny(offset, bytes))) {
    history.follow(*allocation);
    abandon();
  }
  (writes ? written : read).insert(offset, bytes);
  (writes ? usage.isWritten : usage.isRead) = true;

  if (writes && access.scope == Scope::Weak) {
    ++progress;
    if (!locations.empty())
      forgetLocations(locations, address, bytes);
  }
  return *allocation;
}

/// A copy of the data in which the bytes that race are zeros, or all ones if
/// they were zeros.
static uint8_t *distort(uint8_t *data, uint64_t address, uint32_t bytes) {
  Machine &machine = Machine::get();
  const Knowledge &thread = Machine::self().knowledge;
  std::vector<uint8_t> &copy = machine.distorted;
  copy.assign(data, data + bytes);
  uint8_t other = llvm::all_of(copy, [](uint8_t x) { return !x; }) ? 0xFF : 0;
  forEachCell(address, bytes, [&](uint64_t cell, uint32_t mask) {
    mask &= machine.history.racyLoads.lookup(
        {thread.cluster, thread.now.agent, cell});
    for (; mask; mask &= mask - 1)
      copy[cell + __builtin_ctz(mask) - address] = other;
  });
  return copy.data();
}

uint8_t *ptx::loadGlobal(const Site *site, uint64_t address, uint32_t bytes,
                         uint32_t alignment) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  Allocation &allocation = machine.accessGlobal(
      thread, makeAccess(thread, site, Use::Load), address, bytes, alignment);
  // `progress` tells a spin from a loop that stores its results.
  if (std::pair last{address, machine.progress}; last != machine.lastLoad) {
    machine.lastLoad = last;
    machine.repeatedLoads = 0;
  } else if (++machine.repeatedLoads == kMaxRepeats) {
    machine.fail(FaultKind::Deadlock, thread, site,
                 describeGlobal(false, address, bytes, &allocation) +
                     ", again and again; only an atomic or volatile load is "
                     "sure to see another thread's write");
  }
  uint8_t *data = allocation.contents.data() + (address - allocation.address);
  return machine.history.distorts ? distort(data, address, bytes) : data;
}

uint8_t *ptx::loadInvariant(const Site *site, uint64_t address, uint32_t bytes,
                            uint32_t alignment) {
  Thread &thread = Machine::self();
  Allocation &allocation = Machine::get().accessGlobal(
      thread, makeAccess(thread, site, Use::InvariantLoad), address, bytes,
      alignment);
  checkPredecessors(thread, site, allocation, address, bytes, false,
                    "an invariant load may move above griddepcontrol.wait");
  return allocation.contents.data() + (address - allocation.address);
}

uint8_t *ptx::storeGlobal(const Site *site, uint64_t address, uint32_t bytes,
                          uint32_t alignment) {
  Thread &thread = Machine::self();
  Allocation &allocation = Machine::get().accessGlobal(
      thread, makeAccess(thread, site, Use::Store), address, bytes, alignment);
  return allocation.prepareWrite(address - allocation.address, bytes);
}

void ptx::discard(const Site *site, uint64_t address) {
  constexpr uint32_t bytes = 128;
  Thread &thread = Machine::self();
  Allocation &allocation = Machine::get().accessGlobal(
      thread, makeAccess(thread, site, Use::Store), address, bytes, bytes);
  allocation.initialized.erase(address - allocation.address, bytes);
}

void ptx::waitForPreviousGrid() {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  thread.block->waitedForPreviousGrid = true;
  if (!machine.predecessors.empty())
    machine.previousGrid.giveTo(thread.knowledge.others);
}

void ptx::launchDependents() {
  Thread &thread = Machine::self();
  // One thread's signal counts for its block.
  if (!isAfterPreviousGrid(thread))
    thread.block->launchedDependents = true;
}
