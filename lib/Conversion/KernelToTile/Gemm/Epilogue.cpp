//===- Epilogue.cpp - From a tile's sums to the fusion's results ----------===//

#include "Epilogue.h"

#include "kiln/Schedule/Tiling.h"
#include "kiln/Schedule/Wgmma.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

std::unique_ptr<Body> Epilogue::makeBody(int64_t slice) const {
  return std::make_unique<Body>(
      gemm.kernel, layout,
      getWindow(work, gemm.pipeline.tile, slice, std::ssize(bodies)));
}

void Epilogue::load(int64_t slice, bool weightsToo) {
  if (slice != loadedSlices || slice == std::ssize(bodies))
    return;
  getBody(slice).loadInputs(weightsToo);
  // What a body does not use of its loads falls away.
  for (const std::unique_ptr<Body> &rounder : rounders)
    rounder->loadInputs(weightsToo);
  ++loadedSlices;
}

Body &Epilogue::getBody(int64_t slice) {
  if (!bodies[slice])
    bodies[slice] = makeBody(slice);
  return *bodies[slice];
}

/// Left to itself, ptxas spreads a table's loads over the arithmetic, and waits
/// for them one after another.
void Epilogue::load() {
  constexpr int64_t borrowed = 16;
  if (loadedSlices > 0)
    return;
  int64_t sums = std::ssize(bodies) * std::ssize(gemm.products.rhs) *
                 layout.getNumRegisters();
  bool loadsAll =
      getBody(0).looksUp() && sums + getBody(0).countInputRegisters() <=
                                  wgmma::kFreeRegisters + borrowed;
  load(0, /*weightsToo=*/loadsAll);
  if (loadsAll)
    tile::IssueLoadsOp::create(gemm.b);
}

bool Epilogue::isStaged() const {
  return gemm.plan.stagingBuffers > 0 && !work.isSplit();
}

/// The lanes trade their sums for longer runs in any case, before they store.
/// If they do so at once, a table and a norm's weights come in long runs too.
Layout Epilogue::chooseLayout() const {
  constexpr int64_t run = kMaxAccessBytes / 2;
  std::optional<Layout> wide = sumsLayout.widen(1, run);
  auto givesPairs = [](Operation *product) {
    return cast<ShapedType>(product->getResult(0).getType())
               .getElementTypeBitWidth() == 16;
  };
  bool gains =
      wide && !isStaged() && makeBody(0)->looksUp() &&
      llvm::all_of(gemm.kernel.plan.getDomain().getProducts(), givesPairs) &&
      !checkLayout(gemm.problem, *wide) &&
      countReductionBytes(gemm.problem, *wide) == 0;
  return gains ? *wide : sumsLayout;
}

void Epilogue::begin(const Work &next, const Layout &ofSlice) {
  work = next;
  sumsLayout = layout = ofSlice;
  int64_t slices = countSlices(work);
  bodies.clear();
  bodies.resize(slices);
  loadedSlices = 0;
  layout = chooseLayout();
  rounders.clear();
  for (int64_t slice = 0; layout != sumsLayout && slice < slices; ++slice)
    rounders.push_back(std::make_unique<Body>(gemm.kernel, sumsLayout,
                                              getBody(slice).getWindow()));

  // A table's loads wait for the positions, and those for the last tile's
  // stores. So where a block has many tiles, the shuffles hide them instead.
  int64_t maxM = gemm.context.maxM;
  bool looksUpLate = !rounders.empty() && !work.isSplit() &&
                     (maxM == 0 || maxM > 2 * gemm.pipeline.tile[0]);
  int64_t loading = rounders.empty() ? slices : 1;
  if (!looksUpLate &&
      loading * getBody(0).countInputRegisters() <= gemm.plan.spareRegisters)
    for (int64_t slice = 0; slice < loading; ++slice)
      load(slice, /*weightsToo=*/true);
  else
    getBody(0).loadKeys();
}

bool Epilogue::wantsPrefetch() const {
  return loadedSlices == 0 && !gemm.kernel.plan.getLoads().empty();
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

/// Each slice's results of all products, in the layout of the other ops.
Values Epilogue::roundSums(const Values &sums) {
  Values results;
  for (auto [slice, rounder] : llvm::enumerate(rounders)) {
    for (auto [product, sum] :
         llvm::zip(gemm.kernel.plan.getDomain().getProducts(), sums)) {
      rounder->sums[product] =
          Tile(gemm.b, sum).getColumns(slice, std::ssize(rounders));
      Tile result = applyFormula(*rounder, product).front().convert(layout);
      results.push_back(tile::PinOp::create(gemm.b, result));
    }
  }
  // These shuffles hide the loads, if nothing that waits for one is put first.
  tile::IssueLoadsOp::create(gemm.b);
  return results;
}

/// All slices run the same instructions, which then stay in the SM's cache. The
/// `results` move up by a slice in each turn.
void Epilogue::finishInLoop(const Values &results) {
  SmallVector<Operation *> products =
      gemm.kernel.plan.getDomain().getProducts();
  int64_t columns = layout.getShape()[1];
  auto takeSlice = [&](Index origin, Values waiting) {
    Window window = getBody(0).getWindow();
    window.origin[1] = origin.to(64);
    window.size[1] = countWithin(work.end[1], origin, columns);
    Body body(gemm.kernel, layout, window);
    body.shareInputs(getBody(0));
    body.loadInputs(/*weightsToo=*/true);
    for (auto [product, result] : llvm::zip(products, waiting))
      body.products[product] = {gemm.b, result};
    body.run();
    llvm::copy(llvm::drop_begin(waiting, products.size()), waiting.begin());
    return waiting;
  };
  exists(0).branch([&] {
    Index first = work.origin[1];
    if (bodies.size() == 1)
      takeSlice(first, results);
    else
      first.loop((first + gemm.pipeline.tile[1]).min(work.end[1]),
                 first.like(columns), results, takeSlice);
  });
}

void Epilogue::finish(const Values &sums) {
  if (!rounders.empty())
    return finishInLoop(roundSums(sums));
  SmallVector<Operation *> products =
      gemm.kernel.plan.getDomain().getProducts();
  int64_t slices = std::ssize(bodies);
  // A slice outside the domain would load the last one again, over which TMA
  // may be writing.
  bool mayRace = isStaged() && hasRaggedColumns() &&
                 llvm::any_of(gemm.problem.accesses, [](const Access &access) {
                   return access.replacesInput;
                 });
  for (int64_t slice = 0; slice < slices; ++slice) {
    if (slice == 0 || !mayRace)
      load(slice + 1, /*weightsToo=*/false);
    bool loadsLate = slice >= loadedSlices;
    Body *body = &getBody(slice);
    for (auto [product, sum] : llvm::zip(products, sums))
      body->sums[product] = Tile(gemm.b, sum).getColumns(slice, slices);
    if (isStaged())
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
          if (isStaged() && slice > 0)
            tile::FlushOp::create(gemm.b);
        });
  }
}

void Epilogue::drain() {
  if (gemm.plan.stagingBuffers > 0)
    tile::FlushOp::create(gemm.b);
}
