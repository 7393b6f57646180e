//===- Gemm.cpp - Puts the parts of a GEMM kernel together ----------------===//

#include "Epilogue.h"
#include "ExpertWork.h"
#include "MainLoop.h"
#include "Prologue.h"
#include "kiln/Schedule/Mapped.h"
#include "kiln/Schedule/Wgmma.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using tile::Team;

/// A prologue's shared memory is set aside first.
static GemmPlan planBlock(const Gemm &gemm) {
  Gpu rest = gemm.kernel.gpu;
  const kernel::Prologue *prologue = gemm.context.prologue;
  int64_t reserved =
      prologue
          ? prologue->countSharedBytes(gemm.pipeline, gemm.context.maxM, rest)
          : 0;
  rest.maxSharedBytesPerBlock -= reserved;
  GemmPlan plan = planGemm(gemm.problem, gemm.pipeline, rest,
                           gemm.kernel.alignment == Alignment::Full);
  plan.sharedBytes += reserved;
  return plan;
}

Gemm::Gemm(KernelBuilder &kernel, const Pipeline &pipeline,
           PipelineContext context)
    : kernel(kernel), b(kernel.b),
      problem(context.prologue
                  ? context.prologue->adapt(kernel.plan.getProblem())
                  : kernel.plan.getProblem()),
      products(*problem.products), pipeline(pipeline), context(context),
      plan(planBlock(*this)) {
  SmallVector<Operation *> ops = kernel.plan.getDomain().getProducts();
  for (unsigned i = 0; i < products.getNumOperands(); ++i) {
    int side = i > 0;
    kernel::ProductOperands sources(ops[i - side]);
    auto view = [&](const kernel::MatrixSource &source) {
      return source.value ? kernel.plan.getView(source) : kernel::View();
    };
    operands.push_back({i, side, products.getOperand(i),
                        view(sources.values[side]),
                        view(sources.scales[side])});
    if (side == 1) {
      operands.back().zeros = view(sources.zeros);
      operands.back().globalScale = view(sources.globalScale);
    }
  }
}

/// What the warps do that own the sums.
static void compute(const Gemm &gemm, WorkSource &workSource, MainLoop &loop) {
  Epilogue epilogue(gemm);
  auto prefetch = [&] { epilogue.prefetch(); };
  auto load = [&] { epilogue.load(); };
  auto take = [&](const Work &work, Values carried) {
    epilogue.begin(work, loop.getLayout(work, gemm.pipeline.tile[1] /
                                                  epilogue.countSlices(work)));
    Overlap overlap = {nullptr, load};
    if (epilogue.wantsPrefetch())
      overlap.prefetch = prefetch;
    epilogue.finish(loop.multiply(work, carried, overlap));
    return carried;
  };
  workSource.forEach(loop.start(), [&](const Work &work, Values carried) {
    // Every expert ends in a tile that is partly empty.
    std::optional<Index> isIdle =
        gemm.problem.mapping ? loop.isIdle(work) : std::nullopt;
    if (!isIdle)
      return loop.fit(work, [&] { return take(work, carried); });
    return isIdle->choose(
        [&] {
          Values next = carried;
          loop.skip(work, next);
          return next;
        },
        [&] { return take(work, carried); });
  });
  loop.finish();
  epilogue.drain();
}

/// The roles walk the same tiles and meet in a ring:
///
///   compute   warpgroups multiply, and then run the epilogue
///   copy      a thread drives TMA, or two in turn
///   feed      warps bring what TMA cannot: some scales, and scattered rows
///   post      with experts, one warp finds the tiles for the others
static void buildWithRoles(const Gemm &gemm) {
  lowering::Builder &b = gemm.b;
  gemm.kernel.kernel.setEmptyMaps(gemm.products.k.isDynamic());
  Ring ring(gemm);
  Prologue prologue(gemm);
  std::unique_ptr<PostedWork> posted =
      gemm.problem.mapping ? createPostedWork(gemm) : nullptr;
  std::unique_ptr<WorkSource> walk = posted ? nullptr : createClusterWalk(gemm);
  WorkSource *work = posted ? posted.get() : walk.get();

  Block *roles = b.createBlock(&tile::RolesOp::create(b).getRegion());
  auto enterRole = [&](Team team, int64_t warps) {
    if (posted)
      posted->team = team;
    b.setInsertionPointToEnd(roles);
    Region &body = tile::RoleOp::create(b, team, warps).getRegion();
    return b.createBlock(&body, {}, b.getI32Type(), b.getLoc())->getArgument(0);
  };

  Value warpgroup = enterRole(Team::Warpgroups, 4 * gemm.pipeline.warpgroups);
  std::unique_ptr<MainLoop> loop = createWgmmaLoop(gemm, ring, warpgroup);
  prologue.build();
  compute(gemm, *work, *loop);

  ScaleRoute route = gemm.plan.stage.shape.route;
  bool gathers = gemm.products.gathersRows;
  if (gathers || (posted && route == ScaleRoute::Fed)) {
    constexpr int64_t threads = mapped::kCrewWarps * kWarpSize;
    Index warp(b, enterRole(Team::Crew, mapped::kCrewWarps));
    Sources fed =
        route == ScaleRoute::Fed ? createFedScaleSources(gemm) : Sources();
    if (gathers)
      fed.push_back(createGatheredCodeSource(gemm, threads));
    if (gathers && route == ScaleRoute::Copied)
      fed.push_back(createGatheredScaleSource(gemm, threads));
    buildFeedRole(gemm, *work, ring, fed, warp.like(0), /*teams=*/1);
    tile::GatherWaitOp::create(b);
  }

  int64_t copiers = route == ScaleRoute::Copied
                        ? wgmma::countCopiers(gemm.problem, gemm.pipeline)
                        : 1;
  Index copier(b, enterRole(Team::Thread, copiers));
  Sources sources;
  for (const Operand &operand : llvm::drop_begin(gemm.operands, gathers)) {
    bool streamed = operand.side == 1 && work->readsWeightsOnce();
    if (operand.facts.format.encoding)
      addEncodedTmaSources(sources, gemm, operand, streamed);
    else
      sources.push_back(createTmaSource(gemm, operand, streamed));
  }
  if (route == ScaleRoute::Copied)
    for (std::unique_ptr<Source> &source : createCopiedScaleSources(gemm))
      sources.push_back(std::move(source));
  buildCopyRole(gemm, *work, ring, sources, copier, copiers);

  if (posted) {
    enterRole(Team::Warps, 1);
    posted->post();
  } else if (route == ScaleRoute::Fed && !gathers) {
    constexpr int64_t warps = 3;
    Index warp(b, enterRole(Team::Warps, warps));
    buildFeedRole(gemm, *work, ring, createFedScaleSources(gemm), warp, warps);
  }
}

/// All warps copy, multiply and run the epilogue.
static void buildInLockstep(const Gemm &gemm) {
  PlainStages stages(gemm);
  std::unique_ptr<WorkSource> work = gemm.problem.mapping
                                         ? createExpertTilePerBlock(gemm)
                                         : createTilePerBlock(gemm);
  bool gathers = gemm.products.gathersRows;
  Sources sources;
  if (gathers)
    sources.push_back(createGatheredCodeSource(gemm, gemm.plan.threads));
  for (const Operand &operand : llvm::drop_begin(gemm.operands, gathers)) {
    if (operand.facts.format.encoding)
      addEncodedAsyncSources(sources, gemm, operand);
    else
      sources.push_back(createAsyncCopySource(gemm, operand));
  }
  std::unique_ptr<MainLoop> loop = createMmaSyncLoop(gemm, stages, sources);
  gemm.kernel.awaitPredecessor();
  compute(gemm, *work, *loop);
}

void lowering::buildKernel(KernelBuilder &kernel, const Pipeline &pipeline,
                           PipelineContext context) {
  Gemm gemm(kernel, pipeline, context);
  kernel.kernel.setThreads(gemm.plan.threads);
  kernel.kernel.setCluster(pipeline.getClusterSize());
  kernel.kernel.setResident(1);
  kernel.kernel.setPlannedBytes(gemm.plan.sharedBytes);
  switch (getMainLoopRules(gemm.problem, kernel.gpu).kind) {
  case MainLoopRules::Kind::Wgmma:
    return buildWithRoles(gemm);
  case MainLoopRules::Kind::MmaSync:
    return buildInLockstep(gemm);
  }
}
