//===- Guest.h - A tiled fusion on the warps of a GEMM --------------------===//

#ifndef KILN_SCHEDULE_GUEST_H
#define KILN_SCHEDULE_GUEST_H

#include "kiln/Schedule/Tiling.h"

namespace kiln {

/// How a given number of warps take whole rows of a fusion, and give each the
/// bits that the fusion's own kernel gives it.
struct GuestTiling {
  /// Null if they cannot. `own` is a tiling of that kernel.
  static std::optional<GuestTiling>
  fit(const Problem &problem, const Tiling &own, int64_t warps, const Gpu &gpu);

  /// The most warps, of all blocks, whose sums over a row can be mimicked.
  static constexpr int64_t kMostPartials = 16;

  /// Of one piece of the rows.
  Tiling tiling;
  /// If the kernel's warps cannot be these, they are mimicked: these take the
  /// part of a few of them at a time, one piece for each of their repeats.
  /// Otherwise one piece is all of the rows.
  std::optional<Tiling> mimicked = {};

  /// The groups of mimicked warps in one of the kernel's blocks.
  int64_t countTurns() const {
    return ceilDiv(mimicked->warps[1], tiling.warps[1]);
  }
  /// At most, for the reductions.
  int64_t countSharedBytes(const Problem &problem) const;
};

} // namespace kiln

#endif // KILN_SCHEDULE_GUEST_H
