//===- Pipeline.h - Schedules of fusions with products --------------------===//

#ifndef KILN_SCHEDULE_PIPELINE_H
#define KILN_SCHEDULE_PIPELINE_H

#include "kiln/Schedule/Problem.h"

namespace kiln {

/// Blocks of K, 128 bytes each, stream through a ring of stages and are
/// multiplied into one tile of each product. MainLoop.h says which of these
/// choices a GPU's tensor cores allow.
struct Pipeline {
  Pair tile = {128, 128};
  int64_t warpgroups = 1;
  /// Makes the right operand the tensor cores' 64-row side, so that a tile may
  /// have as few as 8 rows and the stages hold little but weights.
  bool swapped = false;
  /// 0 means as many as fit.
  int64_t stages = 0;
  /// Blocks of K in a stage.
  int64_t depth = 1;
  /// Neighbouring tiles that form a cluster and share the loads they have in
  /// common.
  Pair multicast = {1, 1};
  /// Blocks of a cluster that take a part of K each, for one tile.
  int64_t split = 1;
  /// If the last wave would leave half the clusters idle, splits its K.
  bool splitTail = false;
  /// Tiles go down this many rows of clusters before they go across, so that a
  /// wave shares its operands in L2. 0 leaves it to getBand.
  int64_t band = 0;
  /// Stages of weights, beyond the ring, to ask of L2 while the previous kernel
  /// drains.
  int64_t prefetch = 0;
  /// Results of 16 bits leave through shared memory and the copy engine, under
  /// the next tile's products.
  bool staged = false;
  /// The epilogue takes the tile's columns in this many parts, so that it needs
  /// registers and shared memory for only one or two of them.
  int64_t slices = 1;
  /// An expert's last GEMM also sums each token's slots while they are in L2,
  /// where the launch that would do so allows it.
  bool combines = false;
  /// If not 0, the rows beyond the last whole row of clusters go to blocks of
  /// their own, in tiles of this many. See Remainder.h.
  int64_t remainder = 0;
  /// Of the epilogue's accesses.
  Eviction eviction = {};

  int64_t getClusterSize() const { return multicast[0] * multicast[1] * split; }
  /// Into how many parts a tile's K may be cut.
  int64_t getParts() const { return splitTail ? 2 : split; }
  /// Small tiles without multicast ask more of L2 than it can give, unless the
  /// requests of neighbouring SMs merge. In a tall band they drift apart.
  int64_t getBand() const {
    if (band)
      return band;
    bool isSmall = tile[0] * tile[1] < 128 * 128 && multicast == Pair{1, 1};
    return isSmall ? 8 : ceilDiv(2048, tile[0] * multicast[0]);
  }
  bool operator==(const Pipeline &) const = default;
};

/// The copy engine takes three times as long over a row outside its operand as
/// over one inside. So a tile at the edge comes in boxes of this many rows, and
/// those that would lie outside bring the operand's first rows instead.
constexpr int64_t kEdgeBoxRows = 16;

/// Whether `staged` applies to an access.
inline bool canStage(const Access &access) {
  return access.isStore && !access.isScattered && access.block == Pair{1, 1} &&
         access.contiguous == 1 && access.elementBytes == 2 &&
         access.widths.aligned == 8;
}

} // namespace kiln

#endif // KILN_SCHEDULE_PIPELINE_H
