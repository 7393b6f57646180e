//===- Body.h - A fusion's ops, on one tile -------------------------------===//
//
// A skeleton says which tile is at hand and how it is laid out. From there on,
// all skeletons share this code: a new op or recipe is one formula.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_BODY_H
#define KILN_CONVERSION_KERNELTOTILE_BODY_H

#include "KernelBuilder.h"
#include "Tile.h"

namespace kiln::lowering {

/// One tile of the domain.
struct Window {
  /// Of its first point, in i64.
  std::array<Index, 2> origin;
  /// How many of its rows and columns exist, in i32; at least one.
  std::array<Index, 2> size;
};

/// A reduction, with padding already zeroed.
struct Terms {
  tile::Combiner combiner;
  mlir::Value source;
  /// May be null.
  mlir::Value factor;
  /// In the domain.
  Pair block;
};

class Body {
public:
  Body(KernelBuilder &kernel, Layout layout, Window window)
      : kernel(kernel), b(kernel.b), plan(kernel.plan),
        layout(std::move(layout)), window(window) {}

  /// May take a reduction over, and return its result. Otherwise null.
  std::function<mlir::Value(const Terms &)> onReduction;
  /// Gets the terms of each op that has a partial result.
  std::function<void(mlir::Operation *, const Terms &)> onPartial;
  /// May take a store over, or drop it, and return true.
  std::function<bool(const kernel::Port &, Tile)> onStore;
  /// The sums of each product.
  llvm::DenseMap<mlir::Operation *, mlir::Value> sums;
  /// Or its result, if that has been computed in another layout.
  llvm::DenseMap<mlir::Operation *, Tile> products;

  /// Starts the loads before anything waits for one. Weights may be left for
  /// where they are used.
  void loadInputs(bool weightsToo);
  /// Whether an op reads at places that other inputs, its keys, give.
  bool looksUp() const;
  /// Starts the loads of those keys alone.
  void loadKeys();
  /// Takes over what `other`, which has other whole heads of the same rows, has
  /// loaded for both.
  void shareInputs(const Body &other);
  /// Asks L2 for what `loadInputs` reads, without what is looked up.
  void prefetchInputs(bool weightsToo = false);
  /// What all inputs take of a thread's registers.
  int64_t countInputRegisters() const;
  /// Computes and stores. A result may be given an input's buffer, so
  /// `loadInputs` must come first.
  void run();

  const Window &getWindow() const { return window; }
  /// The layout of a tensor with this block of the domain.
  Layout getLayout(Pair block) const;
  /// The same, with any slots on the first lanes of their row's warp.
  Layout getLayoutAt(const kernel::Placement &placement) const;
  /// `own`, or one with longer runs if those make for wider accesses.
  Layout getLayoutInMemory(const kernel::Port &port, const Layout &own) const;
  void store(const kernel::Port &port, Tile tile);

  // For the formulas.

  Builder &getBuilder() { return b; }
  KernelBuilder &getKernel() const { return kernel; }
  const kernel::Domain &getDomain() const { return plan.getDomain(); }
  Tile get(mlir::OpOperand &operand);
  Tile get(mlir::Value value, kernel::Placement placement);
  /// One of an operand's layers. Rows that are not `taken`, if that is given,
  /// are zeros.
  Tile loadLayer(mlir::OpOperand &operand, int64_t layer, Tile taken);
  /// Drops all layers of the inputs from L2. Nothing may read them again.
  void discardLayers();
  /// What `op` looks up in memory.
  llvm::ArrayRef<Tile> getLookedUp(mlir::Operation *op);
  /// Every element of a [1, P] operand, spread over each warp.
  Tile getWhole(mlir::Value value);
  Terms getTerms(tile::Combiner combiner, Tile source, Tile factor, Pair block);
  Tile reduce(const Terms &terms);
  /// How many points a block has along `dim`.
  Tile count(Pair block, int dim);

private:
  struct Access;
  Access getAccess(const kernel::Port &port);
  Tile load(const kernel::Port &port);
  Tile findPlaced(mlir::Value key, const kernel::Placement &placement) const;
  void clearPadding(const kernel::Port &port, const Access &access);
  bool storesLast(const kernel::Port &port) const;
  Tile lowerFree(mlir::OpResult result, kernel::Placement placement);

  KernelBuilder &kernel;
  Builder &b;
  const kernel::Plan &plan;
  Layout layout;
  Window window;
  llvm::DenseMap<mlir::Value, Tile> results;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Tile, 2>> lookedUp;
  llvm::DenseMap<mlir::Value,
                 llvm::SmallVector<std::pair<kernel::Placement, Tile>, 1>>
      placed;
};

/// The results of an op, each in its own element type. Null for a result that
/// is partial.
llvm::SmallVector<Tile> applyFormula(Body &body, mlir::Operation *op);

/// In f32.
Tile combineSlots(Body &body, kernel::CombineOp op);

/// The same for an op of `arith` or `math`, given its operands.
llvm::SmallVector<Tile> applyElementwise(Builder &b, mlir::Operation *op,
                                         llvm::ArrayRef<Tile> operands);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_BODY_H
