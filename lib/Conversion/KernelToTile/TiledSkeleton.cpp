//===- TiledSkeleton.cpp - Kernels without products -----------------------===//
//
// Rows and tiles differ only in their layouts, so one skeleton serves both. A
// thread block usually takes one tile and holds it in registers. There are two
// exceptions: a segment longer than the tile is walked once for each of its
// reductions, and partial results are gathered by blocks that take many tiles.
//
//===----------------------------------------------------------------------===//

#include "Body.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using tile::Combiner;

namespace {

class TiledSkeleton {
public:
  TiledSkeleton(KernelBuilder &kernel, const Tiling &tiling)
      : kernel(kernel), b(kernel.b), problem(kernel.plan.getProblem()),
        tiling(tiling), layout(tiling.getLayout()) {}

  void build() {
    kernel.kernel.setThreads(tiling.getThreads());
    kernel.kernel.setCluster(tiling.getClusterSize());
    if (tiling.resident && !isShifted())
      kernel.kernel.setResident(tiling.resident);
    // In this order, so that by the time the next kernel starts, all before
    // this one have ended.
    kernel.awaitPredecessor();
    kernel.admitSuccessor();

    Index block = kernel.getId(tile::Id::Block) / tiling.getClusterSize();
    if (problem.parts)
      return gatherParts(block);

    std::optional<int> dynamic = getDynamicDimWithFixedResults();
    kernel.setGrid([problem = problem, tiling = tiling, dynamic](Host &host) {
      Index blocks = Index::get(host.b, tiling.getClusterSize(), 64);
      for (int dim : {0, 1}) {
        Index count = countSteps(problem, tiling, dim,
                                 host.getExtent(problem.extents[dim]));
        blocks = blocks * (dim == dynamic ? count.max(1) : count);
      }
      return blocks;
    });
    std::array<Index, 2> steps = locate(block, dynamic);
    if (!dynamic)
      return runSegment(steps);
    getExtent(*dynamic).equals(0).branch([&] { runEmpty(steps, *dynamic); },
                                         [&] { runSegment(steps); });
  }

private:
  /// The distance from one thread block's points to the next one's.
  static int64_t getStep(const Problem &problem, const Tiling &tiling,
                         int dim) {
    int64_t segment = problem.getSegment(dim);
    return segment ? segment : tiling.getSide(dim);
  }

  static Index countSteps(const Problem &problem, const Tiling &tiling, int dim,
                          Index extent) {
    int64_t step = getStep(problem, tiling, dim);
    return step == kAll ? extent.like(1) : extent.ceilDiv(step);
  }

  /// Every element that such a kernel loads takes a register of its own, so it
  /// leaves their number, and the order of its loads, to ptxas.
  bool isShifted() const { return kernel.alignment == Alignment::Elements; }

  Index getExtent(int dim) { return kernel.getExtent(problem.extents[dim]); }
  Index countSteps(int dim) {
    return countSteps(problem, tiling, dim, getExtent(dim));
  }

  /// A dimension that may be empty although some result is not.
  std::optional<int> getDynamicDimWithFixedResults() const {
    for (int dim : {0, 1})
      if (problem.extents[dim].isDynamic() &&
          (problem.getSegment(dim) == kAll ||
           llvm::any_of(kernel.plan.getStores(), [&](const kernel::Port &port) {
             return port.placement.block[dim] == kAll;
           })))
        return dim;
    return std::nullopt;
  }

  /// Neighbouring blocks take neighbouring memory.
  std::array<Index, 2> locate(Index block, std::optional<int> mayBeEmpty = {}) {
    std::array<Index, 2> counts = {countSteps(0).to(32), countSteps(1).to(32)};
    if (mayBeEmpty)
      counts[*mayBeEmpty] = counts[*mayBeEmpty].max(1);
    if (counts[0].getConstant() == 1)
      return {block.like(0),
              counts[1].getConstant() == 1 ? block.like(0) : block};
    return locateInBands(block, counts, block.like(tiling.band));
  }

  /// The tile at `offset` from the start of the segment with these `steps`.
  Window getWindow(std::array<Index, 2> steps, int walked = -1,
                   Index offset = {}) {
    Window window;
    for (int dim : {0, 1}) {
      int64_t segment = problem.getSegment(dim), side = tiling.getSide(dim);
      Index start = steps[dim].to(64) *
                    std::max<int64_t>(getStep(problem, tiling, dim), 0);
      Index skipped = dim == walked ? offset : start.like(0);
      window.origin[dim] = start + skipped;

      Index length = segment > 0 ? start.like(segment) : getExtent(dim);
      Index left = length - (segment > 0 ? skipped : window.origin[dim]);
      bool isWhole = side == 1 || length.getConstant().value_or(1) % side == 0;
      window.size[dim] = isWhole ? Index::get(b, side) : left.min(side).to(32);
    }
    return window;
  }

  void run(Body &body) {
    body.loadInputs(/*weightsToo=*/!tiling.lateWeights);
    if (!isShifted())
      tile::IssueLoadsOp::create(b);
    body.run();
  }

  /// With no points, every reduction over them is 0.
  void runEmpty(std::array<Index, 2> steps, int dim) {
    Body body(kernel, layout, getWindow(steps));
    body.onReduction = [&](const Terms &terms) -> Value {
      return Tile::zeros(b, body.getLayout(terms.block));
    };
    body.onStore = [&](const kernel::Port &port, Tile) {
      return port.placement.block[dim] != kAll;
    };
    body.run();
  }

  //===--------------------------------------------------------------------===//
  // Reductions that span a loop
  //===--------------------------------------------------------------------===//

  /// What a loop carries of a reduction: each thread's registers, folded along
  /// the dimensions that the reduction covers whole.
  Layout getCarriedLayout(Pair block) const {
    Layout carried = layout;
    for (int dim : {0, 1})
      if (coversTile(block, dim))
        carried = carried.foldRegisters(dim);
    return carried;
  }

  bool coversTile(Pair block, int dim) const {
    return block[dim] == kAll || block[dim] == problem.getSegment(dim);
  }

  Value accumulate(Value carried, const Terms &terms) {
    Tile before(b, carried);
    Tile now(b, tile::FoldOp::create(b, carried.getType(), terms.combiner,
                                     terms.source, terms.factor));
    return terms.combiner == Combiner::Add ? before + now : before.max(now);
  }

  Value finish(Value carried, Combiner combiner, Pair block) {
    Layout result =
        *layout.reduce(getBlockInTile(problem, layout.getShape(), block));
    return tile::ReduceOp::create(b, tile::getTileType(result, b.getF32Type()),
                                  combiner, carried, Value(), IntegerAttr(),
                                  IntegerAttr());
  }

  void runSegment(std::array<Index, 2> steps) {
    for (int dim : {0, 1})
      if (loopsAlong(problem, tiling, dim))
        return walkSegment(steps, dim);
    Body body(kernel, layout, getWindow(steps));
    run(body);
  }

  /// Each walk lowers the whole body. It finds the totals of earlier walks,
  /// adds up one more, and leaves the rest as dead code. The last one stores.
  void walkSegment(std::array<Index, 2> steps, int dim) {
    int64_t segment = problem.getSegment(dim);
    Index zero = Index::get(b, 0, 64);
    Index length = segment == kAll ? getExtent(dim) : zero.like(segment);
    auto spanning =
        llvm::filter_to_vector(problem.reductions, [&](Reduction r) {
          return r.block[dim] == segment;
        });

    Values totals;
    auto walk = [&](const Values &initial) {
      auto step = [&](Index offset, Values carried) {
        Body body(kernel, layout, getWindow(steps, dim, offset));
        size_t seen = 0;
        body.onReduction = [&](const Terms &terms) -> Value {
          if (terms.block[dim] != segment)
            return {};
          size_t number = seen++;
          if (number < totals.size())
            return totals[number];
          if (number == totals.size())
            carried[0] = accumulate(carried[0], terms);
          return Tile::zeros(b, body.getLayout(terms.block));
        };
        body.onStore = [&](const kernel::Port &, Tile) {
          return !initial.empty();
        };
        run(body);
        return carried;
      };
      return zero.loop(length, zero.like(tiling.getSide(dim)), initial, step);
    };
    // Only the last walk may let its inputs go.
    Eviction last = std::exchange(kernel.eviction, {});
    for (Reduction reduction : spanning) {
      Value sum = walk({Tile::zeros(b, getCarriedLayout(reduction.block))})[0];
      totals.push_back(
          finish(sum, reduction.isSum ? Combiner::Add : Combiner::AbsMax,
                 reduction.block));
    }
    kernel.eviction = last;
    walk({});
  }

  //===--------------------------------------------------------------------===//
  // Partial results
  //===--------------------------------------------------------------------===//

  /// Part p takes every `parts`th tile, from the pth. If only rows are summed,
  /// each column of tiles has its own parts.
  void gatherParts(Index block) {
    Pair partial = problem.partialBlock;
    bool isWhole = partial[0] == partial[1];
    int summed = partial[0] == kAll ? 0 : 1, kept = 1 - summed;
    kernel.setGrid([=, problem = problem, tiling = tiling](Host &host) {
      Index extent = host.getExtent(problem.extents[kept]);
      return (isWhole ? extent.like(1)
                      : countSteps(problem, tiling, kept, extent)) *
             problem.parts;
    });
    Index across = isWhole ? block.like(1) : countSteps(kept).to(32);
    Index part = block / across;
    Index tiles =
        (isWhole ? countSteps(0) * countSteps(1) : countSteps(summed)).to(32);
    auto getSteps = [&](Index tile) {
      std::array<Index, 2> steps = {tile, tile};
      steps[kept] = block % across;
      return isWhole ? locate(tile) : steps;
    };

    SmallVector<const kernel::Port *> ports;
    for (const kernel::Port &port : kernel.plan.getStores())
      if (kernel.plan.getDomain().getParts(kernel.plan.getProducer(port)))
        ports.push_back(&port);
    // A dimension of one point is covered whole, whatever the op says.
    Pair covered = ports.front()->placement.block;
    Values zeros(ports.size(), Tile::zeros(b, getCarriedLayout(covered)));
    Values sums =
        part.loop(tiles, part.like(problem.parts), zeros,
                  [&](Index tile, Values carried) {
                    Body body(kernel, layout, getWindow(getSteps(tile)));
                    body.onPartial = [&](Operation *op, const Terms &terms) {
                      for (auto [port, sum] : llvm::zip(ports, carried))
                        if (kernel.plan.getProducer(*port) == op)
                          sum = accumulate(sum, terms);
                    };
                    body.loadInputs(/*weightsToo=*/!tiling.lateWeights);
                    // Few blocks share an SM here, so the next tile is asked
                    // for early.
                    Index next = tile + problem.parts;
                    (next < tiles).branch([&] {
                      Body(kernel, layout, getWindow(getSteps(next)))
                          .prefetchInputs(/*weightsToo=*/false);
                    });
                    body.run();
                    return carried;
                  });

    // No tile is located here: at m = 0 there is none.
    Window window =
        getWindow(isWhole ? std::array{part, part} : getSteps(part));
    window.origin[summed] = part.to(64);
    window.size[summed] = part.like(1);
    if (isWhole) {
      window.origin[kept] = window.origin[kept].like(0);
      window.size[kept] = part.like(1);
    }
    Index stride = isWhole ? Index::get(b, 1, 64) : getExtent(kept);
    for (auto [port, sum] : llvm::zip(ports, sums)) {
      Value total =
          finish(sum, isWhole ? Combiner::AbsMax : Combiner::Add, covered);
      tile::StoreOp::create(
          b, total, kernel.getPointer(port->buffer), stride, window.origin[0],
          window.origin[1], window.size[0], window.size[1], kept,
          kernel.chooseWidth(*port, tile::getLayout(total).getRun(kept)));
    }
  }

  KernelBuilder &kernel;
  lowering::Builder &b;
  const Problem &problem;
  const Tiling &tiling;
  Layout layout;
};

} // namespace

void lowering::buildKernel(KernelBuilder &kernel, const Tiling &tiling) {
  TiledSkeleton(kernel, tiling).build();
}
