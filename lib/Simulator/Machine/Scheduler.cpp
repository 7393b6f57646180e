//===- Scheduler.cpp - Runs the threads of a grid in a seeded order -------===//

#include "Machine.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/xxhash.h"

#include <mutex>
#include <numeric>

#if LLVM_ADDRESS_SANITIZER_BUILD
#include <sanitizer/lsan_interface.h>
#endif

using namespace kiln::sim;

Machine *Machine::active = nullptr;

/// For the models that run on a thread's stack.
constexpr size_t kModelStackBytes = 128 << 10;
/// Keeps the tops of the stacks from sharing cache sets.
constexpr size_t kStackStagger = 320;
/// A launch that changes threads this often without progress, while each of
/// its clusters only polls, is taken to be stuck.
constexpr uint64_t kMaxIdleSwitches = 1 << 18;

Machine::Machine(const HostKernel &kernel, const Launch &launch,
                 GlobalMemory &memory, const RunningLaunches &predecessors,
                 GlobalHistory &history)
    : kernel(kernel), launch(launch), memory(memory),
      predecessors(predecessors), history(history),
      stackBytes((kernel.stackBytes + kModelStackBytes) / 4096 * 4096 +
                 kStackStagger),
      gridStack(kModelStackBytes), random(launch.seed) {
  if (!gridStack.data())
    llvm::report_bad_alloc_error("no room for the simulator's stack");
  Clock clock;
  clock.receive(makeGridMessage({kPreviousGrid, 1}), /*own=*/1, /*ranks=*/0);
  previousGrid.publish(clock);
}

//===----------------------------------------------------------------------===//
// Clusters
//===----------------------------------------------------------------------===//

/// Returns a block to its first state, but keeps the memory it has allocated.
static void resetBlock(Block &block, uint32_t sharedBytes) {
  std::vector<Cell> cells = std::move(block.cells);
  std::vector<uint8_t> shared = std::move(block.shared);
  block = Block();
  cells.resize(sharedBytes / Cell::kBytes + 1);
  for (Cell &cell : cells) {
    cell.writes = cell.initialized = cell.mbarriers = 0;
    cell.accesses.clear();
  }
  shared.assign(sharedBytes, 0xFF);
  block.cells = std::move(cells);
  block.shared = std::move(shared);
}

void Machine::startCluster(uint32_t index) {
  uint32_t size = launch.threadsPerBlock;
  uint32_t count = size * launch.blocksPerCluster;
  if (spare.empty())
    spare.push_back(std::make_unique<Cluster>(stackBytes * count));
  cluster = resident.emplace_back(std::move(spare.back())).get();
  spare.pop_back();
  if (!cluster->stacks.data())
    llvm::report_bad_alloc_error("no room for the simulated threads' stacks");

  cluster->threads.resize(count);
  cluster->blocks.resize(launch.blocksPerCluster);
  cluster->agents = cluster->liveThreads = count;
  cluster->barrier = {};
  cluster->barrier.agent = createAgent();
  cluster->locations.clear();
  cluster->timing = static_cast<Cluster::Timing>(random() % 3);
  SharedClock nothing = std::make_shared<Clock>();

  for (uint32_t rank = 0; rank < launch.blocksPerCluster; ++rank) {
    Block &block = cluster->blocks[rank];
    resetBlock(block, launch.sharedBytes);
    block.rank = rank;
    block.index = index * launch.blocksPerCluster + rank;
    block.threads = std::span(cluster->threads).subspan(rank * size, size);
    block.liveThreads = size;
    block.liveWarps = (size + kLanes - 1) / kLanes;
    block.warps.resize(block.liveWarps);
    block.warpgroups.resize(size / kWarpgroupThreads);
    for (Warpgroup &warpgroup : block.warpgroups)
      warpgroup.agent = createAgent();

    for (uint32_t i = 0; i < size; ++i) {
      Warp &warp = block.warps[i / kLanes];
      if (i % kLanes == 0)
        warp.threads = block.threads.subspan(i, std::min(kLanes, size - i));
      warp.liveLanes |= 1U << i % kLanes;

      Agent agent = rank * size + i;
      Thread &thread = block.threads[i];
      std::destroy_at(&thread);
      std::construct_at(&thread);
      thread.block = &block;
      thread.warp = &warp;
      thread.index = i;
      thread.knowledge.now = {agent, 1};
      thread.knowledge.cluster = index + 1;
      thread.knowledge.others = nothing;
      thread.fiber.reset(cluster->stacks.data() + agent * stackBytes,
                         stackBytes, runThread);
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
  --machine.cluster->liveThreads;
  ++machine.progress;
  Block &block = *thread.block;
  if (machine.launch.blocksPerCluster > 1 || block.usedCopyEngine)
    block.exits.add(thread.knowledge);
  machine.leaveWarp(thread);
  machine.leaveBarriers(thread);
  if (--block.liveThreads == 0)
    machine.checkBlockExit(thread);
  machine.suspend(nullptr);
  llvm_unreachable("a thread that has exited was woken");
}

/// How many clusters are resident at a time.
uint64_t Machine::chooseResidency() {
  // Without a strong access to global memory, no cluster can see how far
  // another has come except by a race, which shows in any order.
  if (!kernel.communicates)
    return 1;
  uint64_t clusters = launch.blocks / launch.blocksPerCluster;
  if (launch.cooperative)
    return clusters;
  uint64_t most = std::clamp<uint64_t>(
      launch.residentBlocks / launch.blocksPerCluster, 1, clusters);
  // Under an odd seed, other work holds part of the GPU.
  return launch.seed % 2 && most > 1 ? 1 + random() % (most - 1) : most;
}

void Machine::takeTurn() {
  // Short turns come as often as long ones.
  constexpr uint64_t scales = 14;
  switchesLeft =
      kernel.communicates ? 1ULL << random() % scales : kMaxIdleSwitches;
  if (cluster->runnable.empty() || random() % 4 == 0)
    wakeAll(cluster->polling);
  current = pickNext();
  if (current)
    grid.switchTo(current->fiber);
  current = nullptr;
}

void Machine::runClusters() {
  // Any stride that is coprime to the count visits every cluster once.
  uint64_t clusters = launch.blocks / launch.blocksPerCluster;
  uint64_t first = random() % clusters;
  uint64_t stride = random() % clusters;
  while (std::gcd(stride, clusters) != 1)
    ++stride;

  uint64_t residency = chooseResidency();
  uint64_t unstarted = clusters, stalled = 0;
  while (uint64_t places = std::min(residency, resident.size() + unstarted)) {
    size_t place = std::min(random() % places, uint64_t{resident.size()});
    if (place == resident.size())
      startCluster((first + --unstarted * stride) % clusters);
    cluster = resident[place].get();
    uint64_t before = progress;
    bool pollsAgain = cluster->runnable.empty();
    takeTurn();

    if (cluster->liveThreads == 0) {
      std::swap(resident[place], resident.back());
      spare.push_back(std::move(resident.back()));
      resident.pop_back();
    } else if (cluster->runnable.empty() && cluster->inFlight.empty() &&
               cluster->polling.empty()) {
      failOnDeadlock();
    }
    if (progress != before) {
      stalled = 0;
      continue;
    }
    if (pollsAgain && std::exchange(cluster->stalledAt, progress) != progress) {
      ++stalled;
      idleSwitches = 0;
    }
    if (stalled == places && idleSwitches > kMaxIdleSwitches &&
        !cluster->polling.empty() && cluster->runnable.empty()) {
      std::swap(resident[place], resident.front());
      failOnSpin(unstarted);
    }
  }
}

void Machine::runGrid() {
  Machine &machine = get();
  machine.runClusters();
  machine.finished = true;
  machine.abandon();
}

bool Machine::run() {
#if LLVM_ADDRESS_SANITIZER_BUILD
  // A fault abandons the fibers, and with them the pieces of its message.
  __lsan::ScopedDisabler ignoreLeaks;
#endif
  active = this;
  grid.reset(gridStack.data(), kModelStackBytes, runGrid);
  host.switchTo(grid);
  active = nullptr;
  return finished;
}

void Machine::abandon() {
  (current ? current->fiber : grid).switchTo(host);
  llvm_unreachable("an abandoned run was resumed");
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

template <typename T>
static T takeAny(std::vector<T> &pool, std::mt19937_64 &random) {
  std::swap(pool[(random() >> 32) * pool.size() >> 32], pool.back());
  T taken = pool.back();
  pool.pop_back();
  return taken;
}

Thread *Machine::pickNext() {
  std::vector<Thread *> &runnable = cluster->runnable;
  while (!cluster->inFlight.empty() &&
         (runnable.empty() ||
          (cluster->timing == Cluster::Timing::Mixed && random() % 64 == 0)))
    deliver(takeAny(cluster->inFlight, random));
  if (runnable.empty() || switchesLeft == 0)
    return nullptr;
  --switchesLeft;
  ++idleSwitches;
  if (kernel.communicates || switchesLeft % 64 == 63)
    return takeAny(runnable, random);
  // Races show in any order, and staying with the threads that were woken last,
  // which are mostly one warp, keeps their stacks in the host's caches.
  Thread *last = runnable.back();
  runnable.pop_back();
  return last;
}

void Machine::suspend(const Site *site) {
  Thread &thread = *current;
  thread.site = site;
  Thread *next = pickNext();
  if (next == &thread)
    return;
  current = next;
  thread.fiber.switchTo(next ? next->fiber : grid);
}

void Machine::yield(const Site *site) {
  wake(*current);
  switchesLeft = 0;
  suspend(site);
}

void Machine::poll(const Site *site) {
  cluster->polling.push_back(current);
  suspend(site);
}

void Machine::wakeAll(std::vector<Thread *> &waiting) {
  llvm::append_range(cluster->runnable, waiting);
  waiting.clear();
}

void Machine::schedule(const Completion &completion) {
  ++completion.mbarrier->copiesInFlight;
  if (cluster->timing == Cluster::Timing::Early)
    deliver(completion);
  else
    cluster->inFlight.push_back(completion);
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

void ptx::sleep(const Site *site) { Machine::get().yield(site); }

/// Changes with any byte that the run wrote, and with the set of such bytes.
static uint64_t hashResults(const Machine &machine) {
  constexpr uint64_t wordBytes = 64;
  uint64_t sum = 0;
  for (auto &[address, touched] : machine.footprint->allocations) {
    const Allocation &allocation = *machine.memory.findNearest(address);
    llvm::ArrayRef contents(allocation.contents.data(), allocation.bytes);
    uint64_t offset = 0;
    for (uint64_t word : touched.written.getWords(0, allocation.bytes)) {
      if (word)
        sum += llvm::hash_combine(
            address + offset, word,
            xxh3_64bits(contents.drop_front(offset).take_front(wordBytes)));
      offset += wordBytes;
    }
  }
  return sum;
}

std::optional<Fault> kiln::sim::runKernel(const HostKernel &kernel,
                                          const Launch &launch,
                                          GlobalMemory &memory,
                                          RunningLaunches &running) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (!launch.dependent)
    running.clear();

  GlobalHistory history;
  std::optional<Machine> machine;
  auto run = [&] {
    history.rewind();
    return machine.emplace(kernel, launch, memory, running, history).run();
  };
  while (!run() && !machine->fault) {
    // It has found another allocation to follow.
  }
  std::optional<Fault> fault = std::move(machine->fault);
  if (!fault && history.suspicion) {
    uint64_t results = hashResults(*machine);
    history.distorts = true;
    if (!run() || hashResults(*machine) != results)
      fault = std::move(history.suspicion);
  }

  if (machine->separatesNeighbours)
    running.clear();
  // No card holds more grids than this at once.
  constexpr size_t maxResidentGrids = 128;
  if (running.size() == maxResidentGrids)
    running.erase(running.begin());
  running.push_back(machine->footprint);
  return fault;
}
