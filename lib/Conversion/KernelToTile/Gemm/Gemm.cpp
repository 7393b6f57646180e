//===- Gemm.cpp - Puts the parts of a GEMM kernel together ----------------===//

#include "Epilogue.h"
#include "MainLoop.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using tile::Team;

Gemm::Gemm(KernelBuilder &kernel, const Pipeline &pipeline,
           PipelineContext context)
    : kernel(kernel), b(kernel.b), problem(kernel.plan.getProblem()),
      products(*problem.products), pipeline(pipeline), context(context),
      plan(getMainLoopRules(kernel.gpu)
               .plan(problem, pipeline, kernel.gpu,
                     kernel.alignment == Alignment::Full)) {
  SmallVector<Operation *> ops = kernel.plan.getDomain().getProducts();
  for (unsigned i = 0; i < products.getNumOperands(); ++i) {
    int side = i > 0;
    kernel::ProductOperands sources(ops[i - side]);
    operands.push_back({i, side, products.getOperand(i),
                        kernel.plan.getView(sources.values[side]),
                        sources.blocks[side]
                            ? kernel.plan.getView(sources.scales[side])
                            : kernel::View()});
  }
}

/// What the warps do that own the sums.
static void compute(const Gemm &gemm, WorkSource &workSource, MainLoop &loop) {
  gemm.kernel.awaitPredecessor();
  Epilogue epilogue(gemm);
  auto prefetch = [&] { epilogue.prefetch(); };
  auto load = [&] { epilogue.load(); };
  workSource.forEach(loop.start(), [&](const Work &work, Values carried) {
    epilogue.begin(work, loop.getLayout(work, gemm.pipeline.tile[1] /
                                                  epilogue.countSlices(work)));
    Overlap overlap = {nullptr, load};
    if (epilogue.wantsPrefetch())
      overlap.prefetch = prefetch;
    epilogue.finish(loop.multiply(work, carried, overlap));
    return carried;
  });
  epilogue.drain();
}

/// Three roles walk the same tiles and meet in a ring:
///
///   compute   warpgroups multiply, and then run the epilogue
///   copy      one thread drives TMA
///   feed      warps bring the scales that TMA cannot
static void buildWithRoles(const Gemm &gemm) {
  lowering::Builder &b = gemm.b;
  gemm.kernel.kernel.setEmptyMaps(gemm.products.k.isDynamic());
  Ring ring(gemm);
  std::unique_ptr<WorkSource> work = createClusterWalk(gemm);

  Block *roles = b.createBlock(&tile::RolesOp::create(b).getRegion());
  auto enterRole = [&](Team team, int64_t warps) {
    b.setInsertionPointToEnd(roles);
    Region &body = tile::RoleOp::create(b, team, warps).getRegion();
    return b.createBlock(&body, {}, b.getI32Type(), b.getLoc())->getArgument(0);
  };

  Value warpgroup = enterRole(Team::Warpgroups, 4 * gemm.pipeline.warpgroups);
  compute(gemm, *work, *createWgmmaLoop(gemm, ring, warpgroup));

  enterRole(Team::Thread, 1);
  ScaleRoute route = gemm.plan.stage.shape.route;
  Sources sources;
  for (const Operand &operand : gemm.operands)
    sources.push_back(createTmaSource(
        gemm, operand, operand.side == 1 && work->readsWeightsOnce()));
  if (route == ScaleRoute::Copied)
    for (std::unique_ptr<Source> &source : createCopiedScaleSources(gemm))
      sources.push_back(std::move(source));
  buildCopyRole(gemm, *work, ring, sources);

  if (route == ScaleRoute::Fed) {
    Index warp(b, enterRole(Team::Warps, kFeedWarps));
    buildFeedRole(gemm, *work, ring, createFedScaleSources(gemm), warp);
  }
}

/// All warps copy, multiply and run the epilogue.
static void buildInLockstep(const Gemm &gemm) {
  std::unique_ptr<WorkSource> work = createTilePerBlock(gemm);
  PlainStages stages(gemm);
  Sources sources;
  for (const Operand &operand : gemm.operands)
    sources.push_back(createAsyncCopySource(gemm, operand));
  compute(gemm, *work, *createMmaSyncLoop(gemm, stages, sources));
}

void lowering::buildKernel(KernelBuilder &kernel, const Pipeline &pipeline,
                           PipelineContext context) {
  Gemm gemm(kernel, pipeline, context);
  kernel.kernel.setThreads(gemm.plan.threads);
  kernel.kernel.setCluster(pipeline.getClusterSize());
  kernel.kernel.setResident(1);
  kernel.kernel.setPlannedBytes(gemm.plan.sharedBytes);
  switch (getMainLoopRules(kernel.gpu).kind) {
  case MainLoopRules::Kind::Wgmma:
    return buildWithRoles(gemm);
  case MainLoopRules::Kind::MmaSync:
    return buildInLockstep(gemm);
  }
}
