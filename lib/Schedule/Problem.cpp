//===- Problem.cpp - What the scheduler knows about a fusion --------------===//

#include "kiln/Schedule/Problem.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace kiln;

/// The most points that one thread block holds of a patch with two long sides.
static constexpr int64_t kMaxPatch = 128 * 128;
/// The largest block that any skeleton's layout has as its lowest digits.
static constexpr int64_t kMaxDigitBlock = 128;
/// The widest tile of a product.
static constexpr int64_t kMaxGroup = 256;

static bool needsSegment(int64_t side) {
  return side != kAll && (side > kMaxDigitBlock || !llvm::isPowerOf2_64(side));
}

Problem Problem::join(std::vector<Problem> sections) {
  auto getDemand = [](const Problem &one) {
    Pair granule = one.getGranule();
    return std::tuple(one.sumsAlong(0) || one.sumsAlong(1),
                      granule[1] == kAll ? one.extents[1].size : granule[1],
                      one.work * static_cast<double>(one.extents[1].size));
  };
  Problem all = *llvm::max_element(
      sections, [&](auto &a, auto &b) { return getDemand(a) < getDemand(b); });
  // Whole rows cannot be put side by side, so their cost is underrated.
  if (Extent rows = all.extents[0];
      all.getGranule()[1] != kAll && !all.extents[1].isDynamic()) {
    all.extents[1].size = 0;
    for (const Problem &section : sections)
      all.extents[1].size += section.extents[section.extents[0] == rows].size;
  }
  all.sections = std::move(sections);
  return all;
}

bool Problem::hasGroupsInEpilogue() const {
  return products && llvm::any_of(reductions, [](const Reduction &reduction) {
           return reduction.isGroup && reduction.block[0] == 1;
         });
}

Pair Problem::getGranule() const {
  Pair granule = {1, 1};
  for (const Reduction &reduction : reductions)
    for (int dim : {0, 1})
      granule[dim] = granule[dim] == kAll || reduction.block[dim] == kAll
                         ? kAll
                         : std::max(granule[dim], reduction.block[dim]);
  return granule;
}

int64_t Problem::getSegment(int dim) const {
  if (getGranule()[dim] == kAll)
    return kAll;
  if (dim == 1 && hasGroupsInEpilogue())
    return 0;
  int64_t segment = 0;
  for (Pair block : blocks)
    if (needsSegment(block[dim]))
      segment = std::max(segment, block[dim]);
  return segment;
}

bool Problem::sumsAlong(int dim) const {
  return llvm::any_of(reductions, [&](const Reduction &reduction) {
    return reduction.isSum && reduction.block[dim] != 1;
  });
}

double kiln::countOperandBytes(const Problem &problem, int64_t m) {
  if (!problem.products)
    return 0;
  const Products &products = *problem.products;
  double bits = 0;
  for (unsigned i = 0; i < products.getNumOperands(); ++i)
    bits += problem.extents[i > 0].at(m) * products.getOperand(i).format.bits;
  return bits / 8 * products.k.at(m);
}

double kiln::countFlops(const Problem &problem, int64_t m) {
  if (!problem.products)
    return 0;
  return 2.0 * problem.products->rhs.size() * problem.extents[0].at(m) *
         problem.extents[1].at(m) * problem.products->k.at(m);
}

std::string kiln::toString(Pair block) {
  auto side = [](int64_t n) { return n == kAll ? "all" : std::to_string(n); };
  return side(block[0]) + "×" + side(block[1]);
}

std::optional<std::string> kiln::findObstacle(const Problem &problem) {
  constexpr int64_t unbounded = int64_t{1} << 30;
  // Each section has been asked.
  if (!problem.sections.empty())
    return std::nullopt;
  Pair granule = problem.getGranule(), patch;
  for (int dim : {0, 1}) {
    int64_t segment = problem.getSegment(dim);
    for (Pair block : problem.blocks) {
      int64_t side = block[dim];
      if (segment == 0 || side == kAll || side == segment ||
          (!needsSegment(side) && (segment == kAll || segment % side == 0)))
        continue;
      return llvm::formatv("groups of {0} do not line up with blocks of {1}",
                           std::max(side, segment),
                           segment == kAll
                               ? "a whole row"
                               : std::to_string(std::min(side, segment)));
    }
    const Extent &extent = problem.extents[dim];
    // The blocks of an interleaved part are twice as wide, and may be ragged.
    if (segment > 0 && !extent.isDynamic() && extent.size % segment != 0)
      return llvm::formatv("groups of {0} do not divide {1}", segment,
                           extent.size);
    if (granule[dim] != kAll)
      patch[dim] = std::min(granule[dim], unbounded);
    else
      patch[dim] =
          extent.isDynamic() ? unbounded : std::min(extent.size, unbounded);
  }

  for (int dim : {0, 1})
    if (problem.ranksAlong[dim] &&
        (patch[1 - dim] > 1 || problem.ranksAlong[1 - dim] ||
         problem.getSegment(1 - dim) > 0 || problem.parts))
      return "a warp ranks one row at a time, and these ops need several";

  bool oneOpNeedsIt =
      llvm::any_of(problem.reductions, [&](const Reduction &reduction) {
        return reduction.block == granule;
      });

  if (problem.products) {
    // A sum would round differently in each of the product's variants. A
    // head's may: its terms do as well.
    if (problem.parts ||
        llvm::any_of(problem.reductions, [](const Reduction &reduction) {
          return reduction.isSum && reduction.block != Pair{1, 1} &&
                 !(reduction.isGroup && reduction.block[0] == 1);
        }))
      return "a product's tiles change with m, and this reduction's must not";
    int64_t widest = problem.hasGroupsInEpilogue() ? kMaxGroup : kMaxDigitBlock;
    if (patch[0] > kMaxDigitBlock || patch[1] > widest ||
        problem.getSegment(0) > 0 || problem.getSegment(1) > 0)
      return llvm::formatv("a granule of {0} does not fit a product's tile of "
                           "128×{1}",
                           toString(granule), widest);
    if (!oneOpNeedsIt && std::min(patch[0], patch[1]) > 1)
      return "beside a product's sums, registers hold blocks along rows or "
             "along columns, but not both";
    return std::nullopt;
  }

  if (llvm::PowerOf2Ceil(patch[0]) * llvm::PowerOf2Ceil(patch[1]) <= kMaxPatch)
    return std::nullopt;
  // A single row may be looped over or spread across a cluster. So may a band
  // that one op needs by itself, since it would be read twice in any case.
  if (!oneOpNeedsIt && std::min(patch[0], patch[1]) > 1)
    return llvm::formatv("together they need a granule of {0}, and a thread "
                         "block's registers hold {1} elements",
                         toString(granule), kMaxPatch);
  if (problem.parts)
    return llvm::formatv(
        "partial results are gathered by single thread blocks, "
        "and a granule of {0} needs more than one",
        toString(granule));
  return std::nullopt;
}
