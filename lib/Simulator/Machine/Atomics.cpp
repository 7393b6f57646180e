//===- Atomics.cpp - Strong loads and stores, atomics and fences ----------===//

#include "Machine.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cstring>

using namespace kiln::sim;
using llvm::Twine;
using ptx::Atomic;

/// Past these, the oldest values are forgotten, which the model always allows.
constexpr size_t kMaxVersions = 64;
constexpr size_t kMaxWitnesses = 64;
constexpr uint32_t kMaxBytes = 8;

void kiln::sim::forgetLocations(Locations &locations, uint64_t address,
                                uint64_t bytes) {
  auto next = locations.lower_bound(address - kMaxBytes + 1);
  while (next != locations.end() && next->first < address + bytes)
    next = next->first + next->second.bytes > address ? locations.erase(next)
                                                      : std::next(next);
}

//===----------------------------------------------------------------------===//
// Release and acquire
//===----------------------------------------------------------------------===//

static bool acquires(Order order) {
  return order != Order::Relaxed && order != Order::Release;
}

static bool releases(Order order) { return order >= Order::Release; }

static StrongState &getState(Thread &thread) {
  if (!thread.strong)
    thread.strong = std::make_unique<StrongState>();
  return *thread.strong;
}

/// The keys in `Releases` of the thread's block, and so on up to `scope`. A
/// release reaches an acquire if the two have a key in common.
static llvm::SmallVector<uint64_t, 3> getAudiences(const Thread &thread,
                                                   Scope scope) {
  llvm::SmallVector<uint64_t, 3> keys{2 * uint64_t{thread.block->index} + 1};
  if (scope >= Scope::Cluster)
    keys.push_back(2 * uint64_t{thread.knowledge.cluster});
  if (scope >= Scope::Gpu)
    keys.push_back(0);
  return keys;
}

static SharedClock release(Thread &thread, Scope scope, Releases &into) {
  Release all;
  all.add(thread.knowledge);
  Message message = all.get().send(thread.knowledge.cluster);
  for (uint64_t key : getAudiences(thread, scope))
    into.add(key, message);
  return std::move(all).share();
}

static void acquire(Thread &thread, Scope scope, const Releases &from) {
  Message message;
  for (uint64_t key : getAudiences(thread, scope))
    message = join(message, from[key]);
  thread.knowledge.learn(message, Machine::get().launch.blocksPerCluster);
}

void ptx::fence(Order order, Scope scope) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (acquires(order) && thread.unfenced) {
    auto both = std::make_shared<Clock>(*thread.knowledge.others);
    both->join(*std::exchange(thread.unfenced, nullptr));
    thread.knowledge.others = std::move(both);
  }
  if (acquires(order) && thread.strong)
    acquire(thread, scope, thread.strong->observed);
  // The order of these fences is a matter of luck, so it orders no weak access.
  // It does keep later loads from taking values that were already replaced.
  if (order == Order::Sequential)
    thread.knowledge.learn(
        makeGridMessage({kSequentialFences, ++machine.sequentialFences}),
        machine.launch.blocksPerCluster);
  if (releases(order))
    getState(thread).fencedClock =
        release(thread, scope, getState(thread).fenced);
}

void ptx::fenceAsyncProxy(Fenced memory) {
  Thread &thread = Machine::self();
  if (memory == Fenced::Global || memory == Fenced::All)
    thread.knowledge.fenceProxy(kFencedGlobal);
  if (memory == Fenced::Cluster || memory == Fenced::All)
    thread.knowledge.fenceProxy(kFencedCluster);
  if (memory == Fenced::Block)
    thread.knowledge.fenceProxy(kFencedBlock + thread.block->rank);
}

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

static uint64_t compute(const ptx::Strong &op, uint64_t old, uint64_t operand,
                        uint64_t expected) {
  auto isLess = [&](uint64_t a, uint64_t b) {
    return llvm::SignExtend64(a, 8 * op.bytes) <
           llvm::SignExtend64(b, 8 * op.bytes);
  };
  // In global memory, the sum of f32 flushes subnormal numbers.
  auto flush = [&](float x) { return op.isShared ? x : ptx::flushToZero(x); };
  auto toFloat = [&](uint32_t x) { return flush(std::bit_cast<float>(x)); };
  auto add16 = [&](Format format) {
    return ptx::fusedMultiplyAdd16(format, old, ptx::narrow(format, 1),
                                   operand);
  };
  switch (op.kind) {
  case Atomic::Load:
    return old;
  case Atomic::Store:
  case Atomic::Exchange:
    return operand;
  case Atomic::CompareAndSwap:
    return old == expected ? operand : old;
  case Atomic::Add:
    return old + operand;
  case Atomic::Subtract:
    return old - operand;
  case Atomic::And:
    return old & operand;
  case Atomic::Or:
    return old | operand;
  case Atomic::Xor:
    return old ^ operand;
  case Atomic::Min:
    return std::min(old, operand, isLess);
  case Atomic::Max:
    return std::max(old, operand, isLess);
  case Atomic::UMin:
    return std::min(old, operand);
  case Atomic::UMax:
    return std::max(old, operand);
  case Atomic::Increment:
    return old >= operand ? 0 : old + 1;
  case Atomic::Decrement:
    return old == 0 || old > operand ? operand : old - 1;
  case Atomic::AddF32:
    return std::bit_cast<uint32_t>(
        ptx::canonicalize(flush(toFloat(old) + toFloat(operand))));
  case Atomic::AddF16:
    return add16(Format::F16);
  case Atomic::AddBF16:
    return add16(Format::BF16);
  }
  llvm_unreachable("unknown atomic");
}

namespace {
/// One strong access by the running thread.
class StrongAccess {
public:
  StrongAccess(const Site *site, const ptx::Strong &op, uint64_t address)
      : site(site), op(op), address(address),
        locations(op.isShared ? machine.cluster->locations
                              : machine.locations) {}

  uint64_t load();
  uint64_t write(uint64_t operand, uint64_t expected);

private:
  /// Checks and records the access, and returns its place in host memory.
  uint8_t *access(Use use);
  /// What memory holds, if the bytes exist and were written.
  std::optional<uint64_t> peek();
  Location *findLocation();
  size_t chooseVersion(const Location &location);
  void observe(const Releases &released);
  /// Lets others run, and returns `value`.
  uint64_t finish(uint64_t value, bool isNews);

  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  StrongState &state = getState(thread);
  const Site *site;
  const ptx::Strong &op;
  uint64_t address;
  Locations &locations;
};
} // namespace

uint8_t *StrongAccess::access(Use use) {
  Access access = makeAccess(thread, site, use);
  access.scope = op.scope;
  if (op.isShared) {
    SharedRange range =
        machine.findShared(thread, site, address, op.bytes, op.bytes);
    machine.accessShared(thread, access, range);
    return range.data();
  }
  Allocation &allocation =
      machine.accessGlobal(thread, access, address, op.bytes, op.bytes);
  uint64_t offset = address - allocation.address;
  return isWrite(use) ? allocation.prepareWrite(offset, op.bytes)
                      : allocation.contents.data() + offset;
}

std::optional<uint64_t> StrongAccess::peek() {
  const uint8_t *data = nullptr;
  if (op.isShared) {
    SharedRange range =
        machine.findShared(thread, site, address, op.bytes, op.bytes);
    uint32_t mask = ((1U << op.bytes) - 1) << range.offset % Cell::kBytes;
    if (!(mask & ~range.block->cells[range.offset / Cell::kBytes].initialized))
      data = range.data();
  } else if (Allocation *allocation = machine.memory.find(address, op.bytes)) {
    uint64_t offset = address - allocation->address;
    if (allocation->initialized.containsAll(offset, op.bytes))
      data = allocation->contents.data() + offset;
  }
  if (!data)
    return std::nullopt;
  uint64_t value = 0;
  std::memcpy(&value, data, op.bytes);
  return value;
}

Location *StrongAccess::findLocation() {
  auto found = locations.find(address);
  return found != locations.end() && found->second.bytes == op.bytes
             ? &found->second
             : nullptr;
}

size_t StrongAccess::chooseVersion(const Location &location) {
  auto seen = state.seen.find(address);
  size_t index = location.versions.size() - 1;
  for (; index; --index)
    if ((seen != state.seen.end() &&
         location.versions[index - 1].serial <= seen->second) ||
        llvm::any_of(location.versions[index].witnesses, [&](auto &witness) {
          return thread.knowledge.covers(witness.first, witness.second);
        }))
      break;
  return index;
}

void StrongAccess::observe(const Releases &released) {
  for (uint64_t key : getAudiences(thread, Scope::Gpu))
    state.observed.add(key, released[key]);
  if (acquires(op.order))
    acquire(thread, op.scope, released);
}

uint64_t StrongAccess::finish(uint64_t value, bool isNews) {
  if (isNews) {
    ++machine.progress;
    machine.yield(site);
    return value;
  }
  thread.polled = {address, value};
  machine.poll(site);
  thread.polled.reset();
  return value;
}

uint64_t StrongAccess::load() {
  Location *location = findLocation();
  size_t index = location ? chooseVersion(*location) : 0;
  access(location && index + 1 == location->versions.size() ? Use::Observation
                                                            : Use::Load);
  uint64_t serial = 0;
  std::optional<uint64_t> value = peek();
  if (location) {
    std::vector<Version> &versions = location->versions;
    Version &version = versions[index];
    serial = version.serial;
    value = version.value;
    observe(version.releases);
    if (version.witnesses.size() == kMaxWitnesses)
      versions.erase(versions.begin(), versions.begin() + index);
    else if (index)
      version.witnesses.emplace_back(thread.knowledge.cluster,
                                     thread.knowledge.now);
  }
  if (!value)
    machine.fail(FaultKind::Uninitialized, thread, site,
                 "reads " + Twine(op.bytes) + " bytes at address " +
                     Machine::hex(address) +
                     ", and nothing orders that after their first write");
  auto [seen, isFirst] = state.seen.try_emplace(address, serial);
  return finish(*value,
                std::exchange(seen->second, serial) != serial || isFirst);
}

uint64_t StrongAccess::write(uint64_t operand, uint64_t expected) {
  bool reads = op.kind != Atomic::Store;
  std::optional<uint64_t> old = peek();
  uint8_t *data = access(!reads           ? Use::Store
                         : op.isReduction ? Use::Reduction
                                          : Use::Update);
  uint64_t value = compute(op, old.value_or(0), operand, expected) &
                   llvm::maxUIntN(8 * op.bytes);
  std::memcpy(data, &value, op.bytes);

  Location *location = findLocation();
  if (!location) {
    forgetLocations(locations, address, op.bytes);
    location = &(locations[address] = {op.bytes, {{0, old, {}, {}}}});
  }
  std::vector<Version> &versions = location->versions;
  Version next{++machine.strongWrites, value, {}, {}};
  next.witnesses = {{thread.knowledge.cluster, thread.knowledge.now},
                    {kGrid, {kSequentialFences, machine.sequentialFences + 1}}};
  // An atomic passes on what the writes before it have released.
  if (reads)
    next.releases = versions.back().releases;
  if (reads && !op.isReduction)
    observe(next.releases);
  if (op.kind != Atomic::CompareAndSwap || old == expected) {
    next.releases = join(next.releases, state.fenced);
    if (releases(op.order))
      release(thread, op.scope, next.releases);
  }
  if (versions.size() == kMaxVersions)
    versions.erase(versions.begin());
  versions.push_back(std::move(next));
  bool isFirst = state.seen.try_emplace(address, 0).second;
  return finish(old.value_or(0), old != value || isFirst);
}

uint64_t ptx::atomic(const Site *site, const Strong *op, uint64_t address,
                     uint64_t operand, uint64_t expected) {
  if (op->order == Order::Sequential)
    fence(Order::Sequential, op->scope);
  StrongAccess access(site, *op, address);
  return op->kind == Atomic::Load ? access.load()
                                  : access.write(operand, expected);
}
