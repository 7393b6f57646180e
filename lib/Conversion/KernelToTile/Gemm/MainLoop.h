//===- MainLoop.h - From stages to sums -----------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_MAINLOOP_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_MAINLOOP_H

#include "Sources.h"

namespace kiln::lowering {

/// What may run under a main loop, which decides when.
struct Overlap {
  /// Takes no registers, and may be null. It runs at most once, and before the
  /// last product.
  llvm::function_ref<void()> prefetch;
  /// Runs once, as soon as the loop's registers are free.
  llvm::function_ref<void()> load;
};

class MainLoop {
public:
  virtual ~MainLoop() = default;

  /// Of `columns` columns of the sums that `multiply` gives for `work`.
  virtual Layout getLayout(const Work &work, int64_t columns) const = 0;
  /// What the loop carries from tile to tile, at first.
  virtual Values start() { return {}; }
  /// After the last tile.
  virtual void finish() {}
  /// The sums of each product over all of K; for split work, this block's share
  /// of the tile.
  virtual Values multiply(const Work &work, Values &carried,
                          const Overlap &overlap) = 0;
  /// Whether these warps have none of the rows of `work`, and the others do not
  /// wait for them. They may then `skip` it, epilogue and all.
  virtual std::optional<Index> isIdle(const Work &work) { return {}; }
  virtual void skip(const Work &work, Values &carried) {}
  /// Has `take` build a tile's loop and epilogue, perhaps for several heights
  /// of the tile. The lowest that holds the rows of `work` then runs.
  virtual Values fit(const Work &work, llvm::function_ref<Values()> take) {
    return take();
  }
};

/// For the warpgroups of a role, of which this is the `warpgroup`th.
std::unique_ptr<MainLoop> createWgmmaLoop(const Gemm &gemm, const Ring &ring,
                                          mlir::Value warpgroup);
/// For all warps of a block, which also run the `sources`.
std::unique_ptr<MainLoop> createMmaSyncLoop(const Gemm &gemm,
                                            const PlainStages &stages,
                                            const Sources &sources);

// What those two give for weights that are decoded.

std::unique_ptr<MainLoop> createDecodingLoop(const Gemm &gemm, const Ring &ring,
                                             mlir::Value warpgroup);
std::unique_ptr<MainLoop> createDecodingLoop(const Gemm &gemm,
                                             const PlainStages &stages,
                                             const Sources &sources);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_MAINLOOP_H
