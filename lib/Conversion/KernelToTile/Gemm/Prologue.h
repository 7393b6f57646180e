//===- Prologue.h - Earlier launches, within a GEMM's blocks --------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_PROLOGUE_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_PROLOGUE_H

#include "Gemm.h"

namespace kiln::lowering {

/// The warps that will multiply first run each guest on all rows. What a guest
/// hands on lies in a ring of one stage, to which the kernel's pointers to
/// those buffers then lead. So no other part of the GEMM knows of the guests,
/// except that it must ask `KernelBuilder::awaitKept`.
class Prologue {
public:
  /// Declares the rings where the builder stands. There may be no guests.
  explicit Prologue(const Gemm &gemm);

  /// Includes the wait for the previous kernel.
  void build();

private:
  struct Guest {
    KernelBuilder &builder;
    GuestTiling tiling;
    mlir::Value ring;
    /// For each reduction over a row, if warps are mimicked.
    Values partials = {};
  };

  void run(const Guest &guest);
  /// If these are the `last`, it commits the ring.
  void runRows(const Guest &guest, Index first, Index count, bool last);
  /// Those of `count` rows. A piece beyond the row has none.
  static std::vector<std::optional<Body>> makeBodies(const Guest &guest,
                                                     Index first, Index count);
  /// Gives what the mimicked warps would, from the terms of each piece.
  mlir::Value reduceAsMimicked(const Guest &guest, llvm::ArrayRef<Terms> pieces,
                               mlir::Value partials);

  const Gemm &gemm;
  std::vector<Guest> guests;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_PROLOGUE_H
