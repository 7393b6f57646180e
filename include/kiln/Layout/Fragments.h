//===- Fragments.h - Weights that the tensor cores take from registers ----===//
//
// The operands are swapped: weights are the 16 rows that a warp gives to wgmma
// or mma.sync, and tokens are the instruction's columns. A thread's two rows,
// which the instruction numbers g and g + 8, are given neighbouring columns of
// the weight. So lane 5 of warp 1 holds columns 18 and 19. Of each it decodes
// k = 2, 3, 10 and 11 to 16 bits, or k = 4 to 7 to FP8. It has the sums of
// tokens 2 and 3, 10 and 11, and so on.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LAYOUT_FRAGMENTS_H
#define KILN_LAYOUT_FRAGMENTS_H

#include "kiln/Layout/Layout.h"
#include "kiln/Support/Arranged.h"

namespace kiln {

/// The elements of K that are decoded together: a step.
constexpr int64_t kStepElements = 16;
/// The steps in one instruction, whose operands have `weightBits`.
constexpr int64_t countStepsInMma(int64_t weightBits) {
  return 16 / weightBits;
}
/// The 16 bytes that each thread of a warpgroup reads of arranged codes.
constexpr int64_t kArrangedChunkBytes = 2048;

/// `count` columns, whose slabs are dealt out to `warpgroups` in turn.
inline Factors getSlabColumns(int64_t count, int64_t warpgroups) {
  return {{Owner::Register, count / (kSlabLines * warpgroups)},
          {Owner::Thread, 32 * warpgroups, 4},
          {Owner::Register, 2}};
}

/// One slab of each of two products, which are *paired*: the lower half of each
/// of eight warps has eight columns of the first, and the upper half those of
/// the second. A thread then decodes half as much for its sums as with a slab
/// of each, and shuffles bring the two products together at the end.
inline Factors getPairedColumns() {
  return {{Owner::Thread, 8, 32}, {Owner::Thread, 4, 4}, {Owner::Register, 2}};
}
constexpr Factor kHalfWarp = {Owner::Thread, 2, 16};

/// The words of one step of `columns`, once they are decoded.
inline Layout getFragment(const Factors &columns, int64_t weightBits) {
  return {{{Owner::Register, weightBits / 8}, {Owner::Thread, 4, 1}}, columns};
}

/// The words of `tile.tabulate`, for integer codes or for f4E2M1FN.
inline Layout getWeightTable(const Factors &columns, bool isInteger) {
  return {{{Owner::Register, isInteger ? 4 : 2}}, columns};
}

/// The words that a thread gets from one read of codes: 16 bytes of each of its
/// columns, or if they are arranged, 16 bytes of its own for each two.
///
/// Those bytes suit weights of 16 bits. For FP8, the even lanes need half the
/// codes of their column's lanes 0 and 1, and the odd lanes of 2 and 3. So they
/// read both. Lanes 8 to 15 and 24 to 31 start with the second, which keeps
/// them off the others' banks.
inline Layout getCodeWords(const Factors &columns, bool isArranged,
                           int64_t weightBits) {
  if (!isArranged)
    return {{{Owner::Register, 4}}, columns};
  int64_t reads = countStepsInMma(weightBits);
  return *Layout({{Owner::Thread, 4 / reads, 1}, {Owner::Register, 4 * reads}},
                 columns)
              .reduce({1, 2});
}
/// The steps that those words hold.
constexpr int64_t countStepsInRead(int64_t bits, bool isArranged) {
  return (isArranged ? 16 : 8) / bits;
}

/// The sums of `tokens` rows. If `teams` of warpgroups each take a part of K,
/// a token has a row for each team. Two paired products count as teams here.
inline Layout getFragmentSums(int64_t tokens, const Factors &columns,
                              int64_t teams = 1) {
  int64_t stride = columns == getPairedColumns()
                       ? kHalfWarp.stride
                       : 4 * product(columns, Owner::Thread);
  return {{{Owner::Register, tokens / 8},
           {Owner::Thread, 4, 1},
           {Owner::Register, 2},
           {Owner::Thread, teams, stride}},
          columns};
}

/// Those of either paired product, once they are parted.
inline Layout getUnpairedSums(int64_t tokens) {
  return {{{Owner::Register, tokens / 16},
           kHalfWarp,
           {Owner::Thread, 4, 1},
           {Owner::Register, 2}},
          getPairedColumns()};
}

/// The words that each warp needs of `tokens` rows, for one mma.sync.
inline Layout getTokenWords(int64_t tokens) {
  return {{{Owner::Register, tokens / 8}, {Owner::Thread, 8, 4}},
          {{Owner::Register, 2}, {Owner::Thread, 4, 1}}};
}

} // namespace kiln

#endif // KILN_LAYOUT_FRAGMENTS_H
