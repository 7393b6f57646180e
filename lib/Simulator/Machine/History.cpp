//===- History.cpp - Finds races in the history of a cell -----------------===//

#include "Machine.h"

#include <cstring>
#include <tuple>

using namespace kiln::sim;
using llvm::Twine;

/// Strong accesses do not replace each other, and each is compared with all
/// that are kept. Forgetting some may hide a race, but cannot invent one.
constexpr size_t kMaxStrongAccesses = 32;

//===----------------------------------------------------------------------===//
// Checking
//===----------------------------------------------------------------------===//

/// The narrowest scope that holds both threads.
static Scope getDistance(const Access &a, const Access &b) {
  if (a.cluster != b.cluster)
    return Scope::Gpu;
  uint32_t size = Machine::get().launch.threadsPerBlock;
  return a.event.agent / size == b.event.agent / size ? Scope::Block
                                                      : Scope::Cluster;
}

/// The manual's term for two accesses that need no order.
static bool areMorallyStrong(const Access &a, const Access &b) {
  Scope narrower = std::min(a.scope, b.scope);
  return narrower != Scope::Weak && a.mask == b.mask &&
         narrower >= getDistance(a, b);
}

/// A strong write is also ordered before whatever follows a load that saw it.
static bool hasObserved(const Knowledge &knowledge, Cell &cell,
                        const Access &write) {
  return isWrite(write.use) &&
         std::ranges::any_of(cell.getReads(), [&](const Access &read) {
           return read.use == Use::Observation &&
                  areMorallyStrong(read, write) &&
                  knowledge.covers(read.cluster, read.event);
         });
}

/// Why `access` may not follow `other`, if it may not.
static std::optional<Hazard> findHazard(const Knowledge &knowledge, Cell &cell,
                                        const Access &access,
                                        const Access &other, View fenced) {
  if (access.use == Use::InvariantLoad || other.use == Use::InvariantLoad)
    return Hazard::Invariant;
  if (!knowledge.covers(other.cluster, other.event)) {
    if (areMorallyStrong(access, other))
      return std::nullopt;
    if (!hasObserved(knowledge, cell, other))
      return Hazard::Unordered;
  }
  // The other way needs no fence: one is implied when a copy or wgmma ends.
  if (!isAsync(access.use) || isAsync(other.use) ||
      knowledge.coversFenced(other.cluster, other.event, fenced) ||
      (fenced != kFencedGlobal &&
       knowledge.coversFenced(other.cluster, other.event, kFencedCluster)))
    return std::nullopt;
  return Hazard::Unfenced;
}

Fault Machine::describeRace(const Thread &thread, const Access &access,
                            const Access &other, Hazard hazard,
                            const Twine &what) const {
  std::string kind = isWrite(other.use) ? "write" : "read";
  std::string by = kind + " by " + describe(other.cluster, other.event.agent);
  std::string why;
  switch (hazard) {
  case Hazard::Unordered:
    why = "and nothing orders that after a " + by;
    if (access.scope != Scope::Weak && other.scope != Scope::Weak)
      why += access.mask == other.mask
                 ? "; both are atomic, but one's scope lacks the other's thread"
                 : "; both are atomic, but of different sizes";
    break;
  case Hazard::Unfenced:
    why = "with no fence.proxy.async after the " + by;
    break;
  case Hazard::Invariant:
    why = "after a " + by +
          "; what an invariant load reads may not change during the launch";
    break;
  }
  return makeFault(
      FaultKind::Race, thread, access.site, what + ", " + why,
      noteAt(other.site, "the other access is this " + other.site->op));
}

//===----------------------------------------------------------------------===//
// Recording
//===----------------------------------------------------------------------===//

static auto getKey(const Access &access) {
  return std::tie(access.cluster, access.event.agent, access.mask, access.use,
                  access.scope);
}

/// Keeps only each agent's latest read, so that memory which is read again and
/// again has a bounded history.
static void compact(Cell &cell) {
  std::span<Access> reads = cell.getReads();
  std::ranges::sort(reads, [](const Access &a, const Access &b) {
    return getKey(a) != getKey(b) ? getKey(a) < getKey(b)
                                  : a.event.epoch > b.event.epoch;
  });
  cell.accesses.pop_back_n(std::ranges::unique(reads, {}, getKey).size());
  cell.accesses.reserve(2 * cell.accesses.size());
}

static void recordRead(Cell &cell, const Access &access) {
  auto &accesses = cell.accesses;
  if (!accesses.empty() && getKey(accesses.back()) == getKey(access)) {
    accesses.back() = access;
    return;
  }
  if (accesses.size() >= 64 && accesses.size() == accesses.capacity())
    compact(cell);
  accesses.push_back(access);
}

static void recordWrite(Cell &cell, const Access &access,
                        const Knowledge &knowledge) {
  size_t strong = 0;
  for (Access &old : llvm::reverse(cell.accesses)) {
    // An update observes the writes before it, and so stands for them.
    bool stays = areMorallyStrong(access, old) &&
                 !(access.use == Use::Update && isWrite(old.use)) &&
                 !knowledge.covers(old.cluster, old.event) &&
                 ++strong <= kMaxStrongAccesses;
    if (!stays)
      old.mask &= ~access.mask;
    else if (old.use == Use::Observation)
      old.use = Use::Load;
    cell.writes -= old.mask == 0 && isWrite(old.use);
  }
  llvm::erase_if(cell.accesses, [](const Access &a) { return a.mask == 0; });
  cell.accesses.insert(cell.accesses.begin() + cell.writes++, access);
}

void Machine::record(const Thread &thread, Cell &cell, const Access &access,
                     View fenced, OnHazard onHazard) {
  bool writes = isWrite(access.use);
  for (const Access &other :
       writes ? std::span(cell.accesses) : cell.getWrites())
    if (other.mask & access.mask)
      if (auto hazard =
              findHazard(thread.knowledge, cell, access, other, fenced))
        onHazard(other, *hazard);
  if (writes)
    recordWrite(cell, access, thread.knowledge);
  else
    recordRead(cell, access);
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

Cell &GlobalHistory::getCell(Allocation &allocation, uint64_t offset,
                             bool willWrite) {
  uint64_t first = offset / Page::kBytes * Page::kBytes;
  std::unique_ptr<Page> &page = pages[allocation.address + first];
  if (!page)
    page = std::make_unique<Page>(&allocation, first);
  if (willWrite && !page->backup) {
    page->backup = std::make_unique<Page::Backup>();
    uint64_t bytes = std::min(Page::kBytes, allocation.bytes - first);
    std::memcpy(page->backup->contents.data(),
                allocation.contents.data() + first, bytes);
    std::ranges::copy(allocation.initialized.getWords(first, bytes),
                      page->backup->initialized.begin());
  }
  return page->cells[(offset - first) / Cell::kBytes];
}

void GlobalHistory::rewind() {
  for (const auto &page : llvm::make_second_range(pages)) {
    if (!page->backup)
      continue;
    Allocation &allocation = *page->allocation;
    uint64_t bytes = std::min(Page::kBytes, allocation.bytes - page->offset);
    std::memcpy(allocation.contents.data() + page->offset,
                page->backup->contents.data(), bytes);
    std::span words = allocation.initialized.getWords(page->offset, bytes);
    std::copy_n(page->backup->initialized.begin(), words.size(), words.begin());
  }
  pages.clear();
}
