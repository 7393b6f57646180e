//===- ExpertTiles.h - Finding the tiles of a GEMM over experts -----------===//
//
// Only the device knows how many rows each expert has. One warp of each block
// works the tiles out, and writes a notice of each to shared memory.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTTILES_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTTILES_H

#include "../Experts.h"
#include "Gemm.h"

namespace kiln::lowering {

/// One notice: a buffer in shared memory for each of its fields.
class Notice {
public:
  /// The last notice has no rows. Only a GEMM that gathers has `Slots`.
  enum Field : uint8_t { Rows, Expert, FirstRow, FirstColumn, Credit, Slots };
  static llvm::SmallVector<mlir::Type> getTypes(const Gemm &gemm);

  Notice(Builder &b, std::function<mlir::Value(Field)> getBuffer)
      : getBuffer(std::move(getBuffer)), b(b) {}

  Index read(Field field) const;
  void write(Field field, Index number) const;

  std::function<mlir::Value(Field)> getBuffer;

private:
  Builder &b;
};

/// What that warp does. An expert's tiles have consecutive numbers, and go down
/// its rows first, so that they share their weights in L2.
class Finder {
public:
  /// Declares its tables where the builder stands.
  explicit Finder(const Gemm &gemm);

  /// The most tiles that any ids or counts could give.
  KernelBuilder::HostValue getMostTiles() const;

  /// Writes the notice of a block's first tile, and gives the number of tiles.
  Index start(Index number, const Notice &notice);
  void goOn(Index number, Index count, const Notice &notice);

  // For another order of tiles, in calls whose slots are sorted.

  /// Comes first, and gives the rows of tiles that all experts have together.
  Index fillTables();
  void describeAt(Index row, Index column, const Notice &notice);

  /// Whether a launch has sorted the slots, and zeroed the counters.
  Index isSorted;
  /// The tiles in a row of tiles.
  const int64_t across;

private:
  Index match(Index number, const Notice &notice);
  void lookUp(Index number, Index count, const Notice &notice);
  /// `place` counts tiles, within the expert that was `found`.
  void describe(tile::FindExpertOp found, std::array<Index, 2> place,
                const Notice &notice);
  Tile loadColumn(mlir::Value buffer, Index first, Index count, int64_t length);
  void copyCounts(mlir::Value buffer);

  const Gemm &gemm;
  Builder &b;
  kernel::MapOp map;
  Mapping mapping;
  Pair tile;
  std::optional<Ids> ids;
  /// Whether there are at most `inWarp` slots.
  Index fitsWarp;
  int64_t inWarp = 0;
  /// Running sums over the experts.
  mlir::Value rows, tiles;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTTILES_H
