//===- Work.h - Which tile comes next -------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_WORK_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_WORK_H

#include "Gemm.h"

namespace kiln::lowering {

/// A thread block's share of one tile.
struct Work {
  /// The tile's first point, and where the rows and columns that exist end.
  std::array<Index, 2> origin, end;
  /// Along each dimension, the tiles that a cluster takes together. Only the
  /// first is sure to start before `end`.
  Pair group;
  /// The stages' worth of K that this block multiplies.
  Index firstStep, endStep;
  /// The blocks of the cluster that each have a part of this tile's K, and no
  /// tile of their own; or 1.
  int64_t parts;
  /// Whether this block has done nothing before.
  Index isFirst;
  /// What getWindow(0, 1) gives, if that is worth having from the start.
  std::optional<Window> whole = {};
  /// If the rows are gathered: a column in shared memory with each one's slot.
  mlir::Value slots = {};

  bool isSplit() const { return parts > 1; }
};

/// One of `slices` equal ranges of a tile's columns. Outside the domain, it is
/// moved to the edge, so that loads stay in bounds.
Window getWindow(const Work &work, Pair tile, int64_t slice = 0,
                 int64_t slices = 1);

/// This block's part of `work`, whose K all blocks of the cluster share.
Work takeShareOfK(const Gemm &gemm, Work work);

/// In i32. The stub refuses sizes beyond TMA's coordinates.
Index getNarrowExtent(const Gemm &gemm, Extent extent);

/// Sets the kernel's grid, and hands each block its tiles. Every role of a
/// block asks for itself, and gets the same ones.
class WorkSource {
public:
  /// Gets the values that the last call returned.
  using Visitor = llvm::function_ref<Values(const Work &, const Values &)>;

  virtual ~WorkSource() = default;
  virtual void forEach(Values carried, Visitor visit) = 0;
  /// One role of each block says so whenever it starts to fill a stage.
  virtual void reach(const Work &work, Index step) {}
  /// Whether no two clusters read the same weights.
  virtual bool readsWeightsOnce() const = 0;
};

/// A block for each tile, with indices of 64 bits.
std::unique_ptr<WorkSource> createTilePerBlock(const Gemm &gemm);
/// Clusters that stay resident and take tiles in turn, or that split one tile's
/// K. Indices have 32 bits, as TMA's coordinates do.
std::unique_ptr<WorkSource> createClusterWalk(const Gemm &gemm);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_WORK_H
