//===- Work.cpp - Which tile comes next -----------------------------------===//

#include "Work.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

Window lowering::getWindow(const Work &work, Pair tile, int64_t slice,
                           int64_t slices) {
  if (slices == 1 && work.whole)
    return *work.whole;
  Window window;
  for (int dim : {0, 1}) {
    int64_t side = tile[dim] / (dim == 1 ? slices : 1);
    int64_t offset = dim == 1 ? slice * side : 0;
    Index origin = work.origin[dim] + offset;
    if (work.group[dim] > 1 || offset > 0)
      origin = origin.min((work.end[dim] - 1) / side * side);
    window.origin[dim] = origin.to(64);
    window.size[dim] = countWithin(work.end[dim], origin, side);
  }
  return window;
}

Work lowering::takeShareOfK(const Gemm &gemm, Work work) {
  Index steps = work.endStep;
  work.parts = gemm.pipeline.getParts();
  Index share = steps.ceilDiv(work.parts);
  work.firstStep = (gemm.kernel.getId(tile::Id::Rank) * share).min(steps);
  work.endStep = (work.firstStep + share).min(steps);
  return work;
}

Index lowering::getNarrowExtent(const Gemm &gemm, Extent extent) {
  if (!extent.isDynamic())
    return Index::get(gemm.b, extent.size);
  return {gemm.b,
          gemm.kernel.addParameter(gemm.b.getI32Type(), [=](Host &host) {
            return host.getExtent(extent).to(32);
          })};
}

namespace {

/// The tiles follow from m alone. Rows vary fastest within a band, so that a
/// wave shares its operands in L2.
class StaticWork : public WorkSource {
public:
  explicit StaticWork(const Gemm &gemm)
      : gemm(gemm), kernel(gemm.kernel), pipeline(gemm.pipeline) {}

  bool readsWeightsOnce() const override { return hasOneRowOfClusters(); }

protected:
  bool hasOneRowOfClusters() const {
    Extent rows = gemm.problem.extents[0];
    return !gemm.context.rowMultiple &&
           (!rows.isDynamic() || gemm.context.maxM) &&
           rows.at(gemm.context.maxM) <=
               pipeline.tile[0] * pipeline.multicast[0];
  }
  Index countSteps(Index k) const {
    return k.ceilDiv(gemm.products.getBlockElements() * pipeline.depth).to(32);
  }

  const Gemm &gemm;
  KernelBuilder &kernel;
  const Pipeline &pipeline;
};

class TilePerBlock final : public StaticWork {
public:
  explicit TilePerBlock(const Gemm &gemm) : StaticWork(gemm) {
    kernel.setGrid(
        [extents = gemm.problem.extents, tile = pipeline.tile](Host &host) {
          return host.getExtent(extents[0]).ceilDiv(tile[0]) *
                 host.getExtent(extents[1]).ceilDiv(tile[1]);
        });
    auto countTiles = [&](int dim) {
      work.end[dim] = kernel.getExtent(gemm.problem.extents[dim]);
      return work.end[dim].ceilDiv(pipeline.tile[dim]).to(32);
    };
    Index block = kernel.getId(tile::Id::Block);
    Index rows = countTiles(0);
    Index band = rows.min(pipeline.getBand());
    std::array place = locateInBands(block, {rows, countTiles(1)}, band);
    for (int dim : {0, 1})
      work.origin[dim] = place[dim].to(64) * pipeline.tile[dim];
    work.whole = getWindow(work, pipeline.tile);
    work.endStep = countSteps(kernel.getExtent(gemm.products.k));
    work.firstStep = work.endStep.like(0);
    work.isFirst = Index::always(gemm.b);
  }

  void forEach(Values carried, Visitor visit) override { visit(work, carried); }

private:
  Work work = {{}, {}, {1, 1}, {}, {}, /*parts=*/1, {}};
};

class ClusterWalk final : public StaticWork {
public:
  explicit ClusterWalk(const Gemm &gemm) : StaticWork(gemm) {
    for (int dim : {0, 1})
      extents[dim] = getNarrowExtent(gemm, gemm.problem.extents[dim]);
    units = countUnits(extents, pipeline, gemm.context);
    steps = countSteps(getNarrowExtent(gemm, gemm.products.k));

    kernel.setGrid([extents = gemm.problem.extents, p = pipeline,
                    context = gemm.context](Host &host) {
      auto [down, across] = countUnits(
          {host.getExtent(extents[0]), host.getExtent(extents[1])}, p, context);
      Index clusters = down * across * (p.splitTail ? 2 : 1);
      // The fewest that end after as many waves leave more of L2 to each, and
      // room for the next kernel's first loads.
      if (p.split == 1) {
        Index resident = (host.getSms() / p.getClusterSize()).max(1);
        clusters = clusters.ceilDiv(clusters.ceilDiv(resident).max(1));
      }
      return clusters * p.getClusterSize();
    });
  }

  void forEach(Values carried, Visitor visit) override {
    int64_t size = pipeline.getClusterSize();
    Index cluster = kernel.getId(tile::Id::Block) / size;
    if (pipeline.split > 1) {
      visit(split(locate(cluster, {}), Index::always(gemm.b)), carried);
      return;
    }

    Index clusters = kernel.getId(tile::Id::Blocks) / size;
    Index all = units[0] * units[1], inTail = all.like(0);
    if (pipeline.splitTail) {
      Index lastWave = all % clusters;
      inTail = (lastWave * 2 <= clusters).select(lastWave, inTail);
    }
    Index whole = all - inTail;
    carried = cluster.loop(
        whole, clusters, carried, [&](Index unit, const Values &values) {
          Index member = size > 1 ? kernel.getId(tile::Id::Rank) : Index();
          return visit({locate(unit, member), extents, pipeline.multicast,
                        steps.like(0), steps, /*parts=*/1,
                        unit.equals(cluster)},
                       values);
        });
    if (!pipeline.splitTail)
      return;
    // Each tile of the last wave goes to a whole cluster.
    (cluster < inTail * 2).branch([&] {
      visit(split(locate(whole + cluster / 2, cluster % 2), cluster >= whole),
            carried);
    });
  }

private:
  /// The groups of tiles that this kernel takes, along each dimension.
  static std::array<Index, 2> countUnits(std::array<Index, 2> sizes,
                                         const Pipeline &p,
                                         const PipelineContext &context) {
    if (int64_t multiple = context.rowMultiple)
      sizes[0] = context.takesRest ? sizes[0] % multiple
                                   : sizes[0] / multiple * multiple;
    for (int dim : {0, 1})
      sizes[dim] = sizes[dim].ceilDiv(p.tile[dim] * p.multicast[dim]);
    return sizes;
  }

  /// The origin of one `member`'s tile in the `unit`th group of tiles.
  std::array<Index, 2> locate(Index unit, Index member) const {
    std::array<Index, 2> place = {unit.like(0), unit};
    if (!hasOneRowOfClusters())
      place = locateInBands(unit, units, unit.like(pipeline.getBand()));
    for (int dim : {0, 1}) {
      if (pipeline.multicast[dim] > 1)
        place[dim] = place[dim] * pipeline.multicast[dim] + member;
      place[dim] = place[dim] * pipeline.tile[dim];
    }
    if (gemm.context.takesRest)
      place[0] = place[0] + extents[0] - extents[0] % gemm.context.rowMultiple;
    return place;
  }

  Work split(std::array<Index, 2> origin, Index isFirst) {
    return takeShareOfK(gemm, {origin,
                               extents,
                               pipeline.multicast,
                               {},
                               steps,
                               /*parts=*/1,
                               isFirst});
  }

  /// The domain's rows and columns, the groups of tiles along each, and K's
  /// steps.
  std::array<Index, 2> extents, units;
  Index steps;
};

} // namespace

std::unique_ptr<WorkSource> lowering::createTilePerBlock(const Gemm &gemm) {
  return std::make_unique<TilePerBlock>(gemm);
}

std::unique_ptr<WorkSource> lowering::createClusterWalk(const Gemm &gemm) {
  return std::make_unique<ClusterWalk>(gemm);
}
