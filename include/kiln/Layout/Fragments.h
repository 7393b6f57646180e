//===- Fragments.h - Weights that the tensor cores take from registers ----===//
//
// The operands are swapped: weights are the 16 rows that a warp gives to wgmma
// or mma.sync, and tokens are the instruction's columns. A thread's two rows,
// which the instruction numbers g and g + 8, are given neighbouring columns of
// the weight. So lane 5 of warp 1 holds columns 18 and 19. Of each it decodes
// k = 2, 3, 10 and 11, and has the sums of tokens 2 and 3, 10 and 11, and so
// on.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LAYOUT_FRAGMENTS_H
#define KILN_LAYOUT_FRAGMENTS_H

#include "kiln/Layout/Layout.h"
#include "kiln/Support/Arranged.h"

namespace kiln {

/// The elements of K in one instruction: a step.
constexpr int64_t kStepElements = 16;
/// The 16 bytes that each thread of a warpgroup reads of arranged codes.
constexpr int64_t kArrangedChunkBytes = 2048;

/// `count` columns, whose slabs are dealt out to `warpgroups` in turn.
inline Factors getSlabColumns(int64_t count, int64_t warpgroups) {
  return {{Owner::Register, count / (kSlabLines * warpgroups)},
          {Owner::Thread, 32 * warpgroups, 4},
          {Owner::Register, 2}};
}

/// One step of `columns`, with a word for each two elements of K.
inline Layout getFragment(const Factors &columns) {
  return {{{Owner::Register, 2}, {Owner::Thread, 4, 1}}, columns};
}

/// The words that a thread gets from one read of codes: 16 bytes of each of its
/// columns, or if they are arranged, 16 bytes of its own for each two.
inline Layout getCodeWords(const Factors &columns, bool isArranged) {
  if (!isArranged)
    return {{{Owner::Register, 4}}, columns};
  return *Layout({{Owner::Thread, 4, 1}, {Owner::Register, 4}}, columns)
              .reduce({1, 2});
}
/// The steps that those words hold.
constexpr int64_t countStepsInRead(int64_t bits, bool isArranged) {
  return (isArranged ? 16 : 8) / bits;
}

/// The sums of `tokens` rows. If `teams` of warpgroups each take a part of K,
/// a token has a row for each team.
inline Layout getFragmentSums(int64_t tokens, const Factors &columns,
                              int64_t teams = 1) {
  return {{{Owner::Register, tokens / 8},
           {Owner::Thread, 4, 1},
           {Owner::Register, 2},
           {Owner::Thread, teams, 4 * product(columns, Owner::Thread)}},
          columns};
}

/// The words of one step that each warp needs of `tokens` rows, for mma.sync.
inline Layout getTokenWords(int64_t tokens) {
  return {{{Owner::Register, tokens / 8}, {Owner::Thread, 8, 4}},
          {{Owner::Register, 2}, {Owner::Thread, 4, 1}}};
}

} // namespace kiln

#endif // KILN_LAYOUT_FRAGMENTS_H
