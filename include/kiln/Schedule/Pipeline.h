//===- Pipeline.h - Schedules of fusions with products --------------------===//

#ifndef KILN_SCHEDULE_PIPELINE_H
#define KILN_SCHEDULE_PIPELINE_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Schedule/Problem.h"

#include <numeric>
#include <vector>

namespace kiln {

/// The copy engine streams blocks of K, 128 bytes each, through a ring of
/// stages, and warpgroups multiply them into one tile of each product.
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
  /// Of the epilogue's accesses.
  Eviction eviction = {};

  int64_t getClusterSize() const { return multicast[0] * multicast[1] * split; }
  int64_t getThreads() const { return 128 * (warpgroups + 1); }
  /// Small tiles without multicast ask more of L2 than it can give, unless the
  /// requests of neighbouring SMs merge. In a tall band they drift apart.
  int64_t getBand() const {
    if (band)
      return band;
    bool isSmall = tile[0] * tile[1] < 128 * 128 && multicast == Pair{1, 1};
    return isSmall ? 8 : ceilDiv(2048, tile[0] * multicast[0]);
  }
  /// The accumulators of `columns` columns, in one of `layers` ranges of rows.
  Layout getLayout(int64_t columns, int64_t layers = 1) const;
  /// Promoted sums pass through the tensor cores this many columns at a time.
  int64_t getPanel() const { return tile[1] <= 192 ? tile[1] : 128; }
  /// And in this many layers of rows, which then share their columns' factors.
  int64_t getLayers() const {
    return !swapped && tile[0] * getPanel() > 64 * warpgroups * 192
               ? ceilDiv(tile[0], 64 * warpgroups)
               : 1;
  }
  /// The columns that lie within one square block of scales in every tile.
  int64_t getStrip() const { return std::gcd(getPanel(), int64_t{128}); }
  bool operator==(const Pipeline &) const = default;
};

/// The copy engine takes three times as long over a row outside its operand as
/// over one inside. So a tile at the edge comes in boxes of this many rows, and
/// those that would lie outside bring the operand's first rows instead.
constexpr int64_t kEdgeBoxRows = 16;

/// Whether the scales of `rhs` within a block of K differ from column to
/// column.
inline bool hasColumnFactors(const Multiplicand &rhs) {
  return rhs.hasScalesAlongK() && (*rhs.scaleBlock)[0] == 1;
}

/// Whether a panel's partial sums are scaled by a number for each row.
inline bool hasRowFactors(const Products &products, const Multiplicand &rhs) {
  return products.lhs.hasScalesAlongK() ||
         (rhs.hasScalesAlongK() && !hasColumnFactors(rhs));
}

/// Whether `staged` applies to an access.
inline bool canStage(const Access &access) {
  return access.isStore && access.block == Pair{1, 1} &&
         access.contiguous == 1 && access.elementBytes == 2 &&
         access.widths.aligned == 8;
}

/// The registers of a computing thread that the loop over K leaves unused.
int64_t countSpareRegisters(const Problem &problem, const Pipeline &pipeline);

/// `stages`, or the most that fit.
int64_t getStages(const Problem &problem, const Pipeline &pipeline,
                  const Gpu &gpu);

/// How many slices of staged results may wait in shared memory at once.
int64_t countStagingBuffers(const Problem &problem, const Pipeline &pipeline,
                            const Gpu &gpu);

/// The one checker, for the model's pipelines and for written ones.
std::optional<std::string> check(const Problem &problem,
                                 const Pipeline &pipeline, const Gpu &gpu);

/// The legal pipelines that are worth ranking.
std::vector<Pipeline> listPipelines(const Problem &problem, const Gpu &gpu);

/// The bytes of the products' operands, and their multiplications and
/// additions.
double countOperandBytes(const Problem &problem, int64_t m);
double countFlops(const Problem &problem, int64_t m);

} // namespace kiln

#endif // KILN_SCHEDULE_PIPELINE_H
