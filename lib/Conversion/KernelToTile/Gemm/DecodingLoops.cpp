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
        products(std::ssize(gemm.products.rhs)),
        teams(decoding::countTeams(pipeline)),
        steps(decoding::getShare(gemm.products, pipeline) / kStepElements),
        stepsInBlock(gemm.products.getBlockElements() / kStepElements),
        columns(decoding::getColumns(pipeline, products)),
        layout(getFragmentSums(pipeline.tile[0], columns, teams)),
        team(teams == 1 ? warpgroup.like(0)
                        : warpgroup / (pipeline.warpgroups / teams)) {}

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
    overlap.load();
    if (teams > 1)
      all = {b, tile::ReduceOp::create(b, getFloats(*layout.reduce({teams, 1})),
                                       tile::Combiner::Add, all, Value(),
                                       IntegerAttr(), IntegerAttr())};
    Values sums;
    for (int64_t i = 0; i < products; ++i) {
      Tile sum = all.getColumns(i, products);
      if (work.isSplit())
        sum = {b, tile::ReduceScatterOp::create(
                      b, getFloats(getLayout(work, pipeline.tile[1])), sum,
                      /*drained=*/false, IntegerAttr(), IntegerAttr())};
      sums.push_back(decoders[i].restore(sum));
    }
    return sums;
  }

protected:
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
  Value decode(int64_t step) {
    Values parts = llvm::map_to_vector(
        decoders, [&](Decoder &decoder) { return decoder.decode(step); });
    if (products == 1)
      return parts.front();
    return tile::ConcatenateOp::create(
        b, tile::getTileType(getFragment(columns), b.getI32Type()), parts);
  }

  /// The block of the tokens in which this team takes its `step`th step.
  Value getTokens(const Stages &stages, Value cursor, int64_t step) const {
    auto ofTeam = [&](int64_t number) {
      int64_t block = (number * steps + step) / stepsInBlock;
      return getMatrix(gemm, gemm.operands.front(),
                       stages.getSlot(cursor, block));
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
  const Pipeline &pipeline;
  int64_t products, teams;
  /// In a team's share of a stage, and in a block of K.
  int64_t steps, stepsInBlock;
  Factors columns;
  Layout layout;

private:
  Index team;
  SmallVector<Decoder, 2> decoders;
};

/// A batch of four instructions is decoded while the previous one runs. That
/// holds across stages too, so each is released under the next one's products.
class WarpgroupLoop final : public DecodingLoop {
public:
  WarpgroupLoop(const Gemm &gemm, const Ring &ring, Index warpgroup)
      : DecodingLoop(gemm, warpgroup), ring(ring) {}

  Values start() override { return {ring.first()}; }

private:
  Value walkK(const Work &work, Values &carried,
              function_ref<void()> prefetch) override {
    // Some microseconds before the last product.
    constexpr int64_t stagesBeforeEnd = 4;
    Index signal =
        work.endStep.max(work.firstStep + stagesBeforeEnd) - stagesBeforeEnd;
    constexpr int64_t instructionsInBatch = 4;
    int64_t slabs = layout.getNumRegisters(1) / 2;
    int64_t batch = std::max<int64_t>(instructionsInBatch / slabs, 1);
    // A stage's last batch is still reading its registers when the next stage
    // decodes its first. ptxas keeps the two apart only if batches alternate.
    while (batch > 1 && steps % (2 * batch) != 0)
      batch /= 2;
    assert(steps % 2 == 0);

    auto takeStage = [&](Index number, const Values &values) {
      Value sums = values[0], previous = values[1], current = values[2];
      Values ahead = fetch(number + 1);
      if (prefetch)
        number.equals(signal).branch(prefetch);
      ring.wait(current);
      open(number, ring.getSlot(current), ArrayRef(values).drop_front(3));
      for (int64_t first = 0; first < steps; first += batch) {
        Values weights;
        for (int64_t step = first; step < first + batch; ++step)
          weights.push_back(decode(step));
        sums = tile::FragmentMmaOp::create(b, sums,
                                           getTokens(ring, current, first),
                                           weights, first % stepsInBlock);
        tile::MmaWaitEarlierOp::create(b);
        if (first == 0)
          ring.release(previous, work.firstStep < number);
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
    Value sums =
        tile::MmaWaitOp::create(b, final[0].getType(), final[0]).getResult(0);
    ring.release(final[1]);
    cursor = final[2];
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

  Value walkK(const Work &work, Values &, function_ref<void()>) override {
    Index first = work.firstStep, one = first.like(1);
    first.loop(first + (count - 1), one, {}, [&](Index number, const Values &) {
      fill(work, number, number - first);
      return Values();
    });

    Type words =
        tile::getTileType(getTokenWords(pipeline.tile[0]), b.getI32Type());
    auto takeStage = [&](Index number, const Values &values) {
      Value sums = values[0];
      Index previous(b, values[1]), current(b, values[2]);
      Values ahead = fetch(number + 1);
      tile::FillWaitOp::create(b, count - 2);
      fill(work, number + (count - 1), previous);
      open(number, stages.getSlot(current), ArrayRef(values).drop_front(3));
      for (int64_t step = 0; step < steps; ++step) {
        Value tokens = tile::ReadQuarterOp::create(
            b, words, getTokens(stages, current, step), /*side=*/1,
            step % stepsInBlock);
        sums = tile::WarpFragmentMmaOp::create(
            b, sums, tokens, decode(step),
            getMultipliedType(gemm.operands.front()));
      }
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
