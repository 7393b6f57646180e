//===- History.h - The accesses that each byte has had --------------------===//
//
// Shared memory always keeps its history. Global memory is too large for that,
// and most of it is only read, or written once, which cannot race. So a launch
// begins with no more than its footprint. When it first comes back to a byte,
// with a write on either side, or makes a strong write, it starts again from
// the same seed, and now follows that allocation. Whatever it had written
// elsewhere it had not read, so only the followed allocations need to be put
// back.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_HISTORY_H
#define KILN_LIB_SIMULATOR_MACHINE_HISTORY_H

#include "Clock.h"
#include "Instructions.h"
#include "kiln/Simulator/Launch.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

#include <span>

namespace kiln::sim {

enum class Use : uint8_t {
  Load,
  /// ld.global.nc
  InvariantLoad,
  /// The read of a cp.async, which belongs to the generic proxy.
  CopyLoad,
  /// A strong load that has seen the latest write.
  Observation,
  /// Through the asynchronous proxy: TMA, bulk copies and wgmma. These move
  /// padding as well as data, so they may read what was never written.
  AsyncLoad,
  AsyncStore,
  Store,
  /// An atomic whose result is used.
  Update,
  /// One whose result is not, so that its thread learns nothing from it.
  Reduction,
};

inline bool isWrite(Use use) { return use >= Use::AsyncStore; }
inline bool isAsync(Use use) {
  return use == Use::AsyncLoad || use == Use::AsyncStore;
}
inline const char *getVerb(bool isWrite) {
  return isWrite ? "writes" : "reads";
}

struct Access {
  const Site *site;
  ClusterId cluster;
  Event event;
  Use use;
  Scope scope = Scope::Weak;
  /// A bit for each byte of the cell.
  uint16_t mask = 0;
};

/// The history of 16 bytes.
struct Cell {
  static constexpr uint32_t kBytes = 16;

  std::span<Access> getWrites() { return {accesses.data(), writes}; }
  std::span<Access> getReads() { return std::span(accesses).subspan(writes); }

  /// The writes that no later one is ordered after, and then such reads.
  llvm::SmallVector<Access, 1> accesses;
  uint16_t writes = 0;
  /// For shared memory: masks of bytes.
  uint16_t initialized = 0;
  uint16_t mbarriers = 0;
};

/// Calls `visit(offset, mask)` for each cell of a range.
template <typename Visit>
void forEachCell(uint64_t offset, uint64_t bytes, Visit visit) {
  for (uint64_t end = offset + bytes; offset < end;) {
    uint32_t first = offset % Cell::kBytes;
    uint32_t count = std::min<uint64_t>(end - offset, Cell::kBytes - first);
    visit(offset - first, static_cast<uint16_t>(((1U << count) - 1) << first));
    offset += count;
  }
}

/// What the runs of one launch know of global memory.
class GlobalHistory {
public:
  bool follows(const Allocation &allocation) const {
    return followed.contains(&allocation);
  }
  void follow(const Allocation &allocation) { followed.insert(&allocation); }
  Cell &getCell(Allocation &allocation, uint64_t offset, bool willWrite);
  /// Undoes the writes to followed allocations, and forgets all accesses.
  void rewind();

  /// Plain loads that race with a write, as masks by cluster, thread and the
  /// cell's address. Such a load is harmless if its value is thrown away, as
  /// that of a clamped load at a tile's edge is. A further run finds out.
  llvm::DenseMap<std::tuple<ClusterId, Agent, uint64_t>, uint16_t> racyLoads;
  /// The first of those races.
  std::optional<Fault> suspicion;
  /// Whether this is that run, in which those loads give other values.
  bool distorts = false;

private:
  struct Page {
    static constexpr uint64_t kBytes = 1024;
    struct Backup {
      std::array<uint8_t, kBytes> contents;
      std::array<uint64_t, kBytes / 64> initialized;
    };

    Allocation *allocation;
    uint64_t offset;
    std::array<Cell, kBytes / Cell::kBytes> cells;
    std::unique_ptr<Backup> backup;
  };

  llvm::DenseSet<const Allocation *> followed;
  /// By address.
  llvm::DenseMap<uint64_t, std::unique_ptr<Page>> pages;
};

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_HISTORY_H
