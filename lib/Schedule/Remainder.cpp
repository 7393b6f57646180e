//===- Remainder.cpp - The rows beyond the last whole row of tiles --------===//

#include "kiln/Schedule/Remainder.h"

#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace kiln;

/// A tile's cycles for a block of K, in which shared memory moves a line each.
/// These decide what a kernel does, so they are not the fitted model's.
static double countCycles(const Products &products, const Pipeline &p) {
  // The rest had better be early than late.
  constexpr double restSlack = 1.1;
  wgmma::SharedLines lines = wgmma::countSharedLines(products, p);
  return (lines.reads + lines.writes + lines.scales) *
         (p.swapped ? restSlack : 1);
}

Remainder::Remainder(const Problem &problem, const Pipeline &p, const Gpu &gpu)
    : bulk(p) {
  bulk.remainder = 0;
  // One launch has one size of blocks and of clusters, and one order of sums.
  auto columns =
      llvm::bit_floor<uint64_t>(std::max(p.tile[1], 64 * p.warpgroups));
  rest = {.tile = {p.remainder, static_cast<int64_t>(columns)},
          .warpgroups = p.warpgroups,
          .swapped = true,
          .depth = p.depth,
          .multicast = {1, p.multicast[0] * p.multicast[1]},
          .split = p.split,
          .splitTail = p.splitTail,
          .staged = true,
          .eviction = p.eviction};
  // So few rows take a tenth less time with half the barriers.
  constexpr int64_t fewRows = 16;
  Pipeline deeper = rest;
  deeper.depth = 2;
  if (p.remainder <= fewRows && p.depth == 1 && p.split == 1 &&
      !wgmma::check(problem, deeper, gpu))
    rest = deeper;
  restTime = std::lround(kBulkTime * countCycles(*problem.products, rest) /
                         countCycles(*problem.products, bulk));
}

std::optional<std::string> Remainder::check(const Problem &problem,
                                            const Pipeline &p, const Gpu &gpu) {
  const Format &left = problem.products->lhs.format;
  if (p.swapped || p.warpgroups > 2 || p.remainder < 8 || p.remainder > 256)
    return "a remainder has 8 to 256 rows, and goes with a tile of 1 or 2 "
           "warpgroups that is not swapped";
  if (problem.extents[0] != Extent{1, 1})
    return "a remainder needs rows that are the entry's m";
  if (!problem.sections.empty() ||
      (left.hasScalesAlongK() && left.scales->block[0] != 1))
    return "a remainder needs a launch of one section, whose rows share no "
           "scales along K";
  if (auto why = wgmma::check(problem, Remainder(problem, p, gpu).rest, gpu))
    return llvm::formatv("the remainder takes swapped, staged tiles, and {0}",
                         *why);
  return std::nullopt;
}
