//===- Problem.h - What the scheduler knows about a fusion ----------------===//
//
// A fusion computes over a matrix of points, its domain. Every tensor in it has
// one element for each block of points: a block of 1×1 for the activations,
// 1×128 for their scales, all×1 for a norm's weight.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_PROBLEM_H
#define KILN_SCHEDULE_PROBLEM_H

#include "kiln/Schedule/Format.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <string>
#include <vector>

namespace kiln {

constexpr int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// `size`, or if there is a divisor, size·ceil(m / divisor).
struct Extent {
  int64_t size = 1;
  int64_t divisor = 0;

  bool isDynamic() const { return divisor != 0; }
  int64_t at(int64_t m) const {
    return isDynamic() ? size * ceilDiv(m, divisor) : size;
  }
  bool operator==(const Extent &) const = default;
};

/// How many elements of a tensor in memory one instruction may move.
struct Widths {
  /// When the call's strides and m are multiples of it.
  int64_t aligned = 1;
  /// In any call.
  int64_t always = 1;
  /// For scales, when their address happens to allow it.
  int64_t lucky = 1;

  bool operator==(const Widths &) const = default;
};

/// A tensor that a kernel reads or writes.
struct Access {
  bool isStore;
  double elementBytes;
  Pair block;
  /// The dimension of the domain along which its elements are adjacent.
  int contiguous;
  Widths widths;
  /// Whether other tiles, or a later launch, read the same elements.
  bool isReadAgain = false;
  /// Whether a store may go to the memory from which the kernel has loaded.
  bool replacesInput = false;
  /// Whether its op works out the addresses, so that TMA cannot.
  bool isScattered = false;

  bool operator==(const Access &) const = default;
};

/// Which accesses go first when a cache needs room. What is read again is never
/// among them, and so stays longer.
struct Eviction {
  bool streamLoads = false;
  bool streamStores = false;

  bool streams(const Access &access) const {
    return !access.isReadAgain && (access.isStore ? streamStores : streamLoads);
  }
  bool operator==(const Eviction &) const = default;
};

struct Reduction {
  Pair block;
  /// Unlike a maximum, a sum rounds differently in another order.
  bool isSum;
  /// Whether the op names the block's size, as that of a head. A product's tile
  /// is then fitted to it.
  bool isGroup = false;

  // Two kinds of op need a whole block, but only move its elements.

  /// Each result is one element of the block, which lies within a warp.
  bool picks = false;
  /// If not 0, elements of `elementBytes` trade places with those this far
  /// along `dim`.
  int64_t distance = 0;
  int dim = 1;
  int64_t elementBytes = 0;

  bool operator==(const Reduction &) const = default;
};

/// One side of a product.
struct Multiplicand {
  Format format;
  bool isKMajor = true;

  bool operator==(const Multiplicand &) const = default;
};

/// The products of a fusion. They share their left operand.
struct Products {
  Extent k;
  Multiplicand lhs;
  llvm::SmallVector<Multiplicand, 2> rhs;
  /// Whether partial sums leave the tensor cores after every 128 bytes of K.
  bool promotes = false;
  /// The left operand's rows may be read up to a multiple of this.
  int64_t rowMultiple = 1;
  /// Whether threads must copy the left operand, since its rows are scattered.
  bool gathersRows = false;

  /// The left operand is number 0, and the right ones follow.
  unsigned getNumOperands() const { return 1 + rhs.size(); }
  const Multiplicand &getOperand(unsigned number) const {
    return number == 0 ? lhs : rhs[number - 1];
  }
  /// Whether the weights are decoded. Either all are, or none.
  bool decodes() const { return rhs.front().format.encoding.has_value(); }
  /// A block of K is 128 bytes of the left operand.
  int64_t getBlockElements() const { return 128 * 8 / lhs.format.bits; }
  /// Whether any scales within a block of K differ from column to column.
  bool hasColumnFactors() const {
    return llvm::any_of(rhs, [](const Multiplicand &weights) {
      return weights.format.getScaling() == Scaling::ByLine;
    });
  }
  bool operator==(const Products &) const = default;
};

/// How a fusion runs for all experts. To the fusion, m is the number of tokens,
/// or the rows of one slab.
struct Mapping {
  int64_t experts;
  /// Of each token; 0 if the rows come in a slab for each expert.
  int64_t slots;
  /// The experts among which a token chooses, those of other GPUs included.
  int64_t spread;
  /// The fusion's m, in terms of the entry's.
  Extent rows;

  bool operator==(const Mapping &) const = default;
};

/// Each brings tensor maps of its own, among the kernel's parameters.
constexpr int64_t kMaxProductSections = 4;

struct Problem {
  std::array<Extent, 2> extents;
  /// The block of every tensor, in registers or in memory.
  llvm::SmallVector<Pair> blocks;
  /// Those whose results the kernel itself uses or stores.
  llvm::SmallVector<Reduction> reductions;
  /// If the kernel leaves partial results to the next one: how many, and the
  /// block that they reduce together.
  int64_t parts = 0;
  Pair partialBlock = {1, 1};
  std::optional<Products> products;
  /// Whether an op ranks the points along that dimension.
  std::array<bool, 2> ranksAlong = {};

  /// Not known before layouts are, and not needed to decide what fuses.
  llvm::SmallVector<Access> accesses;
  /// Instructions for each point, roughly.
  double work = 0;
  std::optional<Mapping> mapping = {};
  /// Whether all its schedules must give a row the same bits, in any place.
  bool isBatchInvariant = false;

  /// Whether the rows are those of slots.
  bool gathersRows() const { return mapping && mapping->slots && isDynamic(); }

  /// If several sections share the launch: each one's own problem. This one is
  /// then the most demanding of them, but as wide as all.
  std::vector<Problem> sections = {};
  static Problem join(std::vector<Problem> sections);

  /// Whether a product's tile must hold heads, or other such groups.
  bool hasGroupsInEpilogue() const;
  /// The smallest patch that holds whole blocks of every reduction.
  Pair getGranule() const;
  /// The length of the stretches along `dim` of which each belongs to one
  /// thread block or cluster: kAll for a whole row, n for groups of a size that
  /// layouts cannot express, or 0 if tiles may start anywhere.
  int64_t getSegment(int dim) const;
  bool sumsAlong(int dim) const;
  bool isDynamic() const {
    return extents[0].isDynamic() || extents[1].isDynamic() ||
           (products && products->k.isDynamic());
  }
  bool operator==(const Problem &) const = default;
};

/// The bytes of the products' operands, and their multiplications and
/// additions.
double countOperandBytes(const Problem &problem, int64_t m);
double countFlops(const Problem &problem, int64_t m);

/// "1×128", "all×1".
std::string toString(Pair block);

/// Why no skeleton holds whole granules of `problem`, if none does. Otherwise
/// there is a legal schedule.
std::optional<std::string> findObstacle(const Problem &problem);

} // namespace kiln

#endif // KILN_SCHEDULE_PROBLEM_H
