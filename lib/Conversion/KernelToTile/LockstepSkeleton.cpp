//===- LockstepSkeleton.cpp - Products on GPUs without wgmma --------------===//
//
// A thread block computes one tile. With three stages, step 5 of K is
//
//     wait for block 5, in stage 2; then nobody reads block 4 any more
//     multiply the first quarter of block 5
//     start to copy block 7 to stage 1, in the shadow of those products
//     multiply the rest
//
// The last steps have nothing left to copy. They get a loop of their own, so
// that no branch stands between the products of the first.
//
//===----------------------------------------------------------------------===//

#include "Body.h"

#include "kiln/Schedule/Lockstep.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

class LockstepSkeleton {
public:
  LockstepSkeleton(KernelBuilder &kernel, const Pipeline &pipeline)
      : kernel(kernel), b(kernel.b), problem(kernel.plan.getProblem()),
        products(*problem.products), pipeline(pipeline),
        ops(kernel.plan.getDomain().getProducts()),
        layout(lockstep::getLayout(products, pipeline)),
        stages(lockstep::getStages(problem, pipeline, kernel.gpu)) {}

  void build() {
    kernel.kernel.setThreads(lockstep::getThreads(pipeline));
    kernel.kernel.setResident(1);
    locateTile();
    declareOperand(kernel::ProductOperands(ops.front()).values[0], 0);
    for (Operation *op : ops)
      declareOperand(kernel::ProductOperands(op).values[1], 1);
    kernel.awaitPredecessor();

    Values sums = walkK();
    kernel.admitSuccessor();
    if (!problem.reductions.empty())
      tile::FreeStagesOp::create(b);
    Body body(kernel, layout, window);
    for (auto [op, sum] : llvm::zip(ops, sums))
      body.sums[op] = sum;
    body.loadInputs(/*weightsToo=*/false);
    body.run();
  }

private:
  struct Operand {
    /// In global memory.
    Value buffer;
    /// 0 for the left operand, 1 for a right one: its dimension of the domain.
    int side;
    Value stages;
  };

  /// Rows vary fastest within a band, so that a wave shares its operands in L2.
  void locateTile() {
    kernel.setGrid(
        [extents = problem.extents, tile = pipeline.tile](Host &host) {
          return host.getExtent(extents[0]).ceilDiv(tile[0]) *
                 host.getExtent(extents[1]).ceilDiv(tile[1]);
        });
    auto countTiles = [&](int dim) {
      return kernel.getExtent(problem.extents[dim])
          .ceilDiv(pipeline.tile[dim])
          .to(32);
    };
    Index block = kernel.getId(tile::Id::Block);
    Index rows = countTiles(0);
    Index band = rows.min(pipeline.getBand());
    std::array place = locateInBands(block, {rows, countTiles(1)}, band);
    for (int dim : {0, 1}) {
      window.origin[dim] = place[dim].to(64) * pipeline.tile[dim];
      window.size[dim] = countWithin(kernel.getExtent(problem.extents[dim]),
                                     window.origin[dim], pipeline.tile[dim]);
    }
  }

  void declareOperand(kernel::MatrixSource source, int side) {
    auto type = b.getType<tile::SharedType>(
        pipeline.tile[side], products.getBlockElements(),
        getElementTypeOrSelf(source.value),
        kernel.plan.isKMajor(source, side) ? tile::Arrangement::KMajor
                                           : tile::Arrangement::MnMajor);
    operands.push_back(
        {kernel.plan.getBuffer(source.value), side,
         tile::StagesOp::create(b, type, stages, IntegerAttr())});
  }

  void fill(Index step, Index stage) {
    Index first = step.to(64) * products.getBlockElements();
    Index count = countWithin(kernel.getExtent(products.k), first,
                              products.getBlockElements());
    for (const Operand &operand : operands)
      tile::FillOp::create(
          b, tile::PickStageOp::create(b, operand.stages, stage),
          kernel.getPointer(operand.buffer),
          kernel.getLeadingDimension(operand.buffer),
          window.origin[operand.side], first, window.size[operand.side], count);
  }

  /// One side's scales for a block of K, where the sums need them. Null if they
  /// span K, since the epilogue applies those.
  Tile loadScales(Operation *product, int side, Index step) {
    kernel::ProductOperands sides(product);
    if (!sides.blocks[side] || (*sides.blocks[side])[1] == kAll)
      return {};
    int64_t span = (*sides.blocks[side])[0];
    Pair block = pipeline.tile;
    Window part = {{step.to(64), step.to(64)}, {step.like(1), step.like(1)}};
    part.origin[side] =
        span == kAll ? window.origin[side].like(0) : window.origin[side] / span;
    if (span != kAll && span < block[side]) {
      block[side] = span;
      part.size[side] = window.size[side].ceilDiv(span);
    }

    kernel::MatrixSource source = sides.scales[side];
    Value buffer = kernel.plan.getBuffer(source.value);
    int contiguous = kernel.plan.isKMajor(source, side) ? 1 - side : side;
    Value scales = tile::LoadOp::create(
        b,
        tile::getTileType(*layout.reduce(block), getElementTypeOrSelf(buffer)),
        kernel.getPointer(buffer), kernel.getLeadingDimension(buffer),
        part.origin[0], part.origin[1], part.size[0], part.size[1], contiguous,
        /*vector=*/1, IntegerAttr());
    return {b, scales};
  }

  /// Calls `meanwhile`, if there is one, after the first quarter.
  Values multiply(Values sums, Value lhs, ValueRange rhs,
                  function_ref<void()> meanwhile) {
    for (int64_t quarter = 0; quarter < tile::WarpMmaOp::kQuarters; ++quarter) {
      sums = tile::WarpMmaOp::create(b, ValueRange(sums).getTypes(), sums, lhs,
                                     rhs, quarter)
                 .getResults();
      if (quarter == 0 && meanwhile)
        meanwhile();
    }
    return sums;
  }

  /// Scales and adds each product over one block of K. The products go one at a
  /// time, so that they can share the registers of their partial sums.
  Values promote(Values sums, Index step, Value lhs, ValueRange rhs,
                 function_ref<void()> meanwhile) {
    Tile byRow = loadScales(ops.front(), 0, step);
    for (auto [i, op] : llvm::enumerate(ops)) {
      Tile byColumn = loadScales(op, 1, step);
      Tile term(b, multiply({Tile::zeros(b, layout)}, lhs, rhs[i],
                            i == 0 ? meanwhile : nullptr)
                       .front());
      Tile factor = byRow ? byRow.widen() : Tile();
      if (byColumn && !factor)
        factor = byColumn.widen();
      else if (byColumn && hasColumnFactors(products.rhs[i]))
        term = term * byColumn.widen();
      else if (byColumn)
        factor = factor * byColumn.widen();
      Tile sum(b, sums[i]);
      sums[i] = factor ? term.fma(factor, sum) : term + sum;
    }
    return sums;
  }

  /// `carried` is the sums, the stage that is free, and the one to multiply.
  Values takeStep(Index step, const Values &carried, bool fills) {
    Values sums(ArrayRef(carried).drop_back(2));
    Index vacant(b, carried.end()[-2]), stage(b, carried.back());
    tile::FillWaitOp::create(b, stages - 2);
    auto refill = [&] {
      if (fills)
        fill(step + (stages - 1), vacant);
      tile::FillCommitOp::create(b);
    };
    Values buffers;
    for (const Operand &operand : operands)
      buffers.push_back(tile::PickStageOp::create(b, operand.stages, stage));
    ValueRange rhs = ValueRange(buffers).drop_front();
    sums = products.promotes ? promote(sums, step, buffers.front(), rhs, refill)
                             : multiply(sums, buffers.front(), rhs, refill);
    sums.append(
        {stage, stage.equals(stages - 1).select(stage.like(0), stage + 1)});
    return sums;
  }

  Values walkK() {
    Index steps = kernel.getExtent(products.k)
                      .ceilDiv(products.getBlockElements())
                      .to(32);
    Index zero = steps.like(0), one = steps.like(1);
    Index ahead = steps.like(stages - 1);
    zero.loop(ahead, one, {}, [&](Index step, const Values &) {
      (step < steps).branch([&] { fill(step, step); });
      tile::FillCommitOp::create(b);
      return Values();
    });

    Values carried(ops.size(), Tile::zeros(b, layout));
    carried.append({ahead, zero});
    Index lastFill = steps.max(ahead) - ahead;
    for (bool fills : {true, false})
      carried = (fills ? zero : lastFill)
                    .loop(fills ? lastFill : steps, one, carried,
                          [&](Index step, const Values &values) {
                            return takeStep(step, values, fills);
                          });
    carried.truncate(ops.size());
    return carried;
  }

  KernelBuilder &kernel;
  lowering::Builder &b;
  const Problem &problem;
  const Products &products;
  const Pipeline &pipeline;
  SmallVector<Operation *> ops;
  Layout layout;
  int64_t stages;

  Window window;
  /// The left one, and then each product's right one.
  SmallVector<Operand> operands;
};

} // namespace

void lowering::buildLockstepKernel(KernelBuilder &kernel,
                                   const Pipeline &pipeline) {
  LockstepSkeleton(kernel, pipeline).build();
}
