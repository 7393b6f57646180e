//===- Epilogue.h - From a tile's sums to the fusion's results ------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_EPILOGUE_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_EPILOGUE_H

#include "Work.h"

namespace kiln::lowering {

/// Runs the fusion's other ops, on one tile after another.
class Epilogue {
public:
  explicit Epilogue(const Gemm &gemm) : gemm(gemm) {}

  /// Into how many ranges of columns a tile of `work` is cut.
  int64_t countSlices(const Work &work) const {
    return work.isSplit() ? 1 : gemm.pipeline.slices;
  }

  /// Starts on a tile whose slices will have `layout`. Its inputs wait in
  /// registers if the main loop leaves room, and are then loaded here.
  void begin(const Work &work, const Layout &layout);
  /// Whether inputs are left, which should wait in L2.
  bool wantsPrefetch() const;
  void prefetch();
  /// Starts the loads that the first slice still lacks.
  void load();
  /// Computes and stores, given each product's sums.
  void finish(const Values &sums);

  /// After the last tile.
  void drain();

private:
  std::unique_ptr<Body> makeBody(int64_t slice) const;
  Body &getBody(int64_t slice);
  bool isStaged() const;
  Layout chooseLayout() const;
  Values roundSums(const Values &sums);
  void finishInLoop(const Values &results);
  void load(int64_t slice, bool weightsToo);
  bool hasRaggedColumns() const;
  Index exists(int64_t slice) const;
  bool copyOut(const Window &window, const kernel::Port &port, Tile tile);

  const Gemm &gemm;
  /// The map of each staged result, and how many slices have been sent.
  llvm::DenseMap<const kernel::Port *, mlir::Value> resultMaps;
  int64_t stagedSlices = 0;

  // The tile at hand.
  Work work = {};
  /// Of a slice's sums, and of all that follows them.
  Layout sumsLayout, layout;
  /// If the two differ: what scales and rounds each slice's sums.
  llvm::SmallVector<std::unique_ptr<Body>> rounders;
  llvm::SmallVector<std::unique_ptr<Body>> bodies;
  /// How many slices have started their loads.
  int64_t loadedSlices = 0;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_EPILOGUE_H
