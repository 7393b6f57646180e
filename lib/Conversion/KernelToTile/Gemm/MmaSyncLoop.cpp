//===- MmaSyncLoop.cpp - All warps copy and multiply, in lockstep ---------===//
//
// With three stages, step 5 of K is
//
//     multiply three quarters of block 5, each while the next is being read
//     meanwhile, start to copy block 7 to stage 1
//     wait for block 6, in stage 0; then nobody reads block 5 any more
//     multiply the last quarter, while the first of block 6 is being read
//
// The last steps have nothing left to copy. They get a loop of their own, so
// that no branch stands between the products of the first.
//
//===----------------------------------------------------------------------===//

#include "Formats.h"
#include "MainLoop.h"

#include "kiln/Layout/WarpAccumulator.h"
#include "kiln/Schedule/MmaSync.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

class MmaSyncLoop final : public MainLoop {
public:
  MmaSyncLoop(const Gemm &gemm, const PlainStages &stages,
              const Sources &sources)
      : gemm(gemm), b(gemm.b), stages(stages), sources(sources),
        layout(mma_sync::getLayout(gemm.products, gemm.pipeline)),
        count(gemm.plan.stages), products(gemm.products.rhs.size()) {}

  Layout getLayout(const Work &, int64_t) const override { return layout; }

  Values multiply(const Work &work, Values &, const Overlap &overlap) override {
    Values sums = walkK(work);
    gemm.kernel.admitSuccessor();
    if (!gemm.problem.reductions.empty())
      tile::FreeStagesOp::create(b);
    overlap.load();
    return sums;
  }

private:
  static constexpr int64_t kQuarters = tile::ReadQuarterOp::kQuarters;

  /// Where a step of K finds its operands.
  struct Step {
    const Work &work;
    Index number, stage, nextStage;
    /// Starts the copies that go with a quarter.
    function_ref<void(int64_t)> refill;
  };

  void fill(Source &source, const Work &work, Index step, Index stage) {
    source.deliver(work, step, stages.getSlot(stage), source.fetch(work, step));
  }

  Value read(const Operand &operand, Index stage, int64_t quarter) {
    return tile::ReadQuarterOp::create(
        b,
        tile::getTileType(getWarpOperand(layout, operand.side), b.getI32Type()),
        getMatrix(gemm, operand, stages.getSlot(stage)), operand.side, quarter);
  }

  Values readAll(Index stage, int64_t quarter) {
    return llvm::map_to_vector(gemm.operands, [&](const Operand &operand) {
      return read(operand, stage, quarter);
    });
  }

  Value issue(unsigned product, Value sum, Value lhs, Value rhs) {
    return tile::WarpMmaOp::create(b, sum, lhs, rhs,
                                   getMultipliedType(gemm.operands.front()),
                                   getMultipliedType(gemm.getWeights(product)));
  }

  /// `carried` is the sums, and then the first quarter of each operand.
  Values accumulate(ArrayRef<Value> carried, const Step &step) {
    Values sums(carried.take_front(products));
    Values words(carried.drop_front(products));
    for (int64_t quarter = 0; quarter < kQuarters; ++quarter) {
      bool isLast = quarter + 1 == kQuarters;
      if (isLast)
        tile::FillWaitOp::create(b, count - 2);
      Values next = isLast ? readAll(step.nextStage, 0)
                           : readAll(step.stage, quarter + 1);
      for (auto [i, sum] : llvm::enumerate(sums))
        sum = issue(i, sum, words.front(), words[1 + i]);
      step.refill(quarter);
      words = next;
    }
    sums.append(words);
    return sums;
  }

  /// Scales and adds each product over each span of a block of K. The products
  /// go one at a time, so that they can share the registers of their partial
  /// sums, which leave none for reading ahead.
  Values promote(Values sums, const Step &step) {
    const Operand &lhs = gemm.operands.front();
    Window window = getWindow(step.work, gemm.pipeline.tile);
    int64_t spans = gemm.plan.stage.spans, each = kQuarters / spans;
    for (int64_t span = 0; span < spans; ++span) {
      Index number = step.number * spans + span;
      Tile ofLhs = loadScales(gemm, lhs, layout, window, number);
      for (auto [i, sum] : llvm::enumerate(sums)) {
        const Operand &rhs = gemm.getWeights(i);
        Tile ofRhs = loadScales(gemm, rhs, layout, window, number);
        Value partial = Tile::zeros(b, layout);
        for (int64_t quarter : llvm::seq(span * each, (span + 1) * each)) {
          Value words = read(lhs, step.stage, quarter);
          partial = issue(i, partial, words, read(rhs, step.stage, quarter));
          if (i == 0)
            step.refill(quarter);
        }
        sum =
            combineScales(ofLhs, rhs, ofRhs).addScaled({b, sum}, {b, partial});
      }
    }
    tile::FillWaitOp::create(b, count - 2);
    return sums;
  }

  /// `carried` ends in the stage that is free, and the one to multiply.
  Values takeStep(const Work &work, Index number, Values carried, bool fills) {
    Index stage(b, carried.pop_back_val()), vacant(b, carried.pop_back_val());
    Index next = stage.equals(count - 1).select(stage.like(0), stage + 1);
    // The sources' copies are spread over the quarters.
    auto refill = [&](int64_t quarter) {
      for (size_t i = quarter; fills && i < sources.size(); i += kQuarters)
        fill(*sources[i], work, number + (count - 1), vacant);
      if (quarter + 1 == std::min<int64_t>(std::ssize(sources), kQuarters))
        tile::FillCommitOp::create(b);
    };
    // After the last step there is no next stage, so this one is read again.
    Step step = {work, number, stage,
                 fills ? next : (number + 1 < work.endStep).select(next, stage),
                 refill};
    carried = gemm.products.promotes ? promote(carried, step)
                                     : accumulate(carried, step);
    carried.append({stage, next});
    return carried;
  }

  Values walkK(const Work &work) {
    Index first = work.firstStep, end = work.endStep, one = end.like(1);
    Index ahead = first + (count - 1);
    // An empty K fills the first stage with zeros, which are read but not used.
    first.loop(ahead, one, {}, [&](Index step, const Values &) {
      (step < end.max(first + 1)).branch([&] {
        for (const std::unique_ptr<Source> &source : sources)
          fill(*source, work, step, step - first);
      });
      tile::FillCommitOp::create(b);
      return Values();
    });
    tile::FillWaitOp::create(b, count - 2);

    Values carried(products, Tile::zeros(b, layout));
    if (!gemm.products.promotes)
      carried.append(readAll(end.like(0), 0));
    carried.append({end.like(count - 1), end.like(0)});
    Index lastFill = end.max(ahead) - (count - 1);
    for (bool fills : {true, false})
      carried = (fills ? first : lastFill)
                    .loop(fills ? lastFill : end, one, carried,
                          [&](Index step, const Values &values) {
                            return takeStep(work, step, values, fills);
                          });
    carried.truncate(products);
    return carried;
  }

  const Gemm &gemm;
  lowering::Builder &b;
  const PlainStages &stages;
  const Sources &sources;
  Layout layout;
  /// Of the stages.
  int64_t count;
  size_t products;
};

} // namespace

std::unique_ptr<MainLoop> lowering::createMmaSyncLoop(const Gemm &gemm,
                                                      const PlainStages &stages,
                                                      const Sources &sources) {
  if (gemm.products.decodes())
    return createDecodingLoop(gemm, stages, sources);
  return std::make_unique<MmaSyncLoop>(gemm, stages, sources);
}
