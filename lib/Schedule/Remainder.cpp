//===- Remainder.cpp - The rows beyond the last whole row of tiles --------===//

#include "kiln/Schedule/Remainder.h"

#include "kiln/Schedule/Wgmma.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace kiln;

/// A tile's cycles for a block of K. These decide what a kernel does, so they
/// are not the fitted model's.
static double countCycles(const Products &products, const Pipeline &p) {
  constexpr double cyclesPerLine = 2.3, sumsPerCycle = 29;
  constexpr double swappedPromotionSlack = 1.25;
  double columns = p.tile[1] * products.rhs.size();
  return std::max((p.tile[0] + columns) * cyclesPerLine,
                  p.tile[0] * columns / sumsPerCycle *
                      (p.swapped && products.promotes ? swappedPromotionSlack
                                                      : 1));
}

Remainder::Remainder(const Problem &problem, const Pipeline &p) : bulk(p) {
  bulk.remainder = 0;
  // One launch has one size of blocks and clusters, and one order of sums.
  rest = {.tile = {p.remainder, std::max(64 * p.warpgroups,
                                         std::min(problem.getGranule()[1],
                                                  p.tile[1]))},
          .warpgroups = p.warpgroups,
          .swapped = true,
          .depth = p.depth,
          .multicast = {1, p.multicast[0] * p.multicast[1]},
          .split = p.split,
          .splitTail = p.splitTail,
          .staged = true,
          .eviction = p.eviction};
  restTime = std::lround(kBulkTime * countCycles(*problem.products, rest) /
                         countCycles(*problem.products, bulk));
}

std::optional<std::string>
Remainder::check(const Problem &problem, const Pipeline &p, const Gpu &gpu) {
  const Format &left = problem.products->lhs.format;
  if (p.swapped || p.warpgroups > 2 || p.remainder < 8 || p.remainder > 256)
    return "a remainder has 8 to 256 rows, and goes with a tile of 1 or 2 "
           "warpgroups that is not swapped";
  if (!problem.sections.empty() || problem.extents[0] != Extent{1, 1} ||
      (left.hasScalesAlongK() && left.scales->block[0] != 1))
    return "a remainder needs a launch of one section, whose rows are the entry's m "
           "and share no scales along K";
  if (auto why = wgmma::check(problem, Remainder(problem, p).rest, gpu))
    return llvm::formatv("the remainder takes swapped, staged tiles, and {0}",
                         *why);
  return std::nullopt;
}
