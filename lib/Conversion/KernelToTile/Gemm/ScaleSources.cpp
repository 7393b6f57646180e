//===- ScaleSources.cpp - The ways of scales to a stage -------------------===//
//
// Scales travel in the ring, so that the tensor cores never wait for global
// memory.
//
//===----------------------------------------------------------------------===//

#include "Formats.h"
#include "Sources.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// The scales of `count` of an operand's lines, from the tile's `offset`th.
static Tile loadLines(const Gemm &gemm, const Operand &operand,
                      const Work &work, int64_t offset, int64_t count,
                      Index span) {
  int64_t lines = operand.facts.format.scales->block[0];
  Index end = work.end[operand.side];
  Index first = (work.origin[operand.side] + offset).min(end - 1);
  bool hasMany = lines != kAll && lines < count;
  Pair shared = {1, 1};
  shared[operand.side] = hasMany ? lines : count;
  return loadScales(
      gemm, operand, *spreadOverWarp(operand.side, count).reduce(shared),
      lines == kAll ? first.like(0) : first / lines,
      hasMany ? (end - first).min(count).ceilDiv(lines) : first.like(1), span);
}

void lowering::prefetchBlockScales(const Gemm &gemm, const Work &work) {
  const Stage &stage = gemm.plan.stage;
  constexpr int64_t mostBlocks = 128;
  KernelBuilder &kernel = gemm.kernel;
  Index block = work.firstStep * stage.shape.depth;
  Index count =
      ((work.endStep - work.firstStep) * stage.shape.depth).min(mostBlocks);
  for (const Stage::Strip &strip : stage.strips) {
    const Operand &weights = gemm.getWeights(strip.product);
    const Format &format = weights.facts.format;
    if (format.getScaling() != Scaling::ByBlock ||
        format.scales->block[0] == kAll || gemm.products.k.isDynamic())
      continue;
    Index column = (work.origin[1] + strip.firstColumn).min(work.end[1] - 1) /
                   format.scales->block[0];
    tile::PrefetchOp::create(
        gemm.b, kernel.getPointer(weights.scales),
        kernel.getLeadingDimension(weights.scales.buffer), block.to(64),
        column.to(64), count, count.like(1), !format.scales->isKMajor,
        tile::getTileType(spreadOverWarp(0, mostBlocks),
                          getElementTypeOrSelf(weights.scales.buffer)));
  }
}

namespace {

/// A scale for each line of one operand, by TMA.
class CopiedLines final : public Source {
public:
  CopiedLines(const Gemm &gemm, const Operand &operand)
      : gemm(gemm), operand(operand) {
    Extent k = gemm.products.k;
    int64_t along = operand.facts.format.scales->block[1];
    const Stage &stage = gemm.plan.stage;
    gemm.kernel.requireAlignedLines(operand.scales.buffer);
    map = gemm.kernel.addTensorMap(
        operand.scales,
        {gemm.problem.extents[operand.side],
         {ceilDiv(k.size, along), k.divisor * along}},
        {operand.side ? stage.shape.strip
                      : stage.buffers[*stage.strips.front().byRow].rows,
         1});
  }

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    ArrayRef<Stage::Strip> strips = gemm.plan.stage.strips;
    if (operand.side == 0)
      return copyBox(gemm.b, map, {work.origin[0], block},
                     slot.get(*strips.front().byRow));
    for (const Stage::Strip &strip : strips)
      if (&gemm.getWeights(strip.product) == &operand)
        copyBox(gemm.b, map, {work.origin[1] + strip.firstColumn, block},
                slot.get(*strip.byColumn));
  }

private:
  const Gemm &gemm;
  const Operand &operand;
  Value map;
};

/// The one scale of a strip's block of weights, through a register.
class CopiedBlock final : public Source {
public:
  CopiedBlock(const Gemm &gemm, const Stage::Strip &strip)
      : gemm(gemm), strip(strip) {}

  int64_t countRegisters() const override { return 1; }
  Values fetch(const Work &work, Index block) override {
    return {loadLines(gemm, gemm.getWeights(strip.product), work,
                      strip.firstColumn, 1, block)};
  }
  void deliver(const Work &, Index, const Slot &slot,
               const Values &fetched) override {
    Tile scale = Tile(gemm.b, fetched.front()).widen();
    tile::WriteOp::create(gemm.b, scale, slot.get(*strip.byBlock));
  }

private:
  const Gemm &gemm;
  const Stage::Strip &strip;
};

/// All scales, by ordinary loads, which take any layout and type.
class FedScales final : public Source {
public:
  explicit FedScales(const Gemm &gemm)
      : gemm(gemm), lhs(gemm.operands.front()), stage(gemm.plan.stage) {}

  void warmUp(const Work &work) override { prefetchBlockScales(gemm, work); }

  /// Those of several spans would not fit, and are loaded as they are written.
  int64_t countRegisters() const override {
    if (stage.spans > 1)
      return 0;
    int64_t count =
        hasScales(lhs) ? ceilDiv(stage.shape.tile[0], kWarpSize) : 0;
    for (const Stage::Strip &strip : stage.strips)
      if (hasScales(gemm.getWeights(strip.product)))
        count += strip.byColumn ? ceilDiv(stage.shape.strip, kWarpSize) : 1;
    return count;
  }

  /// The left operand's, and then each strip's. Some may be null.
  Values fetch(const Work &work, Index span) override {
    auto load = [&](const Operand &operand, int64_t offset, int64_t count) {
      return hasScales(operand)
                 ? loadLines(gemm, operand, work, offset, count, span)
                 : Tile();
    };
    Values scales = {load(lhs, 0, stage.shape.tile[0])};
    for (const Stage::Strip &strip : stage.strips)
      scales.push_back(load(gemm.getWeights(strip.product), strip.firstColumn,
                            stage.shape.strip));
    return scales;
  }

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &fetched) override {
    if (stage.spans == 1)
      return store(slot, fetched);
    for (Slot span = slot; span.span < stage.spans; ++span.span)
      store(span, fetch(work, block * stage.spans + span.span));
  }

private:
  void store(const Slot &slot, const Values &fetched) {
    auto write = [&](Tile tile, unsigned buffer, int dim, int64_t count) {
      Tile spread = tile.broadcast(spreadOverWarp(dim, count));
      tile::WriteOp::create(gemm.b, spread, slot.get(buffer));
    };
    for (auto [strip, own] :
         llvm::zip(stage.strips, llvm::drop_begin(fetched))) {
      auto [byRow, byColumn] =
          combineScales({gemm.b, fetched.front()},
                        gemm.getWeights(strip.product), {gemm.b, own});
      // Where the rows have no scales, they take the block's.
      if (strip.byRow)
        write(byRow ? byRow : byColumn, *strip.byRow, 0, stage.shape.tile[0]);
      if (strip.byColumn)
        write(byColumn, *strip.byColumn, 1, stage.shape.strip);
    }
  }

  static bool hasScales(const Operand &operand) {
    return operand.facts.format.hasScalesAlongK();
  }

  const Gemm &gemm;
  const Operand &lhs;
  const Stage &stage;
};

} // namespace

Sources lowering::createCopiedScaleSources(const Gemm &gemm) {
  Sources sources;
  // Those who gather the rows bring all scales but the weights' lines.
  bool gathers = gemm.products.gathersRows;
  for (const Operand &operand : llvm::drop_begin(gemm.operands, gathers))
    if (operand.facts.format.getScaling() == Scaling::ByLine)
      sources.push_back(std::make_unique<CopiedLines>(gemm, operand));
  for (const Stage::Strip &strip : gemm.plan.stage.strips)
    if (strip.byBlock && !gathers)
      sources.push_back(std::make_unique<CopiedBlock>(gemm, strip));
  return sources;
}

Sources lowering::createFedScaleSources(const Gemm &gemm) {
  Sources sources;
  sources.push_back(std::make_unique<FedScales>(gemm));
  return sources;
}
