//===- GlobalMemory.h - The simulated device's memory ---------------------===//
//
// Device addresses are not host addresses. Every allocation has 1 TiB of
// address space to itself, so that a stray access never lands in a neighbour,
// and its pages exist only once they are touched.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SIMULATOR_GLOBALMEMORY_H
#define KILN_SIMULATOR_GLOBALMEMORY_H

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace kiln::sim {

/// Zeroed host memory that costs nothing until it is touched.
class LazyBuffer {
public:
  explicit LazyBuffer(size_t bytes);
  LazyBuffer(const LazyBuffer &) = delete;
  LazyBuffer &operator=(const LazyBuffer &) = delete;
  ~LazyBuffer();

  /// Null if the host refused the memory.
  uint8_t *data() const { return start; }

private:
  uint8_t *start;
  size_t bytes;
};

/// A set of the bytes of one allocation.
class ByteSet {
public:
  explicit ByteSet(uint64_t bytes) : bits((bytes / 64 + 1) * 8) {}

  bool isValid() const { return bits.data() != nullptr; }
  void insert(uint64_t offset, uint64_t bytes);
  void erase(uint64_t offset, uint64_t bytes);
  bool containsAll(uint64_t offset, uint64_t bytes) const;
  bool containsAny(uint64_t offset, uint64_t bytes) const;
  /// The bits of a range that starts at a multiple of 64, lowest first.
  std::span<uint64_t> getWords(uint64_t offset, uint64_t bytes) const {
    return {reinterpret_cast<uint64_t *>(bits.data()) + offset / 64,
            (bytes + 63) / 64};
  }

private:
  LazyBuffer bits;
};

struct Allocation {
  Allocation(uint64_t address, uint64_t bytes)
      : address(address), bytes(bytes), contents(bytes), initialized(bytes) {}

  /// Bytes that were never written come out as 0xFF, which is a NaN in every
  /// float type.
  void read(uint64_t offset, void *to, uint64_t count) const;
  /// Marks the bytes as initialised, and returns where to put them.
  uint8_t *prepareWrite(uint64_t offset, uint64_t count);

  bool contains(uint64_t first, uint64_t count) const {
    return first - address <= bytes && count <= bytes - (first - address);
  }

  uint64_t address;
  uint64_t bytes;
  LazyBuffer contents;
  ByteSet initialized;
};

class GlobalMemory {
public:
  /// The address is aligned to 256 bytes and no more. 0 if there is no room.
  uint64_t allocate(uint64_t bytes);
  /// False unless `address` is the start of a live allocation.
  bool free(uint64_t address);

  /// The live allocation in whose address space `address` lies, or null.
  Allocation *findNearest(uint64_t address) const {
    uint64_t slot = address >> kSlotBits;
    return slot < slots.size() ? slots[slot].get() : nullptr;
  }
  /// The live allocation that holds all of the range, or null.
  Allocation *find(uint64_t address, uint64_t bytes) const {
    Allocation *nearest = findNearest(address);
    return nearest && nearest->contains(address, bytes) ? nearest : nullptr;
  }

private:
  static constexpr int kSlotBits = 40;
  std::vector<std::unique_ptr<Allocation>> slots{1};
};

/// The global memory that one launch read and wrote.
struct Footprint {
  struct Touched {
    explicit Touched(uint64_t bytes) : read(bytes), written(bytes) {}
    ByteSet read;
    ByteSet written;
  };
  /// By the allocation's address.
  std::unordered_map<uint64_t, Touched> allocations;
};

} // namespace kiln::sim

#endif // KILN_SIMULATOR_GLOBALMEMORY_H
