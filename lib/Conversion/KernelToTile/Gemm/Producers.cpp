//===- Producers.cpp - The roles that fill a ring -------------------------===//

#include "Sources.h"

#include "kiln/Schedule/Wgmma.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

/// What some sources bring to one stage. Those that go through registers are
/// fetched when this is made.
class Delivery {
public:
  Delivery(const Gemm &gemm, const Work &work, Index step,
           ArrayRef<Source *> sources)
      : work(work), step(step), depth(gemm.pipeline.depth), sources(sources) {
    for (int64_t slot = 0; slot < depth; ++slot)
      for (Source *source : sources)
        fetched.push_back(source->countRegisters()
                              ? source->fetch(work, step * depth + slot)
                              : Values());
  }

  void deliver(const Ring &ring, Value cursor) const {
    const Values *next = fetched.begin();
    for (const Slot &slot : ring.getSlots(cursor))
      for (Source *source : sources)
        source->deliver(work, step * depth + slot.number, slot, *next++);
  }

private:
  const Work &work;
  Index step;
  int64_t depth;
  ArrayRef<Source *> sources;
  SmallVector<Values> fetched;
};

} // namespace

/// Before a block's first tile, runs what may overlap the previous kernel, and
/// then waits for that to end.
static void startUp(const Gemm &gemm, const Work &work, const Sources &sources,
                    function_ref<void()> headStart = nullptr,
                    bool waits = true) {
  work.isFirst.branch([&] {
    for (const std::unique_ptr<Source> &source : sources)
      source->warmUp(work);
    if (headStart)
      headStart();
    if (waits)
      gemm.kernel.awaitPredecessor();
  });
}

/// What one of several teams carries from tile to tile, at first: the place of
/// its next turn, and the steps until then.
static Values getFirstTurn(const Ring &ring, Index team) {
  Value cursor = team.like(0).loop(
      team, team.like(1), {ring.first()},
      [&](Index, const Values &at) { return Values{ring.next(at[0])}; })[0];
  return {cursor, team};
}

static Value getNextTurn(const Ring &ring, Value cursor, int64_t teams) {
  for (int64_t i = 0; i < teams; ++i)
    cursor = ring.next(cursor);
  return cursor;
}

void lowering::buildCopyRole(const Gemm &gemm, WorkSource &workSource,
                             const Ring &ring, const Sources &sources,
                             Index team, int64_t teams) {
  // Copies start first, and what waits in registers is written under them.
  SmallVector<Source *> weights, copied, written;
  for (const std::unique_ptr<Source> &source : sources)
    (source->countRegisters()  ? written
     : source->bringsWeights() ? weights
                               : copied)
        .push_back(source.get());
  const Pipeline &pipeline = gemm.pipeline;
  bool startsEarly = gemm.context.weightsAreReady;
  // Then the ring fills with the weights of as many tiles as it takes.
  bool neverWaits = startsEarly && copied.empty() && written.empty() &&
                    gemm.context.prologue &&
                    gemm.context.prologue->launches == 0;
  // The next kernel has a router to run before its first load. And blocks get
  // unequal shares of the memory's speed, so the longer K is, the earlier.
  bool admitsEarly =
      gemm.context.prologue && gemm.context.prologue->launches > 0;

  // What TMA brings later has to wait for all these.
  int64_t earlyStages = gemm.plan.stages;
  if (!copied.empty())
    earlyStages = gemm.plan.earlyStages.value_or(earlyStages);

  // Memory works on the first lap's weights while the previous kernel drains.
  auto takeHeadStart = [&](const Work &work, Index first, Value cursor,
                           Index end) {
    Index stride = end.like(teams);
    first.loop(end, stride, {cursor}, [&](Index step, const Values &at) {
      Delivery(gemm, work, step, weights).deliver(ring, at[0]);
      return Values{getNextTurn(ring, at[0], teams)};
    });
    if (!workSource.readsWeightsOnce() || !pipeline.prefetch ||
        earlyStages < gemm.plan.stages)
      return;
    (teams > 1 ? end + team : end)
        .loop((end + pipeline.prefetch).min(work.endStep), stride, {},
              [&](Index step, const Values &) {
                for (Source *source : weights)
                  for (int64_t slot = 0; slot < pipeline.depth; ++slot)
                    source->prefetch(work, step * pipeline.depth + slot);
                return Values();
              });
  };

  auto fill = [&](const Work &work, const Values &start) {
    Index first = work.firstStep, headStart = work.firstStep;
    if (teams > 1)
      first = first + Index(gemm.b, start[1]);
    if (startsEarly)
      headStart = work.isFirst.select(
          (headStart + earlyStages).min(work.endStep), headStart);
    startUp(
        gemm, work, sources,
        [&] {
          if (startsEarly)
            takeHeadStart(work, first, start[0], headStart);
        },
        !neverWaits);
    Values end = first.loop(
        work.endStep, first.like(teams), {start[0]},
        [&](Index step, const Values &at) {
          Delivery throughRegisters(gemm, work, step, written);
          ring.acquire(at[0]);
          workSource.reach(work, step);
          (startsEarly ? step >= headStart : Index::always(gemm.b)).branch([&] {
            // Threads have read the codes or scales that these replace. They
            // would lose more time to a fence than this one does.
            if (gemm.products.decodes() ||
                (wgmma::takesTurns(gemm.problem, pipeline) &&
                 gemm.plan.stage.shape.route == ScaleRoute::Copied))
              tile::FenceReadsOp::create(gemm.b);
            Delivery(gemm, work, step, weights).deliver(ring, at[0]);
          });
          Delivery(gemm, work, step, copied).deliver(ring, at[0]);
          throughRegisters.deliver(ring, at[0]);
          ring.commit(at[0]);
          if (admitsEarly)
            (step + 1 + (work.endStep - work.firstStep) / 4)
                .equals(work.endStep)
                .branch([&] { gemm.kernel.admitSuccessor(); });
          return Values{getNextTurn(ring, at[0], teams)};
        });
    if (teams > 1)
      end.push_back((first + work.endStep * (teams - 1)) % teams);
    return end;
  };
  workSource.forEach(
      teams > 1 ? getFirstTurn(ring, team) : Values{ring.first()}, fill);
  // A block of experts may have had no tile.
  if (gemm.problem.mapping)
    gemm.kernel.awaitPredecessor();
  // Late, so that the next kernel's first loads fall into the gap between the
  // two.
  gemm.kernel.admitSuccessor();
}

/// The same for the warps that may bring the left operand from a prologue.
static void startFeeding(const Gemm &gemm, const Work &work,
                         const Sources &sources) {
  startUp(gemm, work, sources);
  if (!gemm.context.prologue)
    return;
  work.isFirst.branch([&] {
    gemm.kernel.awaitKept(gemm.operands.front().codes.buffer);
    gemm.kernel.awaitKept(gemm.operands.front().scales.buffer);
  });
}

/// Asynchronous copies have no latency to hide.
static void copyEachStep(const Gemm &gemm, WorkSource &workSource,
                         const Ring &ring, const Sources &sources,
                         ArrayRef<Source *> all) {
  workSource.forEach(
      {ring.first()}, [&](const Work &work, const Values &start) {
        startFeeding(gemm, work, sources);
        return work.firstStep.loop(
            work.endStep, work.endStep.like(1), start,
            [&](Index step, const Values &at) {
              ring.acquire(at[0]);
              Delivery(gemm, work, step, all).deliver(ring, at[0]);
              ring.commit(at[0]);
              return Values{ring.next(at[0])};
            });
      });
}

/// To hide the latency of their loads, the teams take turns, and each loads for
/// a few of its turns at once.
void lowering::buildFeedRole(const Gemm &gemm, WorkSource &workSource,
                             const Ring &ring, const Sources &sources,
                             Index team, int64_t teams) {
  constexpr int64_t freeRegisters = 12;
  lowering::Builder &b = gemm.b;
  SmallVector<Source *> all;
  int64_t perStage = 0;
  for (const std::unique_ptr<Source> &source : sources) {
    all.push_back(source.get());
    perStage += source->countRegisters() * gemm.pipeline.depth;
  }
  if (teams == 1 && perStage == 0)
    return copyEachStep(gemm, workSource, ring, sources, all);
  int64_t turns =
      std::clamp<int64_t>(freeRegisters / std::max<int64_t>(perStage, 1), 1, 4);

  auto takeTurns = [&](const Work &work, Index first, Values at) {
    SmallVector<Delivery> deliveries;
    for (int64_t turn = 0; turn < turns; ++turn)
      deliveries.emplace_back(
          gemm, work, (first + turn * teams).min(work.endStep - 1), all);
    for (auto [turn, delivery] : llvm::enumerate(deliveries)) {
      Index step = first + turn * teams, exists = step < work.endStep;
      exists.branch([&] {
        ring.acquire(at[0]);
        delivery.deliver(ring, at[0]);
        ring.commit(at[0]);
      });
      Value later = getNextTurn(ring, at[0], teams);
      at = {arith::SelectOp::create(b, exists, later, at[0]),
            exists.select(step + teams, {b, at[1]})};
    }
    return at;
  };

  workSource.forEach(
      getFirstTurn(ring, team), [&](const Work &work, const Values &start) {
        startFeeding(gemm, work, sources);
        Index mine = work.firstStep + Index(b, start[1]);
        Values end =
            mine.loop(work.endStep, mine.like(teams * turns), {start[0], mine},
                      [&](Index first, const Values &at) {
                        return takeTurns(work, first, at);
                      });
        return Values{end[0], Index(b, end[1]) - work.endStep};
      });
}
