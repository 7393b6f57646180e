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
    kernel::View view;
    std::optional<Stage::Boxes> boxes;
    /// Those of the open stage, for each reach of its groups.
    Values tiles = {};
    /// The row for the step at hand.
    mlir::Value row = {};
  };

  Index getFirstElement(Index number) const;
  mlir::Value load(const Lookup &lookup, Index firstElement) const;
  bool isFetched(const Lookup &lookup) const;
  mlir::Value pick(const Lookup &lookup, int64_t element) const;
  mlir::Value readCodes(int64_t number) const;
  Index getFirstRow(const Stage::Boxes &boxes, int64_t element) const;

  const Gemm &gemm;
  Builder &b;
  const Operand &operand;
  const Encoding &encoding;
  Window window;
  Index team;
  int64_t share;
  GroupRun groups;
  Factors columns;
  Stage::Boxes codeBoxes;
  llvm::SmallVector<Lookup, 2> lookups;
  mlir::Value globalScale;

  // The open stage.
  Index firstElement;
  mlir::Value codes;
  Values words;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_DECODER_H
