//===- Epilogue.cpp - From a tile's sums to the fusion's results ----------===//

#include "Epilogue.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

std::unique_ptr<Body> Epilogue::makeBody(int64_t slice) const {
  return std::make_unique<Body>(
      gemm.kernel, layout,
      getWindow(work, gemm.pipeline.tile, slice, std::ssize(bodies)));
}

void Epilogue::load(int64_t slice, bool weightsToo) {
  if (slice == std::ssize(bodies) || bodies[slice])
    return;
  bodies[slice] = makeBody(slice);
  bodies[slice]->loadInputs(weightsToo);
}

void Epilogue::begin(const Work &next, const Layout &ofSlice) {
  work = next;
  layout = ofSlice;
  int64_t slices = countSlices(work);
  bodies.clear();
  bodies.resize(slices);
  if (slices * makeBody(0)->countInputRegisters() <= gemm.plan.spareRegisters)
    for (int64_t slice = 0; slice < slices; ++slice)
      load(slice, /*weightsToo=*/true);
}

bool Epilogue::wantsPrefetch() const {
  return !bodies.front() && !gemm.kernel.plan.getLoads().empty();
}

void Epilogue::prefetch() {
  for (int64_t slice = 0; slice < std::ssize(bodies); ++slice)
    makeBody(slice)->prefetchInputs(/*weightsToo=*/true);
}

bool Epilogue::copyOut(const Window &window, const kernel::Port &port,
                       Tile tile) {
  KernelBuilder &kernel = gemm.kernel;
  Access access = port.getAccess(/*isStore=*/true);
  if (!canStage(access) ||
      kernel.chooseWidth(port, port.widths.aligned) != port.widths.aligned)
    return false;
  constexpr Pair box = tile::CopyOutOp::kBox;
  Value &map = resultMaps[&port];
  if (!map)
    map = kernel.addTensorMap(
        port.getView(), {gemm.problem.extents[1], gemm.problem.extents[0]},
        {box[1], box[0]}, /*swizzle=*/128);
  tile::CopyOutOp::create(
      gemm.b, tile, map, window.origin[0].to(32), window.origin[1].to(32),
      stagedSlices++ % gemm.plan.stagingBuffers,
      kernel.eviction.streams(access), access.replacesInput, IntegerAttr());
  return true;
}

bool Epilogue::hasRaggedColumns() const {
  int64_t columns = gemm.pipeline.tile[1] * work.group[1];
  return work.end[1].getConstant().value_or(1) % columns != 0;
}

/// Whether any of a slice lies within the domain.
Index Epilogue::exists(int64_t slice) const {
  int64_t columns = gemm.pipeline.tile[1];
  Index all = Index::always(gemm.b);
  if (work.group[0] > 1)
    all = work.origin[0] < work.end[0];
  if ((slice > 0 || work.group[1] > 1) && hasRaggedColumns())
    all = all & (work.origin[1] + slice * (columns / std::ssize(bodies)) <
                 work.end[1]);
  return all;
}

void Epilogue::finish(const Values &sums) {
  SmallVector<Operation *> products =
      gemm.kernel.plan.getDomain().getProducts();
  bool isStaged = gemm.plan.stagingBuffers > 0 && !work.isSplit();
  int64_t slices = std::ssize(bodies);
  // A slice outside the domain would load the last one again, over which TMA
  // may be writing.
  bool mayRace = isStaged && hasRaggedColumns() &&
                 llvm::any_of(gemm.problem.accesses, [](const Access &access) {
                   return access.replacesInput;
                 });
  for (int64_t slice = 0; slice < slices; ++slice) {
    if (slice == 0 || !mayRace)
      load(slice + 1, /*weightsToo=*/false);
    bool loadsLate = !bodies[slice];
    if (loadsLate)
      bodies[slice] = makeBody(slice);
    Body *body = bodies[slice].get();
    for (auto [product, sum] : llvm::zip(products, sums))
      body->sums[product] = Tile(gemm.b, sum).getColumns(slice, slices);
    if (isStaged)
      body->onStore = [this, body](const kernel::Port &port, Tile tile) {
        return copyOut(body->getWindow(), port, tile);
      };
    exists(slice).branch(
        [&] {
          if (loadsLate)
            body->loadInputs(/*weightsToo=*/false);
          body->run();
        },
        [&] {
          if (isStaged && slice > 0)
            tile::FlushOp::create(gemm.b);
        });
  }
}

void Epilogue::drain() {
  if (gemm.plan.stagingBuffers > 0)
    tile::FlushOp::create(gemm.b);
}
