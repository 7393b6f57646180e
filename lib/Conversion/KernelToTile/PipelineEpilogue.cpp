//===- PipelineEpilogue.cpp - The compute role's work around the sums -----===//

#include "PipelineSkeleton.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

bool PipelineSkeleton::copyOut(const Window &window, const kernel::Port &port,
                               Tile tile) {
  Access access = port.getAccess(/*isStore=*/true);
  if (!canStage(access) ||
      kernel.chooseWidth(port, port.widths.aligned) != port.widths.aligned)
    return false;
  constexpr Pair box = tile::CopyOutOp::kBox;
  Value &map = resultMaps[port.buffer];
  if (!map)
    map = kernel.addTensorMap(port.buffer,
                              {problem.extents[1], problem.extents[0]},
                              {box[1], box[0]}, /*swizzle=*/128);
  tile::CopyOutOp::create(
      b, tile, map, window.origin[0].to(32), window.origin[1].to(32),
      stagedSlices++ % countStagingBuffers(problem, pipeline, kernel.gpu),
      kernel.eviction.streams(access), IntegerAttr());
  return true;
}

/// Adds up the cluster's sums, and keeps this block's share, which has
/// `layout`.
Values PipelineSkeleton::gatherSplit(Values sums, const Layout &layout,
                                     Value cursor) {
  // Whoever may fill the last stage again knows that all are done with it.
  bool drains = pipeline.splitTail;
  if (drains) {
    for (int64_t i = 1; i < stages; ++i)
      cursor = next(cursor);
    tile::AcquireOp::create(b, ring, cursor);
  }
  for (Value &sum : sums)
    sum = tile::ReduceScatterOp::create(
        b, tile::getTileType(layout, b.getF32Type()), sum, drains,
        IntegerAttr(), IntegerAttr());
  return sums;
}

/// Returns the cursor after the tile's last stage.
Value PipelineSkeleton::computeTile(const Work &work, Value cursor,
                                    Value warpgroup) {
  int64_t slices = work.isSplit ? 1 : pipeline.slices;
  int64_t width = pipeline.tile[1] / slices;
  Layout layout = pipeline.getLayout(width);
  if (work.isSplit)
    layout = *layout.scatter(pipeline.getClusterSize());
  auto makeBody = [&](int64_t slice) {
    return std::make_unique<Body>(kernel, layout,
                                  getWindow(work, slice, slices));
  };

  // The epilogue's inputs wait in registers if there is room, or else in L2.
  SmallVector<std::unique_ptr<Body>> bodies(slices);
  auto load = [&](int64_t slice, bool weightsToo) {
    if (slice == slices || bodies[slice])
      return;
    bodies[slice] = makeBody(slice);
    bodies[slice]->loadInputs(weightsToo);
  };
  bool loadsFirst = slices * makeBody(0)->countInputRegisters() <=
                    countSpareRegisters(problem, pipeline);
  auto prefetch = [&] {
    for (int64_t slice = 0; !loadsFirst && slice < slices; ++slice)
      makeBody(slice)->prefetchInputs(/*weightsToo=*/true);
  };
  for (int64_t slice = 0; loadsFirst && slice < slices; ++slice)
    load(slice, /*weightsToo=*/true);
  // Promotion leaves no registers for addresses within its loop.
  Values sums;
  if (products.promotes) {
    prefetch();
    sums = promote(work, cursor, warpgroup);
  } else {
    bool prefetches = !loadsFirst && !kernel.plan.getLoads().empty();
    sums = accumulate(work, cursor, warpgroup,
                      prefetches ? prefetch : function_ref<void()>());
  }
  load(0, /*weightsToo=*/false);
  if (work.isSplit)
    sums = gatherSplit(sums, layout, cursor);

  for (int64_t slice = 0; slice < slices; ++slice) {
    load(slice + 1, /*weightsToo=*/false);
    Body *body = bodies[slice].get();
    for (auto [op, sum] : llvm::zip(ops, sums))
      body->sums[op] = Tile(b, sum).getColumns(slice, slices);
    bool isStaged = pipeline.staged && !work.isSplit;
    if (isStaged)
      body->onStore = [&](const kernel::Port &port, Tile tile) {
        return copyOut(body->getWindow(), port, tile);
      };

    Index exists = Index::always(b);
    if (pipeline.multicast[0] > 1)
      exists = work.origin[0] < extents[0];
    int64_t span = pipeline.tile[1] * pipeline.multicast[1];
    if ((slice > 0 || pipeline.multicast[1] > 1) &&
        extents[1].getConstant().value_or(1) % span != 0)
      exists = exists & (work.origin[1] + slice * width < extents[1]);
    exists.branch([&] { body->run(); },
                  [&] {
                    if (isStaged && slice > 0)
                      tile::FlushOp::create(b);
                  });
  }
  return cursor;
}

void PipelineSkeleton::buildCompute(Value warpgroup) {
  kernel.awaitPredecessor();
  forEachWork({tile::FirstOp::create(b)},
              [&](const Work &work, const Values &start) {
                return Values{computeTile(work, start[0], warpgroup)};
              });
  if (pipeline.staged)
    tile::FlushOp::create(b);
}
