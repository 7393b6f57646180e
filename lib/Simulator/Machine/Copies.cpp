//===- Copies.cpp - TMA, bulk copies, cp.async and st.async ---------------===//
//
// A copy moves its data when it is issued, but its accesses belong to an agent
// of its own, which a thread knows of only after the proper wait. So an early
// read or overwrite is a race under every seed. The seed decides when the
// mbarrier hears of the copy.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "kiln/Simulator/TensorMap.h"

#include <cstring>

using namespace kiln::sim;
using llvm::Twine;

[[noreturn]] static void refuse(const Site *site, const Twine &why) {
  Machine::get().fail(FaultKind::IllegalInstruction, Machine::self(), site,
                      why);
}

static void readGlobal(const Access &access, uint64_t address, uint8_t *to,
                       uint32_t bytes, uint32_t alignment) {
  Allocation &allocation = Machine::get().accessGlobal(
      Machine::self(), access, address, bytes, alignment);
  allocation.read(address - allocation.address, to, bytes);
}

static void writeGlobal(const Access &access, uint64_t address,
                        const uint8_t *from, uint32_t bytes) {
  Allocation &allocation =
      Machine::get().accessGlobal(Machine::self(), access, address, bytes, 16);
  std::memcpy(allocation.prepareWrite(address - allocation.address, bytes),
              from, bytes);
}

static Event issue(CopyQueue &queue) {
  if (queue.issued.epoch++ == 0)
    queue.issued.agent = Machine::get().createAgent();
  return queue.issued;
}

static void commit(CopyQueue &queue) {
  queue.groups.push_back(queue.issued.epoch);
}

static void wait(CopyQueue &queue, uint32_t pending) {
  if (queue.groups.size() <= pending)
    return;
  auto end = queue.groups.end() - pending;
  Machine::self().knowledge.learn({queue.issued.agent, end[-1]});
  queue.groups.erase(queue.groups.begin(), end);
}

/// The end of the mbarrier's current phase.
static Event getLanding(const Mbarrier &mbarrier) {
  return {mbarrier.agent, mbarrier.phase + 1};
}

/// The read of a copy into shared memory. That of a multicast is taken to last
/// until the copy lands in the thread's own block, or else in the first.
static Access makeBulkRead(const Site *site, uint64_t signal, uint32_t ranks) {
  if (ranks != ptx::kNoMulticast) {
    uint32_t clusterSize = Machine::get().launch.blocksPerCluster;
    if (ranks == 0 || ranks >> clusterSize)
      refuse(site, "has the multicast mask " + Machine::hex(ranks) +
                       " in a cluster of " + Twine(clusterSize));
    uint32_t own = Machine::self().block->rank;
    signal = ptx::mapToRank(site, signal,
                            ranks >> own & 1 ? own : __builtin_ctz(ranks));
  }
  return makeAccess(
      Machine::self(), site, Use::AsyncLoad,
      getLanding(*Machine::get().findMbarrier(site, signal).second));
}

/// Writes shared memory in the name of an mbarrier of the same block.
static void writeAndSignal(const Site *site, uint64_t to, uint64_t signal,
                           std::span<const uint8_t> data, uint32_t alignment,
                           Use use = Use::AsyncStore) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  SharedRange range =
      machine.findShared(thread, site, to, data.size(), alignment);
  auto [block, mbarrier] = machine.findMbarrier(site, signal);
  if (block != range.block)
    refuse(site, "writes to block " + Twine(range.block->index) +
                     " but signals an mbarrier of block " +
                     Twine(block->index));
  Event landed = getLanding(*mbarrier);
  machine.accessShared(thread, makeAccess(thread, site, use, landed), range);
  std::memcpy(range.data(), data.data(), data.size());
  block->usedCopyEngine = true;
  if (block != thread.block)
    block->visits[thread.knowledge.now.agent].event = landed;
  machine.schedule(
      {&thread, site, mbarrier, mbarrier->phase, range.bytes, std::nullopt});
}

/// A multicast goes to the same offsets in each block of `ranks`.
static void multicast(const Site *site, uint64_t to, uint64_t signal,
                      uint32_t ranks, std::span<const uint8_t> data,
                      uint32_t alignment) {
  if (ranks == ptx::kNoMulticast)
    return writeAndSignal(site, to, signal, data, alignment);
  for (uint32_t rank = 0; ranks >> rank; ++rank)
    if (ranks >> rank & 1)
      writeAndSignal(site, ptx::mapToRank(site, to, rank),
                     ptx::mapToRank(site, signal, rank), data, alignment);
}

/// Reads shared memory in the name of the thread's current bulk group.
static const uint8_t *readForStore(const Site *site, uint64_t from,
                                   uint32_t bytes, uint32_t alignment) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  SharedRange range = machine.findShared(thread, site, from, bytes, alignment);
  machine.accessShared(
      thread, makeAccess(thread, site, Use::AsyncLoad, issue(thread.bulkReads)),
      range);
  thread.block->usedCopyEngine = true;
  return range.data();
}

static Access makeBulkWrite(const Site *site) {
  Thread &thread = Machine::self();
  return makeAccess(thread, site, Use::AsyncStore, issue(thread.bulkWrites));
}

//===----------------------------------------------------------------------===//
// Tensor copies
//===----------------------------------------------------------------------===//

constexpr uint32_t kBoxAlignment = 128;

/// A map is a parameter of the kernel, or lies in global memory.
static TensorMap readTensorMap(const Site *site, uint64_t address) {
  const std::vector<uint8_t> &parameters = Machine::get().launch.parameters;
  uint64_t offset = address - reinterpret_cast<uintptr_t>(parameters.data());
  TensorMap map;
  bool isParameter =
      offset < parameters.size() && sizeof(map) <= parameters.size() - offset;
  std::memcpy(&map,
              isParameter ? parameters.data() + offset
                          : ptx::loadGlobal(site, address, sizeof(map), 64),
              sizeof(map));
  if (map.magic != TensorMap::kMagic)
    refuse(site, "uses a tensor map that cuTensorMapEncodeTiled did not make");
  return map;
}

namespace {
/// A box, as rows along dimension 0 that lie densely in shared memory.
class Box {
public:
  Box(const Site *site, uint64_t address, uint32_t rank,
      const uint32_t *coordinates)
      : map(readTensorMap(site, address)),
        rowBytes(map.box[0] * map.strides[0]) {
    if (rank != map.rank)
      refuse(site, "gives " + Twine(rank) + " coordinates to a map of rank " +
                       Twine(map.rank));
    if (map.swizzleBytes && rowBytes != map.swizzleBytes)
      refuse(site, "has rows of " + Twine(rowBytes) +
                       " bytes in a swizzle of " + Twine(map.swizzleBytes) +
                       ", which the simulator does not model");
    for (uint32_t d = 0; d < rank; ++d) {
      start[d] = static_cast<int32_t>(coordinates[d]);
      rows *= d ? map.box[d] : 1;
    }
    if (start[0] * map.strides[0] % 16)
      Machine::get().fail(FaultKind::Misaligned, Machine::self(), site,
                          "starts its box at element " + Twine(start[0]) +
                              " of a row, which is not a multiple of 16 bytes");
  }

  uint32_t getBytes() const { return rows * rowBytes; }
  bool startsBeforeTensor() const {
    return std::ranges::any_of(start, [](int64_t x) { return x < 0; });
  }

  /// Calls `visit(globalAddress, offsetInBox, bytes)` on the part of each row
  /// that is inside the tensor.
  template <typename Visit>
  void forEachRow(Visit visit) const {
    int64_t first = std::max<int64_t>(start[0], 0);
    int64_t last = std::min<int64_t>(start[0] + map.box[0], map.sizes[0]);
    for (uint32_t row = 0; row < rows && first < last; ++row) {
      uint64_t address = map.address + first * map.strides[0];
      bool inside = true;
      for (uint32_t d = 1, rest = row; d < map.rank; rest /= map.box[d++]) {
        uint64_t index = start[d] + rest % map.box[d];
        inside &= index < map.sizes[d];
        address += index * map.strides[d];
      }
      if (inside)
        visit(address, row * rowBytes + (first - start[0]) * map.strides[0],
              (last - first) * map.strides[0]);
    }
  }

  /// Between the dense order and that of shared memory at `address`, either
  /// way: a swizzle is its own inverse.
  std::span<uint8_t> reorder(const uint8_t *data, uint64_t address) const {
    std::vector<uint8_t> &result = Machine::get().reordered;
    result.resize(getBytes());
    for (uint32_t at = 0; at < result.size(); at += 16)
      std::memcpy(&result[swizzle(address + at, map.swizzleBytes) - address],
                  data + at, 16);
    return result;
  }

private:
  TensorMap map;
  uint32_t rowBytes;
  uint32_t rows = 1;
  std::array<int64_t, TensorMap::kMaxRank> start{};
};
} // namespace

void ptx::tensorLoad(const Site *site, uint64_t to, uint64_t map,
                     uint64_t mbarrier, uint32_t ranks, uint32_t rank,
                     uint32_t *coordinates) {
  Box box(site, map, rank, coordinates);
  Machine::get().findShared(Machine::self(), site, to, box.getBytes(),
                            kBoxAlignment);
  Access read = makeBulkRead(site, mbarrier, ranks);
  std::vector<uint8_t> &dense = Machine::get().fetched;
  dense.assign(box.getBytes(), 0);
  box.forEachRow([&](uint64_t address, uint32_t offset, uint32_t bytes) {
    readGlobal(read, address, &dense[offset], bytes, 16);
  });
  multicast(site, to, mbarrier, ranks, box.reorder(dense.data(), to),
            kBoxAlignment);
}

void ptx::tensorStore(const Site *site, uint64_t map, uint64_t from,
                      uint32_t rank, uint32_t *coordinates) {
  Box box(site, map, rank, coordinates);
  if (box.startsBeforeTensor())
    refuse(site, "stores a box with a negative coordinate");
  Access write = makeBulkWrite(site);
  std::span<uint8_t> dense = box.reorder(
      readForStore(site, from, box.getBytes(), kBoxAlignment), from);
  box.forEachRow([&](uint64_t address, uint32_t offset, uint32_t bytes) {
    writeGlobal(write, address, &dense[offset], bytes);
  });
}

void ptx::checkTensorMap(const Site *site, uint64_t map) {
  readTensorMap(site, map);
}

//===----------------------------------------------------------------------===//
// Copies without a map
//===----------------------------------------------------------------------===//

static void checkBulkSize(const Site *site, uint32_t bytes) {
  if (bytes % 16)
    Machine::get().fail(FaultKind::Misaligned, Machine::self(), site,
                        "moves " + Twine(bytes) +
                            " bytes, which is not a multiple of 16");
}

void ptx::bulkLoad(const Site *site, uint64_t to, uint64_t from,
                   uint64_t mbarrier, uint32_t bytes, uint32_t ranks) {
  checkBulkSize(site, bytes);
  Machine::get().findShared(Machine::self(), site, to, bytes, 16);
  if (bytes == 0)
    return;
  std::vector<uint8_t> &data = Machine::get().fetched;
  data.resize(bytes);
  readGlobal(makeBulkRead(site, mbarrier, ranks), from, data.data(), bytes, 16);
  multicast(site, to, mbarrier, ranks, data, 16);
}

void ptx::bulkStore(const Site *site, uint64_t to, uint64_t from,
                    uint32_t bytes) {
  checkBulkSize(site, bytes);
  const uint8_t *data = readForStore(site, from, bytes, 16);
  writeGlobal(makeBulkWrite(site), to, data, bytes);
}

void ptx::bulkCopyShared(const Site *site, uint64_t to, uint64_t from,
                         uint64_t mbarrier, uint32_t bytes) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  checkBulkSize(site, bytes);
  SharedRange source = machine.findShared(thread, site, from, bytes, 16);
  machine.accessShared(thread, makeBulkRead(site, mbarrier, kNoMulticast),
                       source);
  writeAndSignal(site, to, mbarrier, {source.data(), bytes}, 16);
}

void ptx::bulkPrefetch(const Site *site, uint64_t from, uint32_t bytes) {
  checkBulkSize(site, bytes);
  if (from % 16)
    Machine::get().fail(FaultKind::Misaligned, Machine::self(), site,
                        "uses the global address " + Machine::hex(from) +
                            ", and needs an alignment of 16");
}

void ptx::bulkCommit() {
  commit(Machine::self().bulkReads);
  commit(Machine::self().bulkWrites);
}

void ptx::bulkWait(uint32_t pending, uint32_t onlyReads) {
  wait(Machine::self().bulkReads, pending);
  if (!onlyReads)
    wait(Machine::self().bulkWrites, pending);
}

void ptx::storeAsync(const Site *site, uint64_t to, uint64_t mbarrier,
                     uint32_t words, uint32_t *registers) {
  // Despite its name, st.async belongs to the generic proxy.
  writeAndSignal(site, to, mbarrier,
                 {reinterpret_cast<uint8_t *>(registers), 4 * words}, 4 * words,
                 Use::Store);
}

void ptx::copyAsync(const Site *site, uint64_t to, uint64_t from,
                    uint32_t bytes, uint32_t sourceBytes) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (sourceBytes > bytes)
    refuse(site, "reads " + Twine(sourceBytes) + " bytes for a copy of " +
                     Twine(bytes));
  SharedRange range = machine.findShared(thread, site, to, bytes, bytes);
  Event copy = issue(thread.copies);
  machine.accessShared(thread, makeAccess(thread, site, Use::Store, copy),
                       range);
  std::memset(range.data(), 0, bytes);
  if (sourceBytes)
    readGlobal(makeAccess(thread, site, Use::CopyLoad, copy), from,
               range.data(), sourceBytes, bytes);
}

void ptx::copyCommit() { commit(Machine::self().copies); }

void ptx::copyWait(uint32_t pending) { wait(Machine::self().copies, pending); }

void ptx::copyArrive(const Site *site, uint64_t mbarrier,
                     uint32_t noIncrement) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  Mbarrier *signal = machine.findMbarrier(site, mbarrier).second;
  if (!noIncrement)
    ++signal->pendingArrivals;
  machine.schedule(
      {&thread, site, signal, signal->phase, 0, thread.copies.issued});
}
