//===- Faults.cpp - Says what went wrong, and where -----------------------===//

#include "Machine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ErrorHandling.h"

using namespace kiln::sim;
using llvm::Twine;

static const char *getName(FaultKind kind) {
  switch (kind) {
  case FaultKind::OutOfBounds:
    return "access out of bounds";
  case FaultKind::Misaligned:
    return "misaligned access";
  case FaultKind::Uninitialized:
    return "uninitialised read";
  case FaultKind::Race:
    return "race";
  case FaultKind::Divergence:
    return "divergence";
  case FaultKind::Deadlock:
    return "deadlock";
  case FaultKind::AbsentBlock:
    return "access to an absent block";
  case FaultKind::DependentLaunch:
    return "race with the previous kernel";
  case FaultKind::IllegalInstruction:
    return "illegal instruction";
  }
  llvm_unreachable("unknown kind of fault");
}

std::string Machine::hex(uint64_t value) {
  return "0x" + llvm::utohexstr(value, /*LowerCase=*/true);
}

std::string Machine::describe(ClusterId of, Agent agent) const {
  uint32_t rank = agent / launch.threadsPerBlock;
  uint32_t firstBlock = (of - 1) * launch.blocksPerCluster;
  if (rank < launch.blocksPerCluster)
    return ("block " + Twine(firstBlock + rank) + ", thread " +
            Twine(agent % launch.threadsPerBlock))
        .str();
  return (Twine("an asynchronous operation of ") +
          (launch.blocksPerCluster > 1 ? "the cluster of " : "") + "block " +
          Twine(firstBlock))
      .str();
}

static std::string describeThread(const Thread &thread) {
  return Machine::get().describe(thread.knowledge.cluster,
                                 thread.knowledge.now.agent);
}

std::string Machine::describeRange(const char *verb, uint64_t bytes,
                                   const char *space, uint64_t address) {
  return (Twine(verb) + " " + Twine(bytes) + " bytes at " + space +
          " address " + hex(address))
      .str();
}

std::string Machine::noteAt(const Site *site, const Twine &what) {
  return ("\n" + site->location + ": note: " + what).str();
}

Fault Machine::makeFault(FaultKind kind, const Thread &thread, const Site *site,
                         const Twine &what, const Twine &note) const {
  return {kind, (site->location + ": error: " + getName(kind) + " in kernel '" +
                 kernel.name + "', " + describeThread(thread) + ", seed " +
                 Twine(launch.seed) + ": " + site->op + " " + what + note)
                    .str()};
}

void Machine::fail(Fault found) {
  fault = std::move(found);
  abandon();
}

void Machine::fail(FaultKind kind, const Thread &thread, const Site *site,
                   const Twine &what, const Twine &note) {
  fail(makeFault(kind, thread, site, what, note));
}

//===----------------------------------------------------------------------===//
// Deadlocks
//===----------------------------------------------------------------------===//

static std::string describeWait(const Thread &thread) {
  if (thread.polled)
    return (" for a change of the value " + Twine(thread.polled->second) +
            " at " + Machine::hex(thread.polled->first))
        .str();
  const Mbarrier *mbarrier = thread.awaited;
  if (!mbarrier)
    return "";
  return (" for phase " + Twine(mbarrier->phase) + " of the mbarrier at " +
          Machine::hex(mbarrier->address) + ", which lacks " +
          Twine(mbarrier->pendingArrivals) + " of " +
          Twine(mbarrier->expectedArrivals) + " arrivals and " +
          Twine(mbarrier->pendingBytes) + " bytes")
      .str();
}

/// One note for each place at which threads wait, in the order of threads.
static std::string listWaits(const Cluster &cluster) {
  std::vector<std::pair<const Thread *, uint32_t>> places;
  for (const Thread &thread : cluster.threads) {
    if (thread.exited)
      continue;
    auto place = llvm::find_if(places, [&](auto &entry) {
      return entry.first->site == thread.site &&
             entry.first->block == thread.block &&
             entry.first->awaited == thread.awaited;
    });
    if (place == places.end())
      places.emplace_back(&thread, 1);
    else
      ++place->second;
  }
  std::string notes;
  for (auto [thread, count] : places)
    notes += Machine::noteAt(thread->site,
                             describeThread(*thread) + " and " +
                                 Twine(count - 1) + " more wait at " +
                                 thread->site->op + describeWait(*thread));
  return notes;
}

void Machine::failOnDeadlock() {
  const Thread &first =
      *std::ranges::find(cluster->threads, false, &Thread::exited);
  fail(FaultKind::Deadlock, first, first.site, "waits, and no thread can go on",
       listWaits(*cluster));
}

void Machine::failOnSpin(uint64_t unstarted) {
  constexpr size_t maxListed = 4;
  const Thread &first = *resident.front()->polling.front();
  std::string cause, notes;
  if (unstarted)
    cause = ("; " + Twine(unstarted * launch.blocksPerCluster) + " of the " +
             Twine(launch.blocks) +
             " blocks cannot start until one of the resident " +
             Twine(resident.size() * launch.blocksPerCluster) +
             " exits, and only a cooperative launch makes all blocks resident")
                .str();
  for (const auto &waiting : llvm::ArrayRef(resident).take_front(maxListed))
    notes += listWaits(*waiting);
  fail(FaultKind::Deadlock, first, first.site,
       "spins, and no resident thread can go on" + cause, notes);
}
