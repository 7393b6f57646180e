//===- SharedAccess.cpp - Checks each access to shared memory -------------===//

#include "Machine.h"

using namespace kiln::sim;
using llvm::Twine;

static std::string describeShared(const char *verb, SharedRange range) {
  return (Machine::describeRange(verb, range.bytes, "shared",
                                 range.getAddress()) +
          " (offset " + Twine(range.offset) + " in block " +
          Twine(range.block->index) + ")")
      .str();
}

SharedRange Machine::findShared(Thread &thread, const Site *site,
                                uint64_t address, uint32_t bytes,
                                uint32_t alignment) {
  uint64_t rank = address >> kRankShift;
  int64_t offset = static_cast<int64_t>(address % (1 << kRankShift)) -
                   static_cast<int64_t>(kSharedBase);
  if (rank >= launch.blocksPerCluster || offset < 0 ||
      offset + bytes > launch.sharedBytes)
    fail(FaultKind::OutOfBounds, thread, site,
         describeRange("uses", bytes, "shared", address) + ", offset " +
             Twine(offset) + " of the " + Twine(launch.sharedBytes) +
             " bytes that the launch gives");
  SharedRange range{&cluster->blocks[rank], static_cast<uint32_t>(offset),
                    bytes};
  if (address & (alignment - 1))
    fail(FaultKind::Misaligned, thread, site,
         describeShared("uses", range) + ", and needs an alignment of " +
             Twine(alignment));
  if (range.block == thread.block)
    return range;

  if (!thread.knowledge.covers({cluster->barrier.agent, 1}))
    fail(FaultKind::AbsentBlock, thread, site,
         describeShared("uses", range) +
             ", which may not have started: no cluster barrier comes before");
  if (range.block->liveThreads == 0)
    fail(FaultKind::AbsentBlock, thread, site,
         describeShared("uses", range) + ", which has exited");
  range.block->visits[thread.knowledge.now.agent] = {
      thread.knowledge.now,
      {cluster->barrier.agent, thread.clusterArrivals + 1},
      site};
  return range;
}

void Machine::accessShared(Thread &thread, Access access, SharedRange range) {
  bool writes = isWrite(access.use);
  // Strong loads check the value that they take, which may be an older one.
  bool needsData = access.use == Use::Update || access.use == Use::Reduction ||
                   (access.use == Use::Load && access.scope == Scope::Weak);
  auto what = [&] { return describeShared(getVerb(writes), range); };
  auto onHazard = [&](const Access &other, Hazard hazard) {
    fail(describeRace(thread, access, other, hazard, what()));
  };
  forEachCell(range.offset, range.bytes, [&](uint32_t offset, uint16_t mask) {
    Cell &cell = range.block->cells[offset / Cell::kBytes];
    if (cell.mbarriers & mask)
      fail(FaultKind::IllegalInstruction, thread, access.site,
           what() + ", where there is an mbarrier");
    access.mask = mask;
    record(thread, cell, access, kFencedBlock + range.block->rank, onHazard);
    if (needsData && (cell.initialized & mask) != mask)
      fail(FaultKind::Uninitialized, thread, access.site,
           describeShared("reads", range) +
               ", not all of which were written before");
    if (writes)
      cell.initialized |= mask;
  });
  if (writes && access.scope == Scope::Weak && !cluster->locations.empty())
    forgetLocations(cluster->locations, range.getAddress(), range.bytes);
}

void Machine::checkBlockExit(Thread &last) {
  Block &block = *last.block;
  if (block.waitedForPreviousGrid && !block.launchedDependents)
    separatesNeighbours = true;

  const Clock &known = block.exits.get();
  for (auto &[agent, visit] : block.visits)
    if (!known.covers(visit.event) && !known.covers(visit.clusterBarrier))
      fail(FaultKind::AbsentBlock, cluster->threads[agent], visit.site,
           "uses the shared memory of block " + Twine(block.index) +
               ", which may have exited: nothing makes it wait");

  if (!block.usedCopyEngine)
    return;
  for (uint32_t i = 0; i < block.cells.size(); ++i)
    for (const Access &access : block.cells[i].accesses)
      if (access.event.agent >= cluster->threads.size() &&
          !known.covers(access.event))
        fail(FaultKind::AbsentBlock, last, access.site,
             describeShared("may still be using",
                            {&block, i * Cell::kBytes, Cell::kBytes}) +
                 " when that block exits: none of its threads waits for it");
}

static uint8_t *access(const Site *site, uint64_t address, uint32_t bytes,
                       uint32_t alignment, Use use) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  SharedRange range =
      machine.findShared(thread, site, address, bytes, alignment);
  machine.accessShared(thread, makeAccess(thread, site, use), range);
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
