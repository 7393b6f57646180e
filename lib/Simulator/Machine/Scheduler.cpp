//===- Scheduler.cpp - Runs the threads of a grid in a seeded order -------===//

#include "Machine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ErrorHandling.h"

#include <mutex>
#include <numeric>

#if LLVM_ADDRESS_SANITIZER_BUILD
#include <sanitizer/lsan_interface.h>
#endif

using namespace kiln::sim;
using llvm::Twine;

Machine *Machine::active = nullptr;

/// For the models that run on a thread's stack.
constexpr size_t kModelStackBytes = 128 << 10;
/// Keeps the tops of the stacks from sharing cache sets.
constexpr size_t kStackStagger = 320;
constexpr uint32_t kMaxPolls = 1 << 20;

Machine::Machine(const HostKernel &kernel, const Launch &launch,
                 GlobalMemory &memory, const RunningLaunches &predecessors)
    : kernel(kernel), launch(launch), memory(memory),
      predecessors(predecessors),
      threads(size_t{launch.threadsPerBlock} * launch.blocksPerCluster),
      blocks(launch.blocksPerCluster),
      stackBytes((kernel.stackBytes + kModelStackBytes) / 4096 * 4096 +
                 kStackStagger),
      stacks(stackBytes * (threads.size() + 1)), random(launch.seed) {
  if (!stacks.data())
    llvm::report_bad_alloc_error("no room for the simulated threads' stacks");
}

/// Returns a block to its first state, but keeps the memory it has allocated.
static void resetBlock(Block &block, uint32_t sharedBytes) {
  std::vector<SharedCell> cells = std::move(block.cells);
  std::vector<uint8_t> shared = std::move(block.shared);
  block = Block();
  cells.resize(sharedBytes / SharedCell::kBytes + 1);
  for (SharedCell &cell : cells) {
    cell.initialized = cell.mbarriers = 0;
    cell.writes.clear();
    cell.reads.clear();
  }
  shared.assign(sharedBytes, 0xFF);
  block.cells = std::move(cells);
  block.shared = std::move(shared);
}

void Machine::startCluster(uint32_t cluster) {
  agents = liveThreads = threads.size();
  clusterAgent = createAgent();
  previousGrid = {createAgent(), 1};
  clusterBarrier = {};
  proxyFenced = {};
  timing = static_cast<Timing>(random() % 3);
  SharedClock nothing = std::make_shared<Clock>();

  uint32_t size = launch.threadsPerBlock;
  for (uint32_t rank = 0; rank < blocks.size(); ++rank) {
    Block &block = blocks[rank];
    resetBlock(block, launch.sharedBytes);
    block.rank = rank;
    block.index = cluster * blocks.size() + rank;
    block.threads = std::span(threads).subspan(rank * size, size);
    block.liveThreads = size;
    block.liveWarps = (size + kLanes - 1) / kLanes;
    block.warps.resize(block.liveWarps);
    block.warpgroups.resize(size / kWarpgroupThreads);
    for (Warpgroup &warpgroup : block.warpgroups)
      warpgroup.agent = createAgent();

    for (uint32_t index = 0; index < size; ++index) {
      Warp &warp = block.warps[index / kLanes];
      if (index % kLanes == 0)
        warp.threads =
            block.threads.subspan(index, std::min(kLanes, size - index));
      warp.liveLanes |= 1U << index % kLanes;

      Agent agent = rank * size + index;
      Thread &thread = block.threads[index] = Thread();
      thread.block = &block;
      thread.warp = &warp;
      thread.index = index;
      thread.knowledge = {{agent, 1}, nothing};
      thread.fiber.reset(stacks.data() + agent * stackBytes, stackBytes,
                         runThread);
      wake(thread);
    }
  }
}

// UBSan would look for a type in the bytes before the kernel's code.
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
void Machine::runThread() {
  Machine &machine = get();
  Thread &thread = self();
  machine.kernel.run(machine.launch.parameters.data());

  thread.exited = true;
  --machine.liveThreads;
  Block &block = *thread.block;
  if (machine.blocks.size() > 1 || block.usedCopyEngine)
    block.exits.add(thread.knowledge);
  machine.leaveWarp(thread);
  machine.leaveBarriers(thread);
  if (--block.liveThreads == 0)
    machine.checkBlockExit(thread);
  machine.suspend(nullptr);
  llvm_unreachable("a thread that has exited was woken");
}

void Machine::runGrid() {
  Machine &machine = get();
  // Any stride that is coprime to the count visits every cluster once.
  uint64_t clusters = machine.launch.blocks / machine.blocks.size();
  uint64_t first = machine.random() % clusters;
  uint64_t stride = machine.random() % clusters;
  while (std::gcd(stride, clusters) != 1)
    ++stride;
  for (uint64_t i = 0; i < clusters; ++i) {
    machine.startCluster((first + i * stride) % clusters);
    machine.current = machine.pickNext();
    machine.grid.switchTo(machine.current->fiber);
  }
  machine.grid.switchTo(machine.host);
  llvm_unreachable("a finished grid was resumed");
}

std::optional<Fault> Machine::run() {
#if LLVM_ADDRESS_SANITIZER_BUILD
  // A fault abandons the fibers, and with them the pieces of its message.
  __lsan::ScopedDisabler ignoreLeaks;
#endif
  active = this;
  grid.reset(stacks.data() + threads.size() * stackBytes, stackBytes, runGrid);
  host.switchTo(grid);
  active = nullptr;
  return std::move(fault);
}

template <typename T>
static T takeAny(std::vector<T> &pool, std::mt19937_64 &random) {
  std::swap(pool[(random() >> 32) * pool.size() >> 32], pool.back());
  T taken = pool.back();
  pool.pop_back();
  return taken;
}

Thread *Machine::pickNext() {
  while (!inFlight.empty() &&
         (runnable.empty() || (timing == Timing::Mixed && random() % 64 == 0)))
    deliver(takeAny(inFlight, random));
  if (!runnable.empty())
    return takeAny(runnable, random);
  if (liveThreads)
    failOnDeadlock();
  return nullptr;
}

void Machine::suspend(const Site *site) {
  Thread &thread = *current;
  thread.site = site;
  // A thread that polls is always runnable, and must not starve the copies.
  if (thread.polls && !inFlight.empty() && random() % 64 == 0)
    deliver(takeAny(inFlight, random));
  Thread *next = pickNext();
  if (next == &thread)
    return;
  current = next;
  thread.fiber.switchTo(next ? next->fiber : grid);
}

void Machine::wakeAll(std::vector<Thread *> &waiting) {
  runnable.insert(runnable.end(), waiting.begin(), waiting.end());
  waiting.clear();
}

void Machine::schedule(const Completion &completion) {
  ++completion.mbarrier->copiesInFlight;
  if (timing == Timing::Early)
    deliver(completion);
  else
    inFlight.push_back(completion);
}

//===----------------------------------------------------------------------===//
// Faults
//===----------------------------------------------------------------------===//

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

std::string Machine::describe(Agent agent) const {
  if (agent >= threads.size())
    return "an asynchronous operation";
  return ("block " + Twine(threads[agent].block->index) + ", thread " +
          Twine(threads[agent].index))
      .str();
}

std::string Machine::noteAt(const Site *site, const Twine &what) {
  return ("\n" + site->location + ": note: " + what).str();
}

void Machine::fail(FaultKind kind, const Thread &thread, const Site *site,
                   const Twine &what, const Twine &note) {
  fault = Fault{kind, (site->location + ": error: " + getName(kind) +
                       " in kernel '" + kernel.name + "', " +
                       describe(thread.knowledge.now.agent) + ", seed " +
                       Twine(launch.seed) + ": " + site->op + " " + what + note)
                          .str()};
  current->fiber.switchTo(host);
  llvm_unreachable("a launch was resumed after its fault");
}

static std::string describeWait(const Thread &thread) {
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

void Machine::failOnDeadlock() {
  // One note for each place at which threads wait, in the order of threads.
  std::vector<std::pair<const Thread *, uint32_t>> places;
  for (const Thread &thread : threads) {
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
    notes +=
        noteAt(thread->site, describe(thread->knowledge.now.agent) + " and " +
                                 Twine(count - 1) + " more wait at " +
                                 thread->site->op + describeWait(*thread));
  const Thread &first = *places.front().first;
  fail(FaultKind::Deadlock, first, first.site, "waits, and no thread can go on",
       notes);
}

//===----------------------------------------------------------------------===//
// Entry points
//===----------------------------------------------------------------------===//

uint32_t ptx::readRegister(Register which) {
  const Launch &launch = Machine::get().launch;
  const Thread &thread = Machine::self();
  switch (which) {
  case Register::Thread:
    return thread.index;
  case Register::Threads:
    return launch.threadsPerBlock;
  case Register::Block:
    return thread.block->index;
  case Register::Blocks:
    return launch.blocks;
  case Register::Lane:
    return thread.getLane();
  case Register::Cluster:
    return thread.block->index / launch.blocksPerCluster;
  case Register::Clusters:
    return launch.blocks / launch.blocksPerCluster;
  case Register::Rank:
    return thread.block->rank;
  case Register::Ranks:
    return launch.blocksPerCluster;
  case Register::SharedBase:
    return thread.block->rank << kRankShift | kSharedBase;
  }
  llvm_unreachable("unknown register");
}

void ptx::checkDivisor(const Site *site, uint64_t divisor) {
  if (divisor == 0)
    Machine::get().fail(FaultKind::IllegalInstruction, Machine::self(), site,
                        "divides by zero");
}

void ptx::checkAssumption(const Site *site, uint32_t holds) {
  if (!holds)
    Machine::get().fail(FaultKind::IllegalInstruction, Machine::self(), site,
                        "tells the compiler something that is not true");
}

void ptx::poll(const Site *site) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (++thread.polls > kMaxPolls)
    machine.fail(FaultKind::Deadlock, thread, site,
                 "has polled " + Twine(kMaxPolls) +
                     " times; clusters run one after another, so none can "
                     "wait for another");
  machine.wake(thread);
  machine.suspend(site);
}

std::optional<Fault> kiln::sim::runKernel(const HostKernel &kernel,
                                          const Launch &launch,
                                          GlobalMemory &memory,
                                          RunningLaunches &running) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (!launch.dependent)
    running.clear();
  Machine machine(kernel, launch, memory, running);
  std::optional<Fault> fault = machine.run();
  if (machine.separatesNeighbours)
    running.clear();
  // No card holds more grids than this at once.
  constexpr size_t maxResidentGrids = 128;
  if (running.size() == maxResidentGrids)
    running.erase(running.begin());
  running.push_back(machine.footprint);
  return fault;
}
