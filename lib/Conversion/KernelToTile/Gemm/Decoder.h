//===- Decoder.h - From a stage's codes to the tensor cores' weights ------===//
//
// A main loop asks for the weights of one step after another, and sees no type,
// group or layout. The arithmetic of each format is that of `tile.decode`.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_DECODER_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_DECODER_H

#include "Stages.h"
#include "Work.h"

namespace kiln::lowering {

/// For one product's weights in one tile, and one team's share of each stage.
/// If products are paired, the upper half of each warp decodes the next one's.
class Decoder {
public:
  Decoder(const Gemm &gemm, unsigned product, const Work &work, Index team);

  /// Loads what the `number`th stage of K needs from global memory: the scales
  /// and zero points that are not arranged.
  Values fetch(Index number) const;
  /// Starts on that stage, and takes what was fetched off the front of
  /// `fetched`.
  void open(Index number, const Slot &slot,
            llvm::ArrayRef<mlir::Value> &fetched);
  /// The weights of the share's `step`th step. Steps come in rising order.
  mlir::Value decode(int64_t step);

  /// The true sums, given those of the decoded weights.
  Tile restore(Tile sums) const;

private:
  /// The scales or the zero points.
  struct Lookup {
    GroupTable table;
    kernel::View Operand::*view;
    std::optional<Stage::Boxes> Stage::Encoded::*boxes;
    /// If it is loaded once for the tile, since it spans K.
    mlir::Value whole = {};
  };
  /// What `tile.decode` takes of some groups. Only the scales are never null.
  struct Terms {
    mlir::Value scales, zeros, remainders;
  };

  /// What `get` gives for the thread's own product.
  mlir::Value getOwn(llvm::function_ref<mlir::Value(unsigned)> get) const;
  Index getFirstElement(Index number) const;
  Layout getGroupLayout(int64_t mostLanes) const;
  mlir::Value load(const Lookup &lookup, Index firstElement) const;
  bool isFetched(const Lookup &lookup) const;
  void takeGlobalScale();
  Terms prepare(Tile scales, Tile zeros) const;
  mlir::Value pick(mlir::Value groupsOfReach, int64_t element) const;
  mlir::Value readCodes(int64_t number) const;
  Index getFirstRow(const Stage::Boxes &boxes, int64_t element) const;

  const Gemm &gemm;
  Builder &b;
  unsigned product;
  const Operand &operand;
  const Encoding &encoding;
  Window window;
  Index team;
  int64_t share;
  GroupRun groups;
  Factors columns;
  Stage::Boxes codeBoxes;
  llvm::SmallVector<Lookup, 2> lookups;
  int64_t weightBits;
  /// What the scales and the sums are multiplied by. Either may be null.
  Tile scaleFactor, sumFactor;

  // The open stage.
  Index firstElement;
  mlir::Value codes;
  Values words;
  /// For each reach of its groups, and their row for the step at hand.
  llvm::SmallVector<Terms> reaches;
  Terms row;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_DECODER_H
