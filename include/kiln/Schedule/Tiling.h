//===- Tiling.h - Schedules of fusions without products -------------------===//

#ifndef KILN_SCHEDULE_TILING_H
#define KILN_SCHEDULE_TILING_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Schedule/Problem.h"

#include <vector>

namespace kiln {

/// How a tile is dealt out, from its lowest digit to its highest. A row kernel
/// has its lanes and warps along one dimension. A tile kernel has vectors along
/// both, so that it can store the transpose of what it loads from the same
/// registers, with no trip through shared memory.
struct Tiling {
  Pair vector = {1, 1};
  Pair lanes = {1, kWarpSize};
  Pair warps = {1, 1};
  Pair repeat = {1, 1};
  Pair cluster = {1, 1};
  /// Blocks go down this many rows of tiles before they go across, which gives
  /// a transposed result longer runs in memory.
  int64_t band = 1;
  /// Numbers the lanes down the rows first. Memory serves eight lanes at a
  /// time, so this favours the transposed accesses.
  bool rowsFirst = false;
  /// Loads weights where they are used, which saves registers, and not first,
  /// which saves latency.
  bool lateWeights = false;
  /// If not 0, registers are bounded so that this many blocks share an SM.
  int64_t resident = 0;
  Eviction eviction = {};

  Layout getLayout() const;
  int64_t getThreads() const { return kWarpSize * warps[0] * warps[1]; }
  int64_t getClusterSize() const { return cluster[0] * cluster[1]; }
  int64_t getSide(int dim) const {
    return vector[dim] * lanes[dim] * warps[dim] * repeat[dim] * cluster[dim];
  }
  bool operator==(const Tiling &) const = default;
};

/// Whether a segment is longer than the tile, so that the kernel walks it once
/// for each reduction and once more for its results.
bool loopsAlong(const Problem &problem, const Tiling &tiling, int dim);

/// How many points of a tile of `shape` share an element of a tensor.
Pair getBlockInTile(const Problem &problem, Pair shape, Pair block);

/// The shared memory through which `reduction`'s elements trade places.
int64_t countExchangeBytes(const Problem &problem, const Layout &layout,
                           const Reduction &reduction);

/// Why a tile of `layout` cannot hold the tensors of `problem`, if it cannot.
std::optional<std::string> checkLayout(const Problem &problem,
                                       const Layout &layout);

/// The one checker, for the model's tilings and for written ones.
std::optional<std::string> check(const Problem &problem, const Tiling &tiling,
                                 const Gpu &gpu);

/// The legal tilings that are worth ranking.
std::vector<Tiling> listTilings(const Problem &problem, const Gpu &gpu,
                                bool aligned);

/// The bytes that a kernel must move to and from memory, products aside.
double countBytes(const Problem &problem, int64_t m);

} // namespace kiln

#endif // KILN_SCHEDULE_TILING_H
