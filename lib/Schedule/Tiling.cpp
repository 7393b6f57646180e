//===- Tiling.cpp - Which tilings are legal, and which are worth trying ---===//

#include "kiln/Schedule/Tiling.h"

#include "kiln/Layout/Exchange.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace kiln;
using llvm::formatv;

/// More would not fit a thread's registers even as bf16.
static constexpr int64_t kMaxElementsPerThread = 256;

Layout Tiling::getLayout() const {
  auto getFactors = [&](int dim) -> Factors {
    auto below = [&](Pair counts) { return dim == 0 ? counts[1] : 1; };
    return {{Owner::Block, cluster[dim], below(cluster)},
            {Owner::Register, repeat[dim]},
            {Owner::Thread, warps[dim], kWarpSize * below(warps)},
            {Owner::Thread, lanes[dim], dim == rowsFirst ? lanes[1 - dim] : 1},
            {Owner::Register, vector[dim]}};
  };
  return {getFactors(0), getFactors(1)};
}

/// The length of a segment; absent if it depends on m.
static std::optional<int64_t> getSegmentLength(const Problem &problem,
                                               int dim) {
  int64_t segment = problem.getSegment(dim);
  if (segment != kAll)
    return segment;
  if (problem.extents[dim].isDynamic())
    return std::nullopt;
  return problem.extents[dim].size;
}

bool kiln::loopsAlong(const Problem &problem, const Tiling &tiling, int dim) {
  std::optional<int64_t> length = getSegmentLength(problem, dim);
  return !length || *length > tiling.getSide(dim);
}

Pair kiln::getBlockInTile(const Problem &problem, Pair shape, Pair block) {
  for (int dim : {0, 1})
    if (block[dim] == kAll || block[dim] > shape[dim] ||
        block[dim] == problem.getSegment(dim))
      block[dim] = shape[dim];
  return block;
}

int64_t kiln::countExchangeBytes(const Problem &problem, const Layout &layout,
                                 const Reduction &reduction) {
  Pair shape = layout.getShape();
  int64_t period =
      getBlockInTile(problem, shape, reduction.block)[reduction.dim];
  if (!reduction.distance ||
      Exchange::plan(layout, reduction.dim, period, reduction.distance).route !=
          Exchange::Route::SharedMemory)
    return 0;
  // Blocks of a cluster that split K each have a share of the tile.
  for (int dim : {0, 1})
    shape[dim] /= product(layout.getFactors(dim), Owner::Block);
  return shape[0] * shape[1] * reduction.elementBytes + kMaxAccessBytes;
}

std::optional<std::string> kiln::checkLayout(const Problem &problem,
                                             const Layout &layout) {
  Pair shape = layout.getShape();
  for (int dim : {0, 1}) {
    int64_t segment = problem.getSegment(dim);
    for (const Reduction &reduction : problem.reductions) {
      int64_t side = reduction.block[dim];
      if (side != segment && side > shape[dim])
        return formatv("a tile of {0} does not hold a block of {1}",
                       toString(shape), toString(reduction.block));
    }
    for (Pair block : problem.blocks) {
      int64_t side = block[dim];
      if (side != kAll && side != segment &&
          std::max(side, shape[dim]) % std::min(side, shape[dim]) != 0)
        return formatv("a tile of {0} does not line up with blocks of {1}",
                       toString(shape), toString(block));
    }
  }
  for (Pair block : problem.blocks)
    if (!layout.reduce(getBlockInTile(problem, shape, block)))
      return formatv("blocks of {0} cut the tile's warps or repeats unevenly; "
                     "make vector times lanes a multiple of the block",
                     toString(block));
  for (const Reduction &reduction : problem.reductions)
    if (reduction.picks &&
        !liesInWarp(layout, getBlockInTile(problem, shape, reduction.block)))
      return formatv("interleaved parts of {0} do not lie within one warp",
                     toString(reduction.block));
  return std::nullopt;
}

/// Warps and blocks that share a reduction each leave a partial result, and an
/// exchange within a cluster has a barrier.
static int64_t countSharedBytes(const Problem &problem, const Tiling &tiling) {
  Pair shape = {tiling.getSide(0), tiling.getSide(1)};
  auto countBytes = [&](Pair whole) -> int64_t {
    Pair block = getBlockInTile(problem, shape, whole);
    int64_t results = 1, partials = 1;
    for (int dim : {0, 1}) {
      results *= shape[dim] / block[dim];
      partials *=
          std::min(ceilDiv(block[dim], tiling.vector[dim] * tiling.lanes[dim]),
                   tiling.warps[dim]) *
          (block[dim] == shape[dim] ? tiling.cluster[dim] : 1);
    }
    return partials > 1 ? 4 * results * partials + kMaxAccessBytes : 0;
  };
  int64_t bytes = problem.parts ? countBytes(problem.partialBlock) : 0;
  for (const Reduction &reduction : problem.reductions)
    bytes += reduction.distance
                 ? countExchangeBytes(problem, tiling.getLayout(), reduction)
                 : countBytes(reduction.block);
  return bytes;
}

std::optional<std::string> kiln::check(const Problem &problem,
                                       const Tiling &tiling, const Gpu &gpu) {
  for (Pair digit : {tiling.vector, tiling.lanes, tiling.warps, tiling.repeat,
                     tiling.cluster})
    if (std::min(digit[0], digit[1]) < 1 ||
        std::max(digit[0], digit[1]) > kMaxElementsPerThread)
      return formatv("every count must be from 1 to {0}",
                     kMaxElementsPerThread);
  if (tiling.band < 1 || tiling.band > kMaxElementsPerThread)
    return formatv("the band must be from 1 to {0}", kMaxElementsPerThread);
  if (tiling.lanes[0] * tiling.lanes[1] != kWarpSize)
    return formatv("lanes of {0} are not a warp; their product must be 32",
                   toString(tiling.lanes));
  if (!llvm::isPowerOf2_64(tiling.vector[0] * tiling.vector[1]))
    return formatv("a vector of {0} is not a power of two along both sides",
                   toString(tiling.vector));
  if (tiling.getThreads() > kMaxThreadsPerBlock)
    return formatv("warps of {0} are {1} threads, and a block has at most {2}",
                   toString(tiling.warps), tiling.getThreads(),
                   kMaxThreadsPerBlock);
  int64_t mostResident =
      std::min(gpu.maxBlocksPerSm, gpu.maxThreadsPerSm / tiling.getThreads());
  if (tiling.resident < 0 || tiling.resident > mostResident)
    return formatv("{0} blocks of {1} threads cannot share an SM of {2}; at "
                   "most {3} can",
                   tiling.resident, tiling.getThreads(), gpu.name,
                   mostResident);
  int64_t elements =
      tiling.vector[0] * tiling.vector[1] * tiling.repeat[0] * tiling.repeat[1];
  if (elements > kMaxElementsPerThread)
    return formatv("each thread would hold {0} elements, and at most {1} fit",
                   elements, kMaxElementsPerThread);
  if (tiling.getClusterSize() > gpu.maxClusterSize)
    return formatv("a cluster of {0} is too large for {1}, which allows {2}",
                   tiling.getClusterSize(), gpu.name, gpu.maxClusterSize);

  for (const Access &access : problem.accesses)
    if (int dim = access.contiguous;
        access.isStore && access.elementBytes < 1 && access.block[dim] == 1 &&
        tiling.vector[dim] * tiling.lanes[dim] == 1)
      return "two warps would each have half of a byte to write";

  bool loops[2];
  for (int dim : {0, 1})
    loops[dim] = loopsAlong(problem, tiling, dim);
  if (problem.ranksAlong[1] &&
      (loops[1] || tiling.lanes[1] != kWarpSize || tiling.warps[1] > 1 ||
       tiling.getClusterSize() > 1))
    return formatv("one warp must hold all {0} points that a row ranks, across "
                   "its 32 lanes",
                   problem.extents[1].size);
  if (loops[0] && loops[1])
    return formatv("a tile of {0} holds the granule of {1} along neither side",
                   toString({tiling.getSide(0), tiling.getSide(1)}),
                   toString(problem.getGranule()));
  for (int dim : {0, 1}) {
    if (tiling.cluster[dim] > 1 &&
        (problem.getSegment(dim) == 0 || problem.parts || loops[1 - dim] ||
         tiling.cluster[1 - dim] > 1))
      return "a cluster can only share out one long row or column";
    if (loops[dim] && problem.parts && problem.getGranule()[dim] != 1)
      return formatv("with partial results, the tile must hold a whole granule "
                     "of {0}",
                     toString(problem.getGranule()));
  }
  for (const Reduction &reduction : problem.reductions)
    if (int dim = reduction.dim;
        reduction.distance && reduction.block[dim] == problem.getSegment(dim) &&
        (loops[dim] || tiling.cluster[dim] > 1))
      return formatv("one thread block must hold a whole head of {0}",
                     toString(reduction.block));
  if (tiling.getClusterSize() > 1) {
    int dim = tiling.cluster[0] > 1 ? 0 : 1;
    int64_t own = tiling.getSide(dim) / tiling.cluster[dim];
    for (Pair block : problem.blocks)
      if (block[dim] != problem.getSegment(dim) && block[dim] > own)
        return formatv("blocks of {0} would straddle the cluster's members",
                       toString(block));
  }
  if (int64_t bytes = countSharedBytes(problem, tiling);
      bytes > gpu.maxSharedBytesPerBlock)
    return formatv("the reductions need {0} bytes of shared memory, and {1} "
                   "allows {2}",
                   bytes, gpu.name, gpu.maxSharedBytesPerBlock);
  return checkLayout(problem, tiling.getLayout());
}

namespace {
/// A tiling's digits along one dimension.
struct Side {
  int64_t vector, lanes, warps, repeat, cluster;

  int64_t getElements() const { return vector * repeat; }
};

/// Each of these is tried if the one before has no tiling.
enum class Choice : uint8_t { Sensible, WideVectors, Any };
} // namespace

/// The vectors along `dim`. A wide one fills an access of some tensor, or half
/// of one.
static llvm::SmallVector<int64_t> listVectors(const Problem &problem, int dim,
                                              bool aligned, Choice choice) {
  int64_t narrowest = choice == Choice::Any ? 1 : kMaxAccessBytes, widest = 1;
  for (const Access &access : problem.accesses) {
    if (access.contiguous != dim || access.block[dim] != 1 ||
        (access.block[1 - dim] != 1 && problem.extents[1 - dim] != Extent()))
      continue;
    int64_t width = aligned ? access.widths.aligned : access.widths.always;
    narrowest = std::min(narrowest, width);
    widest = std::max(widest, width);
  }
  llvm::SmallVector<int64_t> vectors;
  for (int64_t v = widest;
       v >= std::max(std::min(narrowest, widest) / 2, int64_t{1}); v /= 2)
    vectors.push_back(v);
  return vectors;
}

static llvm::SmallVector<Side> listSides(const Problem &problem, int dim,
                                         const Gpu &gpu, bool aligned,
                                         int64_t lanes, Choice choice) {
  constexpr int64_t mostWarps = 16, mostElements = 64, mostInLoop = 32;
  const Extent &extent = problem.extents[dim];
  std::optional<int64_t> segment = getSegmentLength(problem, dim);
  llvm::SmallVector<Side> sides;
  for (int64_t vector : listVectors(problem, dim, aligned, choice)) {
    for (int64_t warps = 1; warps <= mostWarps; ++warps) {
      int64_t width = vector * lanes * warps;
      // Either the tile is cut to the length of a row, or a power of two.
      int64_t length = segment == 0 && !extent.isDynamic()
                           ? extent.size
                           : segment.value_or(0);
      int64_t mostBlocks = segment == 0 ? 1 : gpu.maxClusterSize;
      for (int64_t blocks = 1; blocks <= mostBlocks; blocks *= 2) {
        int64_t fit = ceilDiv(length, width * blocks);
        bool fits = length > 0 && fit * vector <= mostElements;
        // Some warp or block would have nothing to do.
        bool idles = (warps > 1 || blocks > 1) && fit == 1 &&
                     length <= (blocks > 1 ? width * blocks / 2
                                           : width - vector * lanes);
        if (fits && !idles)
          sides.push_back({vector, lanes, warps, fit, blocks});
        if (!llvm::isPowerOf2_64(warps) || (fits && segment != 0))
          continue;
        for (int64_t repeat = 1; repeat * vector <= mostInLoop; repeat *= 2)
          if (length == 0 || repeat < fit)
            sides.push_back({vector, lanes, warps, repeat, blocks});
      }
    }
  }
  return sides;
}

/// Rules of thumb that spare the cost model its blind spots. Whole rows are
/// best kept simple: a long one has a block to itself, and a very long one a
/// cluster.
static bool isSensible(const Problem &problem, const Tiling &tiling) {
  int64_t along = tiling.vector[1] * tiling.repeat[1];
  int64_t elements = along * tiling.vector[0] * tiling.repeat[0];
  int64_t length = getSegmentLength(problem, 1).value_or(0);
  constexpr int64_t shortRow = 1024, longRow = 4096, mostLoadedBytes = 128;
  if (tiling.cluster[0] > 1 &&
      getSegmentLength(problem, 0).value_or(longRow) < longRow)
    return false;
  // A sum and another reduction keep every element in f32.
  if (problem.getGranule()[0] != 1 || length == 0 || tiling.vector[0] > 1)
    return problem.reductions.size() < 2 || elements <= 64 ||
           !(problem.sumsAlong(0) || problem.sumsAlong(1));

  double loadedBytes = 0;
  for (const Access &access : problem.accesses) {
    if (access.isStore || access.block[1] != 1)
      continue;
    loadedBytes += along * access.elementBytes;
    // Resident blocks are few, so each load must count.
    if (problem.parts && access.block[0] == 1 &&
        tiling.vector[1] < access.widths.aligned)
      return false;
  }
  int64_t mostElements = tiling.vector[1] <= 2 ? 64 : 48;
  if (length <= shortRow)
    return tiling.cluster[1] == 1 && elements <= mostElements;
  return tiling.getSide(0) == 1 &&
         (tiling.cluster[1] == 1 || length > longRow) &&
         (loadedBytes <= mostLoadedBytes || length > 16 * longRow);
}

std::vector<Tiling> kiln::listTilings(const Problem &problem, const Gpu &gpu,
                                      bool aligned) {
  constexpr int64_t mostWarps = 16, mostElements = 128;
  bool hasWeights = !problem.reductions.empty() &&
                    llvm::any_of(problem.accesses, [](const Access &access) {
                      return !access.isStore && access.block != Pair{1, 1} &&
                             (access.block[0] == 1 || access.block[1] == 1);
                    });
  Pair granule = problem.getGranule();

  std::vector<Tiling> tilings;
  auto addLegal = [&](Side row, Side column, Choice choice) {
    Tiling tiling = {{row.vector, column.vector},
                     {row.lanes, column.lanes},
                     {row.warps, column.warps},
                     {row.repeat, column.repeat},
                     {row.cluster, column.cluster}};
    if (row.warps * column.warps > mostWarps ||
        row.getElements() * column.getElements() > mostElements ||
        (granule[0] <= 128 && granule[0] > tiling.getSide(0)) ||
        (granule[1] <= 128 && granule[1] > tiling.getSide(1)) ||
        (choice == Choice::Sensible && !isSensible(problem, tiling)) ||
        check(problem, tiling, gpu))
      return;
    bool transposes = row.vector > 1 && row.lanes > 1 && column.lanes > 1;
    for (int rowsFirst = 0; rowsFirst <= transposes; ++rowsFirst) {
      for (int late = 0; late <= hasWeights; ++late) {
        tiling.rowsFirst = rowsFirst;
        tiling.lateWeights = late;
        tilings.push_back(tiling);
      }
    }
  };
  for (Choice choice : {Choice::Sensible, Choice::WideVectors, Choice::Any}) {
    for (int64_t lanes = 1; lanes <= kWarpSize; lanes *= 2) {
      auto rows =
          listSides(problem, 0, gpu, aligned, kWarpSize / lanes, choice);
      for (Side column : listSides(problem, 1, gpu, aligned, lanes, choice))
        for (Side row : rows)
          addLegal(row, column, choice);
    }
    if (!tilings.empty())
      break;
  }
  return tilings;
}
