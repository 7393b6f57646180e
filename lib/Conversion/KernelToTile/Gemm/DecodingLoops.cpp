//===- DecodingLoops.cpp - Main loops that take weights from registers ----===//

#include "Decoder.h"
#include "Formats.h"
#include "MainLoop.h"

#include "kiln/Schedule/Decoding.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

/// The products' weights lie side by side, so that one tile holds all sums.
class DecodingLoop : public MainLoop {
public:
  DecodingLoop(const Gemm &gemm, Index warpgroup)
      : gemm(gemm), b(gemm.b), pipeline(gemm.pipeline),
        products(decoding::countDecoders(gemm.products, pipeline)),
        teams(decoding::countTeams(pipeline)),
        steps(decoding::getShare(gemm.products, pipeline) / kStepElements),
        stepsInBlock(gemm.products.getBlockElements() / kStepElements),
        stepsInMma(countStepsInMma(gemm.products.lhs.format.bits)),
        columns(decoding::getColumns(pipeline, products)),
        team(teams == 1 ? warpgroup.like(0)
                        : warpgroup / (pipeline.warpgroups / teams)) {
    setHeight(pipeline.tile[0]);
  }

  Layout getLayout(const Work &work, int64_t) const override {
    Layout whole = decoding::getLayout(pipeline);
    return work.isSplit() ? *whole.scatter(work.parts) : whole;
  }

  Values multiply(const Work &work, Values &carried,
                  const Overlap &overlap) override {
    decoders.clear();
    for (unsigned product = 0; product < products; ++product)
      decoders.emplace_back(gemm, product, work, team);
    Tile all(b, walkK(work, carried, overlap.prefetch));
    if (gemm.products.lhs.format.getScaling() == Scaling::AfterSum) {
      // Otherwise ptxas would wait for them a few at a time, and the epilogue's
      // loads would rise above them.
      Tile scales = loadTokenScales(work);
      tile::IssueLoadsOp::create(b);
      all = {b, tile::PinOp::create(b, all * scales.widen())};
      tile::IssueLoadsOp::create(b);
    }
    overlap.load();
    if (teams > 1)
      all = {b, tile::ReduceOp::create(b, getFloats(*layout.reduce({teams, 1})),
                                       tile::Combiner::Add, all, Value(),
                                       IntegerAttr(), IntegerAttr())};
    Values sums;
    for (int64_t i = 0; i < products; ++i)
      sums.push_back(decoders[i].restore(all.getColumns(i, products)));
    if (decoding::pairsProducts(pipeline)) {
      Type type = getFloats(decoding::getLayout(pipeline));
      sums = tile::UnpairOp::create(b, type, type, sums.front()).getResults();
    }
    for (Value &sum : sums)
      if (work.isSplit())
        sum = tile::ReduceScatterOp::create(
            b, getFloats(getLayout(work, pipeline.tile[1])), sum,
            /*drained=*/pipeline.splitTail, IntegerAttr(), IntegerAttr());
    return sums;
  }

protected:
  void setHeight(int64_t rows) {
    pipeline.tile[0] = rows;
    layout = getFragmentSums(rows, columns,
                             decoding::pairsProducts(pipeline) ? 2 : teams);
  }

  virtual Value walkK(const Work &work, Values &carried,
                      function_ref<void()> prefetch) = 0;

  /// What the decoders need from global memory comes a stage ahead.
  Values fetch(Index number) const {
    Values all;
    for (const Decoder &decoder : decoders)
      all.append(decoder.fetch(number));
    return all;
  }
  void open(Index number, const Slot &slot, ArrayRef<Value> fetched) {
    for (Decoder &decoder : decoders)
      decoder.open(number, slot, fetched);
  }
  Values decode(int64_t firstStep, int64_t count) {
    Type type = tile::getTileType(
        getFragment(columns, gemm.products.lhs.format.bits), b.getI32Type());
    Values fragments;
    for (int64_t step : llvm::seq(firstStep, firstStep + count)) {
      Values parts = llvm::map_to_vector(
          decoders, [&](Decoder &decoder) { return decoder.decode(step); });
      fragments.push_back(products == 1
                              ? parts.front()
                              : tile::ConcatenateOp::create(b, type, parts));
    }
    return fragments;
  }

  /// Adds this team's share of the `number`th stage to `sums`, scaling each
  /// span of K as the tokens ask. `multiply` sums some steps, from the first.
  Value promote(const Work &work, Index number, Value sums,
                function_ref<Value(int64_t, int64_t)> multiply) {
    int64_t spans = gemm.plan.stage.spans, each = stepsInBlock / spans;
    int64_t last = ceilDiv(gemm.products.k.size, each * kStepElements) - 1;
    Index firstSpan = (number * teams + team) * (steps / each);
    for (int64_t first = 0; first < steps; first += each) {
      Tile scales = loadScales(gemm, gemm.operands.front(),
                               getFragmentSums(pipeline.tile[0], columns),
                               getWindow(work, pipeline.tile),
                               (firstSpan + first / each).min(last));
      Tile partial(b, multiply(first, each));
      sums = Multipliers{scales ? scales.widen() : scales, {}}.addScaled(
          {b, sums}, partial);
    }
    return sums;
  }

  /// Those that span K. A thread has so many that they and the epilogue's
  /// inputs would not fit its registers together.
  Tile loadTokenScales(const Work &work) const {
    const Operand &tokens = gemm.operands.front();
    Window window = getWindow(work, pipeline.tile);
    int64_t rows = tokens.facts.format.scales->block[0];
    int64_t shared = pipeline.tile[0];
    Index first = window.origin[0], count = team.like(1);
    if (rows != kAll && rows < shared) {
      shared = rows;
      // Under the epilogue's very bound, LLVM would keep each clamped row.
      count = countWithin(work.end[0], work.origin[0], 2 * pipeline.tile[0])
                  .ceilDiv(rows);
    }
    Layout own = getFragmentSums(pipeline.tile[0], columns);
    return loadScales(gemm, tokens, *own.reduce({shared, product(columns)}),
                      rows == kAll ? first.like(0) : first / rows, count,
                      team.like(0));
  }

  /// The block of the tokens in which this team takes its `step`th step.
  Value getTokens(const Stages &stages, Value cursor, int64_t step) const {
    int64_t fewerRows = pipeline == gemm.pipeline ? 0 : pipeline.tile[0];
    auto ofTeam = [&](int64_t number) {
      int64_t block = (number * steps + step) / stepsInBlock;
      return getMatrix(gemm, gemm.operands.front(),
                       stages.getSlot(cursor, block), 0, fewerRows);
    };
    Value tokens = ofTeam(0);
    for (int64_t other = 1; other < teams; ++other)
      tokens =
          arith::SelectOp::create(b, team.equals(other), ofTeam(other), tokens);
    return tokens;
  }

  Type getFloats(const Layout &of) const {
    return tile::getTileType(of, b.getF32Type());
  }

  const Gemm &gemm;
  lowering::Builder &b;
  /// The GEMM's, with the height at hand.
  Pipeline pipeline;
  /// The products that a thread decodes.
  int64_t products, teams;
  /// In a team's share of a stage, in a block of K, and in an instruction.
  int64_t steps, stepsInBlock, stepsInMma;
  Factors columns;
  Layout layout;

private:
  Index team;
  SmallVector<Decoder, 2> decoders;
};

/// With wgmma, from a ring.
class WarpgroupLoop final : public DecodingLoop {
public:
  WarpgroupLoop(const Gemm &gemm, const Ring &ring, Index warpgroup)
      : DecodingLoop(gemm, warpgroup), ring(ring) {}

  Values start() override { return {ring.first()}; }

  Values fit(const Work &work, function_ref<Values()> take) override {
    auto takeAt = [&](int64_t rows) {
      setHeight(rows);
      return take();
    };
    int64_t lower = decoding::getLowerHeight(gemm.problem, gemm.pipeline);
    if (!lower)
      return take();
    return (work.end[0] - work.origin[0] <= lower)
        .choose([&] { return takeAt(lower); },
                [&] { return takeAt(gemm.pipeline.tile[0]); });
  }

private:
  Value issue(Value sums, Value stage, int64_t first, int64_t count,
              bool overwrite = false) {
    Values weights = decode(first, count);
    return tile::FragmentMmaOp::create(b, sums, getTokens(ring, stage, first),
                                       weights, first % stepsInBlock,
                                       overwrite);
  }
  Value await(Value sums) {
    return tile::MmaWaitOp::create(b, sums.getType(), sums).getResult(0);
  }

  /// Whoever may fill the last stage again knows that the whole cluster is done
  /// with the ring.
  void drain(Value cursor) {
    for (int64_t i = 1; i < gemm.plan.stages; ++i)
      cursor = ring.next(cursor);
    ring.acquire(cursor);
  }

  /// A batch of instructions is decoded while the previous one runs. That holds
  /// across stages too, so `release` frees a stage under the next one's.
  Value accumulate(Value sums, Value stage, function_ref<void()> release) {
    // Two of FP8 take as long to decode as eight of int4, and spare registers.
    int64_t instructionsInBatch = 4 / stepsInMma;
    int64_t slabs = layout.getNumRegisters(1) / 2;
    int64_t batch =
        stepsInMma * std::max<int64_t>(instructionsInBatch / slabs, 1);
    // A stage's last batch is still reading its registers when the next stage
    // decodes its first. ptxas keeps the two apart only if batches alternate.
    while (batch > stepsInMma && steps % (2 * batch) != 0)
      batch /= 2;
    assert(steps % (2 * batch) == 0);
    for (int64_t first = 0; first < steps; first += batch) {
      sums = issue(sums, stage, first, batch);
      tile::MmaWaitEarlierOp::create(b);
      if (first == 0)
        release();
    }
    return sums;
  }

  Value walkK(const Work &work, Values &carried,
              function_ref<void()> prefetch) override {
    // Some microseconds before the last product.
    constexpr int64_t stagesBeforeEnd = 4;
    Index signal =
        work.endStep.max(work.firstStep + stagesBeforeEnd) - stagesBeforeEnd;
    bool promotes = gemm.products.promotes;

    auto takeStage = [&](Index number, const Values &values) {
      Value sums = values[0], previous = values[1], current = values[2];
      Values ahead = fetch(number + 1);
      if (prefetch)
        number.equals(signal).branch(prefetch);
      ring.wait(current);
      open(number, ring.getSlot(current), ArrayRef(values).drop_front(3));
      if (promotes) {
        // While one warpgroup waits, the other decodes.
        sums = promote(work, number, sums, [&](int64_t first, int64_t count) {
          return await(issue(Tile::zeros(b, layout), current, first, count,
                             /*overwrite=*/true));
        });
        ring.release(current);
      } else {
        sums = accumulate(sums, current, [&] {
          ring.release(previous, work.firstStep < number);
        });
      }
      Values next = {sums, current, ring.next(current)};
      next.append(ahead);
      return next;
    };
    Value &cursor = carried.front();
    Values initial = {tile::PinOp::create(b, Tile::zeros(b, layout)), cursor,
                      cursor};
    initial.append(fetch(work.firstStep));
    Values final = work.firstStep.loop(work.endStep, work.endStep.like(1),
                                       initial, takeStage);
    cursor = final[2];
    Value sums = final[0];
    if (!promotes) {
      sums = await(sums);
      ring.release(final[1]);
    }
    if (work.isSplit() && pipeline.splitTail)
      drain(cursor);
    return sums;
  }

  const Ring &ring;
};

/// All warps meet once in each stage. The barrier says that the stage has come,
/// and that the previous one may be filled again.
class WarpLoop final : public DecodingLoop {
public:
  WarpLoop(const Gemm &gemm, const PlainStages &stages, const Sources &sources)
      : DecodingLoop(gemm, gemm.kernel.getId(tile::Id::Warp) / 4),
        stages(stages), sources(sources), count(gemm.plan.stages) {}

private:
  void fill(const Work &work, Index number, Index stage) {
    (number < work.endStep).branch([&] {
      for (const Slot &slot : stages.getSlots(stage)) {
        Index block = number * pipeline.depth + slot.number;
        for (const std::unique_ptr<Source> &source : sources)
          source->deliver(work, block, slot, source->fetch(work, block));
      }
    });
    tile::FillCommitOp::create(b);
  }

  Value accumulate(Value sums, Index stage, int64_t first, int64_t many) {
    Type words =
        tile::getTileType(getTokenWords(pipeline.tile[0]), b.getI32Type());
    for (int64_t step = first; step < first + many; step += stepsInMma) {
      Value tokens = tile::ReadQuarterOp::create(
          b, words, getTokens(stages, stage, step), /*side=*/1,
          step % stepsInBlock / stepsInMma);
      sums = tile::WarpFragmentMmaOp::create(
          b, sums, tokens, decode(step, stepsInMma),
          getMultipliedType(gemm.operands.front()));
    }
    return sums;
  }

  Value walkK(const Work &work, Values &, function_ref<void()>) override {
    Index first = work.firstStep, one = first.like(1);
    first.loop(first + (count - 1), one, {}, [&](Index number, const Values &) {
      fill(work, number, number - first);
      return Values();
    });

    auto takeStage = [&](Index number, const Values &values) {
      Value sums = values[0];
      Index previous(b, values[1]), current(b, values[2]);
      Values ahead = fetch(number + 1);
      tile::FillWaitOp::create(b, count - 2);
      fill(work, number + (count - 1), previous);
      open(number, stages.getSlot(current), ArrayRef(values).drop_front(3));
      auto sumSpan = [&](int64_t step, int64_t many) {
        return accumulate(Tile::zeros(b, layout), current, step, many);
      };
      sums = gemm.products.promotes ? promote(work, number, sums, sumSpan)
                                    : accumulate(sums, current, 0, steps);
      Values next = {
          sums, current,
          current.equals(count - 1).select(current.like(0), current + 1)};
      next.append(ahead);
      return next;
    };
    Values initial = {Tile::zeros(b, layout), first.like(count - 1),
                      first.like(0)};
    initial.append(fetch(first));
    Value sums = first.loop(work.endStep, one, initial, takeStage).front();
    gemm.kernel.admitSuccessor();
    if (teams > 1 || !gemm.problem.reductions.empty())
      tile::FreeStagesOp::create(b);
    return sums;
  }

  const PlainStages &stages;
  const Sources &sources;
  /// Of the stages.
  int64_t count;
};

} // namespace

std::unique_ptr<MainLoop> lowering::createDecodingLoop(const Gemm &gemm,
                                                       const Ring &ring,
                                                       Value warpgroup) {
  return std::make_unique<WarpgroupLoop>(gemm, ring, Index(gemm.b, warpgroup));
}

std::unique_ptr<MainLoop>
lowering::createDecodingLoop(const Gemm &gemm, const PlainStages &stages,
                             const Sources &sources) {
  return std::make_unique<WarpLoop>(gemm, stages, sources);
}
