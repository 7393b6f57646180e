//===- Experts.h - Running dense code for one expert ----------------------===//
//
// The skeletons build a mapped function's kernels as if it were dense. Each
// stretch of that code is then pointed at one expert's part of the buffers.
//
//   a buffer with         by ids                    by counts
//   no rows               one for each expert       one for each expert
//   rows, an argument     a row for each token      a slab for each expert
//   rows, made inside     a row for each slot       a slab for each expert
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_EXPERTS_H
#define KILN_CONVERSION_KERNELTOTILE_EXPERTS_H

#include "KernelBuilder.h"
#include "Tile.h"

namespace kiln::lowering {

/// Whether a buffer of a mapped function has a layer for each expert.
bool isStacked(mlir::Value buffer);

/// Whom some code works for.
struct Client {
  Index expert;
  /// With ids, one of these says which slots the code's rows are: a column in
  /// shared memory, or the slot of a single row.
  mlir::Value slots = {};
  mlir::Value slot = {};
};

/// Builds dense code in place, and makes it the `client`'s.
void buildFor(KernelBuilder &kernel, const Client &client,
              llvm::function_ref<void()> build);

/// The rows of `buffer` that belong to a column of `slots`, in `layout`.
Tile readRowNumbers(KernelBuilder &kernel, mlir::Value slots,
                    mlir::Value buffer, const Layout &layout);

/// Runs a tiled skeleton for each slot, or for each expert.
void buildForAll(KernelBuilder &kernel, llvm::function_ref<void()> skeleton);

/// A map's ids, as the ops on slots take them.
class Ids {
public:
  /// `rows` are those of the ids, in terms of the kernel's m.
  Ids(KernelBuilder &kernel, kernel::MapOp map, Extent rows);

  Index getSlots() const { return slots; }
  /// Whether a launch has sorted the slots, or will.
  Index areMany() const;
  /// An `Op` with these further operands and attributes.
  template <typename Op>
  Op create(int64_t vector, auto... others) const {
    return Op::create(b, pointer, strides[0], strides[1], slots, element,
                      perRow, first, vector, others...);
  }
  /// The ids that one load can take in any call, and in an aligned one.
  int64_t getSureVector() const { return isWorkspace ? widest : 1; }
  void withWidestVector(llvm::function_ref<void(int64_t)> build) const;
  /// In i64, and past the last expert if the slot is skipped.
  Index loadExpert(Index slot) const;

private:
  Builder &b;
  mlir::Value pointer;
  std::array<Index, 2> strides;
  Index slots;
  mlir::Type element;
  int64_t perRow, first, widest = 1;
  bool isWorkspace;
};

/// Adds the blocks that sort the slots of `map` to those of `skeleton`, which
/// may be null.
void buildBesideSort(KernelBuilder &kernel, kernel::MapOp map,
                     llvm::function_ref<void()> skeleton);

/// Whether a GEMM on slots leaves whole columns of tiles that `next`, which
/// combines them, could take one by one.
bool canCombineWithin(const kernel::Plan &next, const kernel::Plan &gemm);

/// One integer, from element `index` of a buffer.
Index loadScalar(KernelBuilder &kernel, mlir::Value buffer, Index index);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_EXPERTS_H
