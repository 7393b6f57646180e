//===- WgmmaLoop.cpp - Warpgroups multiply from shared memory -------------===//

#include "Formats.h"
#include "MainLoop.h"
#include "Transposer.h"

#include "kiln/Schedule/Wgmma.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

class WgmmaLoop : public MainLoop {
public:
  WgmmaLoop(const Gemm &gemm, const Ring &ring, Value warpgroup)
      : gemm(gemm), b(gemm.b), pipeline(gemm.pipeline), stage(gemm.plan.stage),
        ring(ring), warpgroup(warpgroup) {
    if (wgmma::transposes(pipeline))
      transposer.emplace(gemm);
  }

  Layout getLayout(const Work &work, int64_t columns) const override {
    if (transposer)
      return wgmma::getTransposedLayout(pipeline, work.parts);
    return work.isSplit() ? *wgmma::getShare(pipeline, work.parts)
                          : wgmma::getLayout(pipeline, columns);
  }

  Values start() override { return {ring.first()}; }

  Values multiply(const Work &work, Values &carried,
                  const Overlap &overlap) override {
    Value &cursor = carried.front();
    Values sums = walkK(work, cursor, overlap.prefetch);
    overlap.load();
    if (work.isSplit())
      sums = addParts(work, sums, cursor);
    if (transposer)
      for (auto [product, sum] : llvm::enumerate(sums))
        sum =
            (*transposer)(product, {b, sum}, getLayout(work, pipeline.tile[1]));
    return sums;
  }

  std::optional<Index> isIdle(const Work &work) override {
    if (pipeline.swapped || pipeline.warpgroups == 1 || work.isSplit() ||
        countReductionBytes(gemm.problem, getLayout(work, pipeline.tile[1])))
      return std::nullopt;
    constexpr int64_t rowsOfSlab = 64;
    return work.end[0] - work.origin[0] <= Index(b, warpgroup) * rowsOfSlab;
  }

  void skip(const Work &work, Values &carried) override {
    carried = work.firstStep.loop(work.endStep, work.endStep.like(1), carried,
                                  [&](Index, const Values &at) {
                                    ring.wait(at[0]);
                                    ring.release(at[0]);
                                    return Values{ring.next(at[0])};
                                  });
  }

protected:
  /// Moves `cursor` past the stages of `work`.
  virtual Values walkK(const Work &work, Value &cursor,
                       function_ref<void()> prefetch) = 0;

  Value issue(Value sums, Value lhs, Value rhs, bool overwrite,
              int64_t span = 0) {
    return tile::MmaOp::create(b, sums, lhs, rhs, warpgroup, overwrite,
                               pipeline.swapped, span, stage.spans);
  }
  Values await(ValueRange sums) {
    return tile::MmaWaitOp::create(b, sums.getTypes(), sums).getResults();
  }

  const Gemm &gemm;
  lowering::Builder &b;
  const Pipeline &pipeline;
  const Stage &stage;
  const Ring &ring;
  Value warpgroup;

private:
  /// Adds up the cluster's sums, and keeps this block's share.
  Values addParts(const Work &work, Values sums, Value cursor) {
    // Whoever may fill the last stage again knows that all are done with it.
    bool drains = pipeline.splitTail;
    if (drains) {
      for (int64_t i = 1; i < gemm.plan.stages; ++i)
        cursor = ring.next(cursor);
      ring.acquire(cursor);
    }
    Type share = tile::getTileType(*wgmma::getShare(pipeline, work.parts),
                                   b.getF32Type());
    for (Value &sum : sums)
      sum = tile::ReduceScatterOp::create(b, share, sum, drains, IntegerAttr(),
                                          IntegerAttr());
    return sums;
  }

  std::optional<Transposer> transposer;
};

/// The sums stay with the tensor cores for all of K.
class AccumulatingLoop final : public WgmmaLoop {
public:
  using WgmmaLoop::WgmmaLoop;

private:
  Values walkK(const Work &work, Value &cursor,
               function_ref<void()> prefetch) override {
    // Some microseconds before the last product.
    constexpr int64_t blocksBeforeEnd = 16;
    int64_t lead = blocksBeforeEnd / pipeline.depth;
    Index signal = work.endStep.max(work.firstStep + lead) - lead;

    // Weights that share a buffer share an instruction, and so their sums.
    SmallVector<const Operand *> leaders;
    Values initial;
    for (const Operand &weights : llvm::drop_begin(gemm.operands)) {
      Stage::Place place = stage.operands[weights.number];
      if (place.firstRow > 0)
        continue;
      leaders.push_back(&weights);
      Layout layout =
          wgmma::getLayout(pipeline, stage.buffers[place.buffer].rows);
      initial.push_back(tile::PinOp::create(b, Tile::zeros(b, layout)));
    }
    initial.push_back(cursor);

    // Nothing stays in flight from step to step: the other warpgroup fills the
    // gap, and the stage is free again sooner.
    auto takeStep = [&](Index step, Values sums) {
      Value current = sums.pop_back_val();
      if (prefetch)
        step.equals(signal).branch(prefetch);
      ring.wait(current);
      for (const Slot &slot : ring.getSlots(current)) {
        for (auto [sum, weights] : llvm::zip(sums, leaders)) {
          Value lhs = getMatrix(gemm, gemm.operands.front(), slot);
          sum = issue(sum, lhs, getMatrix(gemm, *weights, slot),
                      /*overwrite=*/false);
        }
      }
      sums = await(sums);
      ring.release(current);
      sums.push_back(ring.next(current));
      return sums;
    };
    Values sums = work.firstStep.loop(work.endStep, work.endStep.like(1),
                                      initial, takeStep);
    cursor = sums.pop_back_val();

    int64_t count = std::ssize(gemm.products.rhs);
    if (std::ssize(sums) == count)
      return sums;
    return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) -> Value {
      return Tile(b, sums.front()).getColumns(i, count);
    });
  }
};

/// Each panel's product over one span of K is scaled and added in f32.
/// Registers leave no room for a second such product, so while one warpgroup
/// adds, the other keeps the tensor cores busy, and whatever stands between a
/// wait and the next product delays both. The next stage is therefore awaited
/// under this one's last product, and so are its multipliers read, where they
/// take few registers.
///
/// The sums are kept as each strip's layers. A panel has one or more strips.
class PromotingLoop final : public WgmmaLoop {
public:
  PromotingLoop(const Gemm &gemm, const Ring &ring, Value warpgroup)
      : WgmmaLoop(gemm, ring, warpgroup), strips(stage.strips),
        panel(wgmma::getPanel(pipeline)), layers(wgmma::getLayers(pipeline)),
        perPanel(panel / stage.shape.strip), count(strips.size() * layers),
        layout(wgmma::getLayout(pipeline, stage.shape.strip, layers)),
        waitsAhead(!pipeline.swapped || pipeline.staged),
        readsAhead(!pipeline.swapped && !gemm.products.k.isDynamic() &&
                   perPanel == 1 && stage.spans == 1 &&
                   !gemm.products.hasColumnFactors()),
        takesTurns(wgmma::takesTurns(gemm.problem, pipeline)) {}

  /// The first warpgroup gets the first turn, and takes up the last.
  Values start() override {
    if (takesTurns)
      Index(b, warpgroup).equals(1).branch([&] {
        tile::PassTurnOp::create(b, warpgroup);
      });
    return WgmmaLoop::start();
  }
  void finish() override {
    if (takesTurns)
      Index(b, warpgroup).equals(0).branch([&] {
        tile::AwaitTurnOp::create(b, warpgroup);
      });
  }

private:
  /// One stage, while its panels are added.
  struct Step {
    Values sums;
    /// The rows' multipliers that were read ahead, and are not yet used.
    ArrayRef<Value> known;
    /// Handing the same registers from product to product keeps ptxas from
    /// spilling.
    Value partial;
    /// Whether this is the only step, so that the sums are known to be zero.
    bool isAlone;
    /// Runs under the stage's last product.
    function_ref<void()> lookAhead;
    size_t panelsLeft;
    /// The rows' scales, if all strips of a span take them from one read.
    Tile rowScales = {};
  };

  Values walkK(const Work &work, Value &cursor,
               function_ref<void()> prefetch) override {
    // The loop leaves no registers for addresses.
    if (prefetch)
      prefetch();
    constexpr size_t fewRegisters = 64;
    bool isSmall = !waitsAhead && pipeline.depth * stage.spans * count *
                                          layout.getNumRegisters() <=
                                      fewRegisters;

    // The loop carries the sums, the cursor, and what was read ahead.
    Values initial(count, Tile::zeros(b, layout));
    initial.push_back(cursor);
    if (readsAhead)
      initial.append(lookAhead(cursor));
    else if (waitsAhead)
      (work.firstStep < work.endStep).branch([&] { lookAhead(cursor); });
    Values final = work.firstStep.loop(
        work.endStep, work.endStep.like(1), initial,
        [&](Index step, const Values &carried) {
          return isSmall ? addAtOnce(carried) : addInTurn(work, step, carried);
        });
    cursor = final[count];
    return join(
        join(ArrayRef(final).take_front(count), layers, stage.shape.strip),
        strips.size() / gemm.products.rhs.size(), pipeline.tile[1]);
  }

  /// A small tile has room for all products of a stage, and waits only once.
  Values addAtOnce(Values sums) {
    Value cursor = sums.pop_back_val();
    ring.wait(cursor);
    Values partials;
    for (const Slot &slot : ring.getSpans(cursor))
      for (const Stage::Strip &strip : strips)
        partials.push_back(multiplyPanel(
            slot, strip, /*layer=*/0,
            tile::UndefinedOp::create(b, sums.front().getType())));
    SmallVector<Multipliers> multipliers;
    for (const Slot &slot : ring.getSpans(cursor))
      for (const Stage::Strip &strip : strips)
        multipliers.push_back(
            {readByRow(slot, strip, /*layer=*/0), readByColumn(slot, strip)});
    partials = await(partials);
    ring.release(cursor);
    for (auto [i, partial] : llvm::enumerate(partials))
      add(sums[i % count], {b, partial}, multipliers[i]);
    sums.push_back(ring.next(cursor));
    return sums;
  }

  Values addInTurn(const Work &work, Index number, ArrayRef<Value> carried) {
    Value current = carried[count], following = ring.next(current);
    if (!waitsAhead)
      ring.wait(current);
    Values ahead;
    // After the last step there is no next stage, so this one is read again.
    auto lookAtNext = [&] {
      if (waitsAhead)
        ahead = lookAhead(arith::SelectOp::create(b, number + 1 < work.endStep,
                                                  following, current));
    };
    Step step = {Values(carried.take_front(count)),
                 carried.drop_front(count + 1),
                 tile::UndefinedOp::create(b, getType(panel, layers)),
                 hasOneStep(work),
                 lookAtNext,
                 pipeline.depth * stage.spans * count / perPanel};
    for (const Slot &slot : ring.getSpans(current)) {
      for (size_t first = 0; first < strips.size(); first += perPanel) {
        SmallVector<Tile> byColumn(perPanel);
        for (size_t layer = 0; layer < layers; ++layer)
          addPanel(step, slot, first, layer, byColumn);
      }
    }
    step.sums.push_back(following);
    step.sums.append(ahead);
    return step.sums;
  }

  bool hasOneStep(const Work &work) const {
    const Products &products = gemm.products;
    return !products.k.isDynamic() &&
           products.k.size <=
               products.getBlockElements() * pipeline.depth * work.parts;
  }

  /// The first layer reads `byColumn` for all.
  void addPanel(Step &step, const Slot &slot, size_t firstStrip, size_t layer,
                MutableArrayRef<Tile> byColumn) {
    ArrayRef<Stage::Strip> own = strips.slice(firstStrip, perPanel);
    // Two panels would then add zero to the same registers. ptxas 13.0 can take
    // the second addition for the first, and drop the product between them.
    if (step.isAlone)
      step.partial = tile::UndefinedOp::create(b, step.partial.getType());
    if (takesTurns)
      tile::AwaitTurnOp::create(b, warpgroup);
    step.partial = multiplyPanel(slot, own.front(), layer, step.partial);
    if (takesTurns)
      tile::PassTurnOp::create(b, warpgroup);
    SmallVector<Multipliers> multipliers(perPanel);
    for (auto [i, strip] : llvm::enumerate(own)) {
      if (layer == 0)
        byColumn[i] = readByColumn(slot, strip);
      if (wgmma::transposes(pipeline) && strip.byBlock) {
        // A thread needs a quarter of them, and shared memory is busy.
        if (firstStrip + i == 0)
          step.rowScales = readRowScales(gemm, slot, strip, layout, 0);
        multipliers[i].byRow =
            applyBlockScale(gemm, slot, strip, step.rowScales);
      } else if (!readsAhead)
        multipliers[i].byRow = readByRow(slot, strip, layer);
      else if (strip.byRow)
        multipliers[i].byRow = {b, step.known.consume_front()};
    }
    bool isLast = --step.panelsLeft == 0;
    if (isLast)
      step.lookAhead();
    step.partial = await(step.partial).front();
    for (auto [i, strip] : llvm::enumerate(own))
      multipliers[i].byColumn = rereadByColumn(slot, strip, byColumn[i]);
    if (isLast)
      ring.release(slot.cursor);
    for (size_t i = 0; i < perPanel; ++i)
      add(step.sums[(firstStrip + i) * layers + layer],
          Tile(b, step.partial).getColumns(i, perPanel), multipliers[i]);
  }

  /// Waits for a stage, and gives what is read ahead of it.
  Values lookAhead(Value cursor) {
    ring.wait(cursor);
    Values all;
    for (const Slot &slot : ring.getSpans(cursor))
      for (size_t i = 0; readsAhead && i < count; ++i)
        if (Tile byRow = readByRow(slot, strips[i / layers], i % layers))
          all.push_back(tile::PinOp::create(b, byRow));
    return all;
  }

  Value multiplyPanel(const Slot &slot, const Stage::Strip &first,
                      int64_t layer, Value registers) {
    int64_t rows = layout.getShape()[0];
    Value lhs =
        getMatrix(gemm, gemm.operands.front(), slot, layer * rows, rows);
    Value rhs = getMatrix(gemm, gemm.getWeights(first.product), slot,
                          first.firstColumn, panel);
    return issue(registers, lhs, rhs, /*overwrite=*/true, slot.span);
  }

  void add(Value &sum, Tile partial, const Multipliers &multipliers) {
    sum = tile::PinOp::create(b, multipliers.addScaled({b, sum}, partial));
  }

  Tile readByRow(const Slot &slot, const Stage::Strip &strip, int64_t layer) {
    return applyBlockScale(
        gemm, slot, strip,
        readRowScales(gemm, slot, strip, layout, layer * layout.getShape()[0]));
  }
  Tile readByColumn(const Slot &slot, const Stage::Strip &strip) {
    return readColumnMultipliers(gemm, slot, strip,
                                 wgmma::getLayout(pipeline, stage.shape.strip));
  }

  /// Registers may not hold all the columns' multipliers beside an unfinished
  /// product. Then they are read a second time when it has finished, and only
  /// the first few come from the `early` read, whose others fall away.
  Tile rereadByColumn(const Slot &slot, const Stage::Strip &strip, Tile early) {
    constexpr int64_t parts = 4;
    if (!early || pipeline.swapped || stage.shape.strip % (8 * parts) != 0 ||
        gemm.plan.spareRegisters > 0)
      return early;
    Tile late = readByColumn(slot, strip);
    Values columns;
    for (int64_t i = 0; i < parts; ++i)
      columns.push_back((i == 0 ? early : late).getColumns(i, parts));
    return {b, tile::ConcatenateOp::create(b, Value(late).getType(), columns)};
  }

  Type getType(int64_t columns, int64_t ofLayers) {
    return tile::getTileType(wgmma::getLayout(pipeline, columns, ofLayers),
                             b.getF32Type());
  }

  /// Makes a tile of `columns` columns from `each` of the `parts` in turn.
  Values join(ArrayRef<Value> parts, size_t each, int64_t columns) {
    Values joined;
    for (; !parts.empty(); parts = parts.drop_front(each))
      joined.push_back(tile::ConcatenateOp::create(b, getType(columns, 1),
                                                   parts.take_front(each)));
    return joined;
  }

  ArrayRef<Stage::Strip> strips;
  int64_t panel;
  /// The last counts the tiles of sums.
  size_t layers, perPanel, count;
  /// Of one layer of one strip.
  Layout layout;
  bool waitsAhead, readsAhead, takesTurns;
};

} // namespace

std::unique_ptr<MainLoop>
lowering::createWgmmaLoop(const Gemm &gemm, const Ring &ring, Value warpgroup) {
  if (gemm.products.decodes())
    return createDecodingLoop(gemm, ring, warpgroup);
  if (gemm.products.promotes)
    return std::make_unique<PromotingLoop>(gemm, ring, warpgroup);
  return std::make_unique<AccumulatingLoop>(gemm, ring, warpgroup);
}
