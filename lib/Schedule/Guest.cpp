//===- Guest.cpp - A tiled fusion on the warps of a GEMM ------------------===//

#include "kiln/Schedule/Guest.h"

#include "kiln/Schedule/MainLoop.h"

using namespace kiln;

/// Of a row, in one thread.
static constexpr int64_t kMostElements = 64;

/// Any tiling has the same bits.
static Tiling spread(const Problem &problem, int64_t vector, int64_t warps) {
  int64_t length = problem.extents[1].size, width = vector * kWarpSize;
  int64_t along = problem.ranksAlong[1] ? 1 : warps;
  while (along > 1 && along / 2 * width >= length)
    along /= 2;
  return {.vector = {1, vector},
          .warps = {warps / along, along},
          .repeat = {1, ceilDiv(length, along * width)}};
}

std::optional<GuestTiling> GuestTiling::fit(const Problem &problem,
                                            const Tiling &own, int64_t warps,
                                            const Gpu &gpu) {
  GuestTiling guest = {{.vector = {1, own.vector[1]},
                        .lanes = own.lanes,
                        .warps = {1, warps},
                        .rowsFirst = own.rowsFirst}};
  Tiling &tiling = guest.tiling;
  int64_t pieces = 1;
  if (!problem.sumsAlong(1)) {
    tiling = spread(problem, own.vector[1], warps);
  } else if (loopsAlong(problem, own, 1)) {
    return std::nullopt;
  } else if (own.cluster[1] == 1 && warps % own.warps[1] == 0) {
    tiling.warps = {warps / own.warps[1], own.warps[1]};
    tiling.repeat[1] = own.repeat[1];
  } else {
    guest.mimicked = own;
    pieces = own.cluster[1] * own.repeat[1] * guest.countTurns();
    // The last turn of the last block must start within the row.
    int64_t lastWarp = (own.cluster[1] - 1) * own.repeat[1] * own.warps[1] +
                       (guest.countTurns() - 1) * warps;
    if (problem.getSegment(1) != kAll || problem.ranksAlong[1] ||
        own.cluster[1] * own.warps[1] > kMostPartials ||
        lastWarp * own.lanes[1] * own.vector[1] >= problem.extents[1].size)
      return std::nullopt;
  }
  if (pieces * tiling.vector[1] * tiling.repeat[1] > kMostElements ||
      check(problem, tiling, gpu))
    return std::nullopt;
  return guest;
}

int64_t GuestTiling::countSharedBytes(const Problem &problem) const {
  int64_t reductions = std::ssize(problem.reductions);
  int64_t piece = countReductionBytes(problem, tiling.getLayout());
  if (!mimicked)
    return piece;
  // Each reduction takes a pass over all pieces, and so do the results.
  int64_t pieces = mimicked->cluster[1] * mimicked->repeat[1] * countTurns();
  int64_t partials = tiling.getSide(0) * kMostPartials * 4;
  return (reductions + 1) * pieces * piece +
         reductions * (partials + kCopyAlignment);
}
