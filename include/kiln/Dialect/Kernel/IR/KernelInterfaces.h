//===- KernelInterfaces.h - What an op tells the compiler -----------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_H
#define KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_H

#include "kiln/Dialect/Kernel/IR/KernelOptions.h"
#include "mlir/IR/OpDefinition.h"

namespace kiln::kernel {

class SizeTies;

/// A run of a tensor's columns.
struct Columns {
  int64_t first = 0;
  /// 0 for all of them.
  int64_t count = 0;
  /// Whether they are those of its transpose.
  bool areRows = false;

  auto operator<=>(const Columns &) const = default;
};

/// How a tensor lies over a matrix of points.
struct Placement {
  /// The rows and columns of points that share one element.
  std::array<int64_t, 2> block = {1, 1};
  /// Whether the tensor's rows run along the points' columns.
  bool transposed = false;
  /// If not 0, the tensor is a vector of this length, which repeats.
  int64_t period = 0;
  /// Scales are aligned only to their own size.
  bool isScale = false;
  /// The part of the tensor that lies over the points.
  Columns columns = {};
  /// Where not 0, the block spans that dimension, and has this many elements
  /// along it in place of one: what a ranking chooses from it.
  std::array<int64_t, 2> slots = {0, 0};
  /// If not 0, the tensor has this many rows for each row of points, and its op
  /// loads them one by one.
  int64_t layers = 0;
  /// The points for each element, of a tensor that takes the place of a full
  /// one where columns have been dealt out. It is a factor of `block`.
  int64_t pitch = 1;
  /// If not 0, the op itself works out where each run of this many columns is.
  int64_t run = 0;

  bool isFull() const { return block[0] == 1 && block[1] == 1; }
  bool isVector() const {
    return (block[0] == Block::kAll && !slots[0]) ||
           (block[1] == Block::kAll && !slots[1]);
  }
  /// The same tensor, seen from the transpose of the points.
  Placement flip() const {
    Placement flipped = *this;
    std::swap(flipped.block[0], flipped.block[1]);
    std::swap(flipped.slots[0], flipped.slots[1]);
    flipped.transposed = !transposed;
    return flipped;
  }
  /// Whether both give each point the same element.
  bool matches(const Placement &other) const {
    return block == other.block && period == other.period &&
           columns == other.columns && slots == other.slots &&
           (isVector() || transposed == other.transposed);
  }
};

/// What an op needs of the points that it computes.
struct Footprint {
  struct Reduction {
    std::array<int64_t, 2> block;
    bool isSum;
    // As in kiln::Reduction.
    bool isGroup = false;
    bool picks = false;
    int64_t distance = 0;
  };
  /// An operand that the op reads from memory at places of its own.
  struct Lookup {
    unsigned operand;
    Placement placement;
  };

  /// A pointwise op whose scalar operands serve all points.
  static Footprint getPointwise(mlir::Operation *op, double work);

  /// The tensor that has an element for each of the op's points.
  mlir::Value points;
  /// A pointwise op also works on scales, statistics and weights.
  bool isPointwise = false;
  /// Absent for what comes from memory as a whole: the operands of a product,
  /// and partial results.
  llvm::SmallVector<std::optional<Placement>> operands = {};
  llvm::SmallVector<Placement> results = {};
  /// Their blocks are the op's granule.
  llvm::SmallVector<Reduction> reductions = {};
  /// If the result is partial: the number of its parts.
  int64_t parts = 0;
  /// Instructions for each point, roughly.
  double work = 1;
  /// Whether it ranks the points of each row, which one warp must then hold.
  bool ranks = false;
  llvm::SmallVector<Lookup, 0> lookups = {};
  /// The leading operands that only go to their places in the result's buffer.
  int64_t pieces = 0;
};

/// One side of a product.
struct ProductSide {
  mlir::OpOperand *matrix;
  /// Null if the side has none.
  mlir::OpOperand *scales = nullptr;
  /// What shares a scale: its rows lie across K, and its columns along K.
  Block block = {};
};

} // namespace kiln::kernel

#include "kiln/Dialect/Kernel/IR/KernelInterfaces.h.inc"

#endif // KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_H
