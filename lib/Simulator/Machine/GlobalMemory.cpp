//===- GlobalMemory.cpp - The simulated device's memory -------------------===//

#include "kiln/Simulator/GlobalMemory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

using namespace kiln::sim;

/// Below this, a system call costs more than clearing the memory.
constexpr size_t kSmallestMapping = 64 << 10;

LazyBuffer::LazyBuffer(size_t bytes) : bytes(bytes) {
  void *memory = bytes < kSmallestMapping
                     ? std::calloc(bytes + 1, 1)
                     : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  start = memory == MAP_FAILED ? nullptr : static_cast<uint8_t *>(memory);
}

LazyBuffer::~LazyBuffer() {
  if (bytes < kSmallestMapping)
    std::free(start);
  else if (start)
    munmap(start, bytes);
}

/// Calls `visit(word, mask)` on each word of the range while it returns true.
template <typename Visit>
static bool allWords(const LazyBuffer &bits, uint64_t offset, uint64_t bytes,
                     Visit visit) {
  auto *words = reinterpret_cast<uint64_t *>(bits.data());
  while (bytes) {
    uint64_t count = std::min(bytes, 64 - offset % 64);
    if (!visit(words[offset / 64], ~0ULL >> (64 - count) << offset % 64))
      return false;
    offset += count;
    bytes -= count;
  }
  return true;
}

void ByteSet::insert(uint64_t offset, uint64_t bytes) {
  allWords(bits, offset, bytes, [](uint64_t &word, uint64_t mask) {
    word |= mask;
    return true;
  });
}

void ByteSet::erase(uint64_t offset, uint64_t bytes) {
  allWords(bits, offset, bytes, [](uint64_t &word, uint64_t mask) {
    // Writing a zero would make its page real.
    if (word & mask)
      word &= ~mask;
    return true;
  });
}

bool ByteSet::containsAll(uint64_t offset, uint64_t bytes) const {
  return allWords(bits, offset, bytes, [](uint64_t word, uint64_t mask) {
    return (word & mask) == mask;
  });
}

bool ByteSet::containsAny(uint64_t offset, uint64_t bytes) const {
  return !allWords(bits, offset, bytes,
                   [](uint64_t word, uint64_t mask) { return !(word & mask); });
}

void Allocation::read(uint64_t offset, void *to, uint64_t count) const {
  auto *out = static_cast<uint8_t *>(to);
  if (initialized.containsAll(offset, count)) {
    std::memcpy(out, contents.data() + offset, count);
  } else if (!initialized.containsAny(offset, count)) {
    std::memset(out, 0xFF, count);
  } else {
    read(offset, out, count / 2);
    read(offset + count / 2, out + count / 2, count - count / 2);
  }
}

uint8_t *Allocation::prepareWrite(uint64_t offset, uint64_t count) {
  initialized.insert(offset, count);
  return contents.data() + offset;
}

uint64_t GlobalMemory::allocate(uint64_t bytes) {
  constexpr uint64_t slotBytes = 1ULL << kSlotBits;
  // Addresses stay positive as signed numbers.
  constexpr uint64_t maxSlots = 1ULL << (63 - kSlotBits);
  if (bytes > slotBytes / 2)
    return 0;
  // A freed slot is taken again only as a last resort, so that a stale pointer
  // finds nothing.
  uint64_t slot = slots.size();
  if (slot < maxSlots)
    slots.emplace_back();
  else
    slot = std::find(slots.begin() + 1, slots.end(), nullptr) - slots.begin();
  if (slot == maxSlots)
    return 0;
  auto allocation = std::make_unique<Allocation>(
      slot * slotBytes + slotBytes / 4 + 256, bytes);
  if (!allocation->contents.data() || !allocation->initialized.isValid())
    return 0;
  slots[slot] = std::move(allocation);
  return slots[slot]->address;
}

bool GlobalMemory::free(uint64_t address) {
  Allocation *allocation = findNearest(address);
  if (!allocation || allocation->address != address)
    return false;
  slots[address >> kSlotBits].reset();
  return true;
}
