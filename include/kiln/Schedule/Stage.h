//===- Stage.h - What a stage of a GEMM's ring holds ----------------------===//
//
// Legality, cost and lowering all read this one plan. For gate and up in
// blockwise FP8, with a tile of 128×128 and scales that TMA can copy, a block
// of K takes
//
//   buffer 0   128×128 codes of the activations        operands[0]
//   buffer 1   256×128 codes of gate, and then of up   operands[1] and [2]
//   buffer 2   128×1 scales of the activations         both strips' byRow
//   buffer 3   gate's scale                            strips[0].byBlock
//   buffer 4   up's scale                              strips[1].byBlock
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_STAGE_H
#define KILN_SCHEDULE_STAGE_H

#include "kiln/Layout/SharedBuffer.h"
#include "kiln/Schedule/Problem.h"

namespace kiln {

/// How the scales that change along K reach the warps that multiply.
enum class ScaleRoute : uint8_t {
  /// Not through the stage: there are none, or those warps load them.
  Direct,
  /// The thread that copies the codes brings them as they are.
  Copied,
  /// Warps of their own load them, in any type and layout, and multiply out
  /// those that apply to the same rows.
  Fed
};

/// A span is a run of K over which no scale of the tensor cores' operands
/// changes. A block of K has 1, 2 or 4 of them.
int64_t countSpans(const Products &products);

class Stage {
public:
  /// What a main loop asks of its stages.
  struct Shape {
    Pair tile;
    /// Blocks of K.
    int64_t depth = 1;
    /// Right operands that lie alike share a buffer, and so an instruction.
    bool joinsWeights = false;
    /// The columns of a Strip; 0 if the main loop takes no strips.
    int64_t strip = 0;
    ScaleRoute route = ScaleRoute::Direct;
    /// Those that share the stage's K, if the weights are decoded.
    int64_t teams = 1;
  };

  /// Where an operand's codes start.
  struct Place {
    unsigned buffer;
    int64_t firstRow = 0;
  };

  /// Columns of one product whose partial sums are scaled alike, and the
  /// buffers of f32 that they are multiplied by.
  struct Strip {
    unsigned product;
    /// Within the tile.
    int64_t firstColumn;
    std::optional<unsigned> byRow = {}, byColumn = {}, byBlock = {};
  };

  /// Bytes that a decoder reads. A stage has one buffer of them for all its
  /// blocks of K, in which equal boxes lie one below another.
  struct Boxes {
    unsigned buffer;
    /// Of one box: a row for each line or for each slab, and the elements of K
    /// that it serves.
    int64_t rows, reach;
  };
  /// Tables that are not arranged do not pass through the stage.
  struct Encoded {
    Boxes codes;
    std::optional<Boxes> scales = {}, zeros = {};
  };

  Stage(const Products &products, Shape shape);

  Shape shape;
  /// Of one block of K: those of codes, and then those of scales.
  llvm::SmallVector<SharedBuffer, 8> buffers;
  /// As Products::getOperand numbers them.
  llvm::SmallVector<Place, 3> operands;
  /// With the buffers of the first span. Those of the others follow.
  llvm::SmallVector<Strip, 2> strips;
  int64_t spans;
  /// For each product, if the weights are decoded.
  llvm::SmallVector<Encoded, 2> encoded;

  /// The buffers of all blocks of K, in the order of their addresses. Each is
  /// given as its number in `buffers`.
  llvm::SmallVector<unsigned, 16> listAll() const;
  /// The position in that list of a buffer of the stage's `slot`th block of K.
  int64_t getPosition(int64_t slot, unsigned buffer) const;

  bool holdsBoxes(unsigned buffer) const {
    return buffer + boxBuffers >= buffers.size();
  }

  /// The buffer that takes the place of `buffer` in a later span.
  unsigned getInSpan(unsigned buffer, int64_t span) const {
    return buffer < codeBuffers
               ? buffer
               : buffer + span * (buffers.size() - codeBuffers) / spans;
  }

  /// The codes in one block of K, of the left (0) or all right (1) operands.
  int64_t getCodeBytes(int side) const;
  /// What `count` stages take, with two barriers each if `hasBarriers`.
  int64_t getBytes(int64_t count, bool hasBarriers) const;

private:
  void addEncoded(const Format &format, int64_t elements);

  /// Those of Boxes come last.
  unsigned codeBuffers = 0, boxBuffers = 0;
};

/// A run of K within a team's `share` that is either whole groups of `encoding`
/// or lies within one, wherever the share starts; and the groups that it meets.
struct GroupRun {
  GroupRun(const Encoding &encoding, int64_t share);

  int64_t reach, count;
};

} // namespace kiln

#endif // KILN_SCHEDULE_STAGE_H
