//===- Wgmma.cpp - What a pipeline takes on wgmma, and whether it fits ----===//

#include "kiln/Schedule/Wgmma.h"

#include "kiln/Schedule/Remainder.h"
#include "kiln/Schedule/Tiling.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace kiln;
using namespace kiln::wgmma;
using llvm::formatv;

static constexpr int64_t kMostUsefulStages = 16;

Layout wgmma::getLayout(const Pipeline &p, int64_t columns, int64_t layers) {
  if (p.swapped)
    return Layout::accumulator({columns, p.tile[0]}, p.warpgroups).transpose();
  return Layout::accumulator({p.tile[0] / layers, columns}, p.warpgroups);
}

/// Any multiple of 8 swapped rows can be halved by keeping every other one.
static bool keepsEveryOtherRow(const Pipeline &p, int64_t parts) {
  return p.swapped && parts == 2 && (p.staged || p.tile[0] % 16 != 0);
}

std::optional<Layout> wgmma::getShare(const Pipeline &p, int64_t parts) {
  Layout all = getLayout(p, p.tile[1]);
  if (!keepsEveryOtherRow(p, parts))
    return all.scatter(parts);
  Factors rows = all.getFactors(0);
  rows.back().owner = Owner::Block;
  return Layout(rows, all.getFactors(1));
}

Layout wgmma::getTransposedLayout(const Pipeline &p, int64_t parts) {
  constexpr int64_t run = 8, rows = 16;
  int64_t lanes = 64 * p.warpgroups / run;
  return {{{Owner::Register, ceilDiv(p.tile[0], rows * parts)},
           {Owner::Thread, rows, lanes},
           {Owner::Block, parts}},
          {{Owner::Register, p.tile[1] / (lanes * run)},
           {Owner::Thread, lanes},
           {Owner::Register, run}}};
}

/// With 16 bytes between its rows, a warp's stores fall into all banks.
SharedBuffer wgmma::getTransposeBuffer(const Pipeline &p) {
  return {getTransposedLayout(p, p.getParts()).getShape()[0],
          64 * p.warpgroups + 8, 16, /*isSwizzled=*/false};
}

bool wgmma::rotates(const Problem &problem) {
  return llvm::any_of(problem.sections, rotates) ||
         llvm::any_of(problem.reductions, std::mem_fn(&Reduction::distance));
}

static int64_t countSpareRegisters(const Products &products,
                                   const Pipeline &p) {
  int64_t used =
      getLayout(p, p.tile[1]).getNumRegisters() * products.rhs.size();
  if (products.promotes) {
    Layout panel = getLayout(p, getPanel(p), getLayers(p));
    used += panel.getNumRegisters() + panel.getNumRegisters(0);
    // Most of a wide tile's are read only as they are needed.
    if (products.hasColumnFactors())
      used += std::min(panel.getNumRegisters(1),
                       std::max<int64_t>(getFreeRegisters(p) - used, 4));
  }
  return getFreeRegisters(p) - used;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

SharedLines wgmma::countSharedLines(const Products &products,
                                    const Pipeline &p) {
  double rows = p.tile[0], columns = p.tile[1] * products.rhs.size();
  // Each instruction reads both of its operands.
  double width = p.swapped ? rows : products.promotes ? getPanel(p) : columns;
  bool readsAllScales = p.swapped && products.lhs.format.hasScalesAlongK();
  return {.reads = rows * columns / (64 * width) * (64 + width),
          .writes = rows + columns,
          .scales = readsAllScales ? rows * p.warpgroups : 0};
}

/// TMA can bring lines of f32. The scales of the weights' square blocks are
/// neighbours, which the thread that drives it finds in L1.
static bool canCopyScales(const Format &format, int side, bool aligned) {
  if (!format.hasScalesAlongK() ||
      format.scales->isKMajor != format.wantsKMajorScales(side))
    return false;
  if (format.getScaling() == Scaling::ByBlock)
    return side == 1 && format.scales->block[0] != kAll;
  return format.scales->bits == 32 && format.scales->block[0] == 1 &&
         format.scales->alignment >=
             (aligned ? LineAlignment::InAlignedCalls : LineAlignment::Always);
}

/// Threads that gather rows also copy single f32, however those lie.
static bool canGatherScales(const Format &format, int side, bool aligned) {
  if (side == 1 && format.getScaling() == Scaling::ByLine)
    return canCopyScales(format, side, aligned);
  return format.getScaling() == (side ? Scaling::ByBlock : Scaling::ByLine) &&
         format.scales->bits == 32 && format.scales->block[0] != kAll;
}

/// Every instruction of a feeding warp takes an issue slot from a warp that is
/// adding, which costs a large tile 8% of its cycles. So scales are copied
/// where they can be.
static ScaleRoute chooseRoute(const Products &products, const Pipeline &p,
                              bool aligned) {
  bool any = false, allCanBeCopied = countSpans(products) == 1;
  for (unsigned i = 0; i < products.getNumOperands(); ++i) {
    const Format &format = products.getOperand(i).format;
    any |= format.hasScalesAlongK();
    allCanBeCopied &= products.gathersRows
                          ? canGatherScales(format, /*side=*/i > 0, aligned)
                          : canCopyScales(format, /*side=*/i > 0, aligned);
  }
  if (!any)
    return ScaleRoute::Direct;
  bool boxesAreAligned = !products.hasColumnFactors() ||
                         getStrip(p) * sizeof(float) >= kCopyAlignment;
  return allCanBeCopied && boxesAreAligned &&
                 (!p.swapped || products.gathersRows || p.staged)
             ? ScaleRoute::Copied
             : ScaleRoute::Fed;
}

/// Beside warps that promote sums, a thread issues an instruction only every
/// ten cycles or so. Over a short stage with many scales, it then takes longer
/// than the tensor cores. A second thread costs a large tile 2 to 4%.
int64_t wgmma::countCopiers(const Problem &problem, const Pipeline &p) {
  const Products &products = *problem.products;
  if (problem.mapping || products.gathersRows || products.decodes() ||
      !products.lhs.format.hasScalesAlongK() || p.swapped)
    return 1;
  bool isShort = p.depth == 1 && p.getClusterSize() == 1 &&
                 products.rhs.size() == 1 && p.tile[0] * p.tile[1] <= 128 * 96;
  return p.warpgroups == 3 || (isShort && p.tile[1] >= 3 * getStrip(p)) ? 2 : 1;
}

/// Left to themselves, warpgroups with one short product for each block of K
/// may fall into step. Both then add while the tensor cores stand still, which
/// takes up to a fifth longer. Wider tiles keep apart, and lose 3% to the
/// barriers.
bool wgmma::takesTurns(const Problem &problem, const Pipeline &p) {
  const Products &products = *problem.products;
  return products.promotes && !products.decodes() && !problem.mapping &&
         !products.gathersRows && !products.hasColumnFactors() &&
         products.rhs.size() == 1 && countSpans(products) == 1 &&
         p.warpgroups == 2 && p.tile[1] <= 128 &&
         (p.swapped ? p.staged : p.tile[0] == 128);
}

static Stage getStage(const Products &products, const Pipeline &p,
                      ScaleRoute route) {
  return {products,
          {.tile = p.tile,
           .depth = p.depth,
           .joinsWeights = true,
           .strip = products.promotes ? getStrip(p) : 0,
           .route = route}};
}

namespace {

/// Scales that are copied in one call may have to be fed in another, and take
/// more room then. A pipeline has one number of stages, which suits both.
class SharedMemory {
public:
  SharedMemory(const Problem &problem, const Pipeline &p)
      : stagedSlices(p.staged && !p.swapped
                         ? p.slices * llvm::count_if(problem.accesses, canStage)
                         : 0),
        // One buffer drains while the next one fills.
        leastStagingBuffers(p.slices == 1 ? stagedSlices
                                          : std::min<int64_t>(stagedSlices, 2)),
        stagingBufferBytes(2 * p.tile[0] * p.tile[1] / p.slices),
        otherBytes(countEpilogueBytes(problem, p)),
        best(getStage(*problem.products, p,
                      chooseRoute(*problem.products, p, /*aligned=*/true))),
        fed(getStage(*problem.products, p, ScaleRoute::Fed)) {}

  /// With the fewest staging buffers.
  int64_t operator()(int64_t stages) const {
    return std::max(best.getBytes(stages, /*hasBarriers=*/true),
                    fed.getBytes(stages, /*hasBarriers=*/true)) +
           otherBytes + leastStagingBuffers * stagingBufferBytes;
  }

  int64_t getStages(const Pipeline &p, const Gpu &gpu) const {
    if (p.stages)
      return p.stages;
    return std::max(countFittingStages(gpu, kMostUsefulStages, *this),
                    kMinStages);
  }

  int64_t stagedSlices, leastStagingBuffers, stagingBufferBytes;

private:
  /// The sums that other blocks send, the partial results of reductions, and
  /// what aligns the staging buffers. The sums of a split tail go to the ring,
  /// which is drained by then.
  static int64_t countEpilogueBytes(const Problem &problem, const Pipeline &p) {
    auto countForReductions = [&](int64_t slices, int64_t parts) {
      return slices * countReductionBytes(
                          problem, transposes(p)
                                       ? getTransposedLayout(p, parts)
                                       : getLayout(p, p.tile[1] / slices));
    };
    int64_t bytes = countForReductions(p.slices, p.split);
    if (p.splitTail)
      bytes += countForReductions(/*slices=*/1, p.getParts());
    if (transposes(p))
      bytes += getTransposeBuffer(p).getBytes();
    // Each product's sums arrive on a barrier of their own, which is padded.
    int64_t sums = sizeof(float) * p.tile[0] * p.tile[1];
    if (p.getParts() > 1)
      bytes += std::ssize(problem.products->rhs) *
               (sums / p.split * (p.split - 1) + kMaxAccessBytes);
    return bytes + (p.staged ? kSwizzleAlignment : kMaxAccessBytes);
  }

  int64_t otherBytes;
  Stage best, fed;
};

} // namespace

GemmPlan wgmma::plan(const Problem &problem, const Pipeline &p, const Gpu &gpu,
                     bool aligned) {
  const Products &products = *problem.products;
  SharedMemory memory(problem, p);
  int64_t stages = memory.getStages(p, gpu), bytes = memory(stages);
  int64_t moreBuffers = std::min(
      memory.stagedSlices - memory.leastStagingBuffers,
      (gpu.maxSharedBytesPerBlock - bytes) / memory.stagingBufferBytes);
  return {.stage = getStage(products, p, chooseRoute(products, p, aligned)),
          .stages = stages,
          // One more warpgroup fills the ring.
          .threads = 4 * kWarpSize * (p.warpgroups + 1),
          .sharedBytes = bytes + moreBuffers * memory.stagingBufferBytes,
          .stagingBuffers = memory.leastStagingBuffers + moreBuffers,
          .spareRegisters = countSpareRegisters(products, p)};
}

//===----------------------------------------------------------------------===//
// Legality
//===----------------------------------------------------------------------===//

static std::optional<std::string> checkTile(const Problem &problem,
                                            const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t count = products.rhs.size();
  if (p.warpgroups < 1 || p.warpgroups > 3)
    return "there must be 1, 2 or 3 warpgroups";
  if (p.warpgroups == 3 && (p.swapped || problem.mapping))
    return "3 warpgroups take neither swapped tiles nor those of experts";
  int64_t tall =
      p.swapped && products.promotes ? getPanel(p) : p.tile[p.swapped];
  int64_t wide = p.swapped ? p.tile[0] : p.tile[1] * count;
  if (std::min(p.tile[0], p.tile[1]) < 8 ||
      std::max(p.tile[0], p.tile[1]) > 256 || tall % (64 * p.warpgroups) != 0 ||
      p.tile[!p.swapped] % 8 != 0 || wide > 256)
    return formatv("a tile of {0} does not suit the tensor cores: its {1} must "
                   "be a multiple of {2}, and the other side a multiple of 8 "
                   "that is at most 256 over all products",
                   toString(p.tile), p.swapped ? "columns" : "rows",
                   64 * p.warpgroups);
  if (products.promotes && p.tile[1] % getPanel(p) != 0)
    return "at most 192 columns of sums are promoted at a time, so a wider "
           "tile must have 256";
  if (products.promotes && p.swapped && getStrip(p) != getPanel(p))
    return "swapped, promoted sums have 64, 128 or 256 columns";

  auto checkSide = [&](const Multiplicand &side,
                       int dim) -> std::optional<std::string> {
    int64_t unit = side.isKMajor ? 8 : 64, sharers = countShares(p, dim, unit);
    int64_t share = p.tile[dim] / sharers;
    if (share % unit != 0 || p.tile[dim] % sharers != 0)
      return formatv("each block would load {0} {1} of an operand that comes "
                     "in boxes of {2}",
                     share, dim ? "columns" : "rows", unit);
    int64_t span = dim ? getStrip(p) : p.tile[0];
    int64_t lines =
        side.format.hasScalesAlongK() ? side.format.scales->block[0] : kAll;
    bool holdsWholeBlocks =
        side.format.getScaling() == Scaling::ByLine && span % lines == 0;
    if (lines != kAll && lines % span != 0 && !holdsWholeBlocks)
      return formatv(
          "a tile of {0} straddles the blocks of an operand's scales",
          toString(p.tile));
    return std::nullopt;
  };
  if (auto why = checkSide(products.lhs, 0))
    return why;
  for (const Multiplicand &rhs : products.rhs)
    if (auto why = checkSide(rhs, 1))
      return why;

  Layout layout = getLayout(p, p.tile[1]);
  // The epilogue needs room of its own, which promotion's registers give it.
  int64_t spare =
      countSpareRegisters(products, p) -
      (products.promotes ? 0 : layout.getNumRegisters() * count / 2);
  if (spare < 0)
    return formatv("a tile of {0} needs {1} registers in each thread of {2} "
                   "warpgroups, and {3} are free",
                   toString(p.tile), getFreeRegisters(p) - spare, p.warpgroups,
                   getFreeRegisters(p));
  return checkEpilogue(problem, layout);
}

static std::optional<std::string> checkSlices(const Problem &problem,
                                              const Pipeline &p) {
  if (p.slices == 1)
    return std::nullopt;
  if (p.swapped || p.split > 1)
    return "slices go with neither swapped nor split";
  int64_t unit = p.staged ? 64 : 8, granule = problem.getGranule()[1];
  unit = granule == kAll ? p.tile[1] : std::max(unit, granule);
  if (p.tile[1] % (p.slices * unit) != 0)
    return formatv("{0} columns do not make {1} slices of a multiple of {2}",
                   p.tile[1], p.slices, unit);
  return checkLayout(problem, getLayout(p, p.tile[1] / p.slices));
}

static std::optional<std::string> checkTransposing(const Problem &problem,
                                                   const Pipeline &p) {
  if (p.getParts() > 2)
    return "a swapped tile that is staged splits K at most two ways";
  auto joinsRows = [](Pair block) { return block[0] != 1 && block[0] != kAll; };
  auto runsDown = [](const Access &access) {
    return access.block == Pair{1, 1} && access.contiguous == 0;
  };
  if (problem.mapping || problem.parts || problem.getGranule()[0] != 1 ||
      llvm::any_of(problem.blocks, joinsRows) ||
      llvm::any_of(problem.accesses, runsDown))
    return "a swapped tile is staged only outside experts, and for an epilogue "
           "that takes each row by itself, in row-major tensors";
  return checkEpilogue(problem, getTransposedLayout(p, p.getParts()));
}

static std::optional<std::string> checkSplit(const Problem &problem,
                                             const Pipeline &p) {
  const Products &products = *problem.products;
  int64_t blocks = ceilDiv(products.k.size, products.getBlockElements());
  if (p.depth > 1 && (products.k.isDynamic() || blocks % p.depth != 0))
    return formatv("a depth of {0} does not divide the blocks of K", p.depth);
  if (p.splitTail && (p.split > 1 || p.getClusterSize() != 2))
    return "split_tail needs a multicast over two blocks";
  int64_t ranks = p.getParts(), steps = blocks / p.depth;
  if (p.splitTail && (products.k.isDynamic() || steps % 2 != 0))
    return "split_tail needs a fixed, even number of steps along K";
  if (ranks == 1)
    return std::nullopt;
  if (!products.k.isDynamic() && ceilDiv(steps, ranks) * (ranks - 1) >= steps)
    return formatv("K has {0} steps, too few for {1} blocks", steps, ranks);

  if (keepsEveryOtherRow(p, ranks) && problem.getGranule()[0] == 1)
    return checkLayout(problem, *getShare(p, ranks));
  return checkShares(problem, getLayout(p, p.tile[1]), ranks);
}

std::optional<std::string> wgmma::check(const Problem &problem,
                                        const Pipeline &p, const Gpu &gpu) {
  for (int64_t count :
       {p.depth, p.multicast[0], p.multicast[1], p.split, p.slices})
    if (count < 1 || count > 8)
      return "depth, multicast, split and slices must be from 1 to 8";
  for (int64_t count : {p.stages, p.band, p.prefetch})
    if (count < 0 || count > 1024)
      return "stages, band and prefetch must be from 0 to 1024";
  if (p.getClusterSize() != std::max({p.multicast[0], p.multicast[1], p.split}))
    return "a cluster can share rows, share columns or split K, but only one";
  if (p.staged && !p.swapped &&
      (p.split > 1 || p.tile[1] % 64 != 0 ||
       llvm::none_of(problem.accesses, canStage)))
    return "staged needs a 16-bit result with aligned rows, and whole tiles "
           "of a multiple of 64 columns";
  if (auto why = checkTile(problem, p))
    return why;
  if (auto why = checkSplit(problem, p))
    return why;
  if (auto why = checkSlices(problem, p))
    return why;
  if (auto why = transposes(p) ? checkTransposing(problem, p) : std::nullopt)
    return why;
  if (auto why = p.remainder ? Remainder::check(problem, p, gpu) : std::nullopt)
    return why;

  SharedMemory memory(problem, p);
  return checkStages(gpu, memory.getStages(p, gpu), kMinStages, memory);
}
