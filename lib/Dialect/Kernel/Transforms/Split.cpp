//===- Split.cpp - Taking apart the fusions that do not pay ---------------===//
//
// Ops that share a kernel share its tile, its registers and its grid. A 128×128
// quantizer beside a sum over rows holds a whole block for each of the sum's
// parts, and takes three times as long as two launches that both read the
// input. The cost model sees that, but only of a whole launch with its layouts.
// So ops first merge wherever they can, and a fusion is then cut where its
// parts would be clearly faster. All other fusions stay exactly as they are.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Forecast.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Support/PlanLimits.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <deque>
#include <map>
#include <set>

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELSPLIT
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

namespace {

/// One choice serves every m. A further launch costs a short call a few
/// microseconds, and a bad tile costs a long one hundreds, so those weigh more.
constexpr std::array<int64_t, 4> kRows = {16, 256, 4096, 32768};
constexpr std::array<double, 4> kWeights = {0.1, 0.1, 0.5, 0.3};
/// A smaller gain is within the model's error.
constexpr double kLeastGain = 1.1;
/// Without its epilogue, a product leaves all of its result in the workspace.
/// That memory is given up only for a large gain.
constexpr double kLeastGainOfProducts = 1.5;
/// The cuts of one group that are priced: those that add the least traffic.
constexpr size_t kMaxCuts = 6;

using Times = std::array<double, kRows.size()>;
/// Launches, in their order.
using Partition = SmallVector<Group, 2>;

/// How many times as fast `b` is as `a`, in a weighted geometric mean.
double getGain(const Times &a, const Times &b) {
  double gain = 1;
  for (auto [before, after, weight] : llvm::zip(a, b, kWeights))
    gain *= std::pow(before / after, weight);
  return gain;
}

/// The cost model, which is asked once about the equal layers of a network.
class Prices {
public:
  explicit Prices(const Gpu &gpu) : gpu(gpu) {}

  Times get(ArrayRef<Problem> launches) {
    Times total = {};
    for (const Problem &problem : launches) {
      auto entry = llvm::find_if(
          recent, [&](const auto &one) { return one.first == problem; });
      if (entry == recent.end()) {
        if (recent.size() == kMaxRecent)
          recent.pop_back();
        recent.emplace_front(
            problem,
            forecast(problem, listSchedules(problem, gpu, /*aligned=*/true),
                     gpu, kRows));
        entry = recent.begin();
      }
      for (auto [sum, time] : llvm::zip(total, entry->second))
        sum += time;
    }
    return total;
  }

  /// No launches of these problems beat `times` by more than this, at a large
  /// m.
  double getMostGain(const Times &times, ArrayRef<Problem> launches) const {
    double most = 0;
    for (auto [time, m] : llvm::drop_begin(llvm::zip(times, kRows), kShort)) {
      double floor = 0;
      for (const Problem &problem : launches)
        floor += getFloor(problem, gpu, m);
      most = std::max(most, time / floor);
    }
    return most;
  }

private:
  /// At the first sizes, launches cost more than their floors tell.
  static constexpr size_t kShort = 2;
  static constexpr size_t kMaxRecent = 256;

  const Gpu &gpu;
  std::deque<std::pair<Problem, SmallVector<double>>> recent;
};

/// What a function may still add.
struct Room {
  int64_t launches, buffers;
};

class Splitter {
public:
  Splitter(FusionOp fusion, const Sizes &sizes, ArrayRef<Overwrite> outer,
           Prices &prices, Room &room, bool explain)
      : sizes(sizes), prices(prices), room(room), explain(explain) {
    mlir::Block *body = fusion.getBody();
    for (auto [argument, result] : outer) {
      if (result.getDefiningOp() != fusion)
        continue;
      Value yielded = body->getTerminator()->getOperand(
          cast<OpResult>(result).getResultNumber());
      for (auto [input, inner] :
           llvm::zip(fusion.getInputs(), body->getArguments()))
        if (input == argument)
          overwrites.push_back({inner, yielded});
    }
  }

  /// Appends the launches that `group` should be.
  void split(const Group &group, Partition &launches) {
    std::optional<Partition> best = group.size() > 1 && room.launches > 0
                                        ? findBestCut(group)
                                        : std::nullopt;
    if (!best)
      return launches.push_back(group);
    room.launches -= std::ssize(*best) - 1;
    room.buffers -= countResults(group);
    for (const Group &part : *best)
      split(part, launches);
  }

private:
  struct Cut {
    Partition parts;
    SmallVector<Problem, 2> problems;
  };

  static int64_t countResults(const Group &group) {
    int64_t count = 0;
    for (Operation *op : group)
      count += op->getNumResults();
    return count;
  }

  /// Absent if a part is no launch, or if a result could no longer take its
  /// argument's buffer.
  std::optional<Cut> describe(Partition parts) const {
    Cut cut;
    DenseSet<Value> overwritten;
    for (const Group &part : parts) {
      std::optional<Domain> domain =
          llvm::expectedToOptional(analyzeMerged(part, sizes));
      std::optional<Plan> plan =
          domain ? llvm::expectedToOptional(
                       Plan::foresee(part, domain->getDivisor()))
                 : std::nullopt;
      if (!plan)
        return std::nullopt;
      for (Operation *op : part)
        for (Value source : lookThroughFreeOps(op->getOperands()))
          if (overwritten.contains(source))
            return std::nullopt;
      for (auto [argument, result] : overwrites) {
        if (!domain->computes(result))
          continue;
        if (plan->findHazard(argument, result))
          return std::nullopt;
        overwritten.insert(argument);
      }
      cut.problems.push_back(plan->getProblem());
    }
    cut.parts = std::move(parts);
    return cut;
  }

  /// Ways to cut in two: after an op and all that it needs, or before an op and
  /// all that needs it. Inside a chain of pointwise ops, one place is as good
  /// as another, so only the chain's ends are tried. Last, every op by itself.
  static SmallVector<Partition> listCuts(const Group &group) {
    // Bit i of a set stands for `group[i]`.
    static_assert(kMaxFusedOps <= 64);
    size_t count = group.size();
    SmallVector<uint64_t> needs(count), neededBy(count);
    uint64_t all = llvm::maskTrailingOnes<uint64_t>(count), special = 0;
    for (auto [i, op] : llvm::enumerate(group)) {
      uint64_t self = uint64_t{1} << i;
      needs[i] = self;
      bool isPointwise = getFootprint(op).isPointwise;
      for (Value source : lookThroughFreeOps(op->getOperands())) {
        size_t j = llvm::find(group, source.getDefiningOp()) - group.begin();
        if (j == count)
          continue;
        needs[i] |= needs[j];
        isPointwise &= getFootprint(group[j]).isPointwise;
      }
      if (!isPointwise || needs[i] == self ||
          llvm::any_of(op->getUsers(), llvm::IsaPred<YieldOp>))
        special |= self;
      for (size_t j = 0; j <= i; ++j)
        neededBy[j] |= (needs[i] >> j & 1) << i;
    }

    llvm::SetVector<uint64_t, SmallVector<uint64_t>, std::set<uint64_t>> firsts;
    for (size_t i = 0; i < count; ++i)
      if (special >> i & 1)
        firsts.insert_range(std::array{needs[i], all & ~neededBy[i]});
    SmallVector<Partition> cuts;
    for (uint64_t first : firsts) {
      if (first == 0 || first == all)
        continue;
      Partition &parts = cuts.emplace_back(2);
      for (auto [i, op] : llvm::enumerate(group))
        parts[!(first >> i & 1)].push_back(op);
    }
    if (count > 2)
      cuts.push_back(llvm::map_to_vector<2>(
          group, [](Operation *op) { return Group{op}; }));
    return cuts;
  }

  std::optional<Partition> findBestCut(const Group &group) {
    std::optional<Cut> whole = describe({group});
    if (!whole || countResults(group) > room.buffers)
      return std::nullopt;
    Times fused = prices.get(whole->problems);
    double leastGain =
        whole->problems.front().products ? kLeastGainOfProducts : kLeastGain;

    std::multimap<double, Cut, std::greater<>> cuts;
    for (Partition &parts : listCuts(group))
      if (std::ssize(parts) - 1 <= room.launches)
        if (std::optional<Cut> cut = describe(std::move(parts)))
          if (double most = prices.getMostGain(fused, cut->problems);
              most > leastGain)
            cuts.emplace(most, std::move(*cut));

    const Cut *best = nullptr;
    Times apart = {};
    for (auto [rank, cut] : llvm::enumerate(llvm::make_second_range(cuts))) {
      if (rank >= kMaxCuts && cut.parts.size() < group.size())
        continue;
      Times times = prices.get(cut.problems);
      if (best ? getGain(apart, times) > 1
               : getGain(fused, times) > leastGain) {
        best = &cut;
        apart = times;
      }
    }
    if (!best)
      return std::nullopt;
    if (explain)
      report(*best, fused, apart, whole->problems.front().isDynamic());
    return best->parts;
  }

  static void report(const Cut &cut, const Times &fused, const Times &apart,
                     bool isDynamic) {
    constexpr size_t sample = 2;
    Operation *op = cut.parts[1].front();
    InFlightDiagnostic remark = emitRemark(op->getLoc());
    remark << op->getName() << " is parted again from "
           << cut.parts[0].front()->getName() << ": ";
    if (std::isinf(fused[sample])) {
      remark << "no schedule fits them together";
      return;
    }
    if (isDynamic)
      remark << "at m = " << kRows[sample] << " ";
    remark << llvm::formatv("{0} launches take a predicted {1:f1} µs, and one "
                            "takes {2:f1} µs",
                            cut.parts.size(), apart[sample], fused[sample])
                  .str();
  }

  const Sizes &sizes;
  Prices &prices;
  Room &room;
  bool explain;
  /// In terms of the fusion's own values.
  SmallVector<Overwrite> overwrites;
};

} // namespace

static LogicalResult replace(FusionOp fusion, const Partition &launches,
                             const Sizes &sizes) {
  OpBuilder builder(fusion);
  IRMapping buffers;
  buffers.map(fusion.getBody()->getArguments(), fusion.getInputs());
  for (const Group &group : launches)
    if (failed(outline(builder, group, sizes, buffers)))
      return failure();
  for (auto [result, yielded] :
       llvm::zip(fusion.getResults(),
                 fusion.getBody()->getTerminator()->getOperands()))
    result.replaceAllUsesWith(buffers.lookup(yielded));
  fusion.erase();
  return success();
}

static LogicalResult splitAll(func::FuncOp function, const Sizes &sizes,
                              const Gpu &gpu, bool explain) {
  SmallVector<FusionOp> fusions(function.getOps<FusionOp>());
  Room room = {std::min(getMaxLaunches(function).value_or(INT64_MAX),
                        limits::kPlanLaunches) -
                   std::ssize(fusions),
               limits::kPlanBuffers - function.getNumArguments()};
  for (FusionOp fusion : fusions)
    room.buffers -= fusion.getNumResults();

  SmallVector<Overwrite> overwrites = getOverwrites(function);
  Prices prices(gpu);
  SmallVector<std::pair<FusionOp, Partition>> decided;
  for (FusionOp fusion : fusions) {
    // Whoever chose its schedules wants this very launch.
    if (fusion.getSchedules() || fusion->hasAttr(kTunedAttrName))
      continue;
    FailureOr<Plan> plan = Plan::analyze(fusion);
    if (failed(plan))
      return failure();
    // Sections share no tile, so none slows another down.
    if (plan->getSections().size() > 1)
      continue;
    Partition launches;
    Splitter(fusion, sizes, overwrites, prices, room, explain)
        .split(Group(plan->getDomain().getOps()), launches);
    if (launches.size() > 1)
      decided.emplace_back(fusion, std::move(launches));
  }
  for (auto &[fusion, launches] : decided)
    if (failed(replace(fusion, launches, sizes)))
      return failure();
  function.getBody().walk(
      [](Operation *op) { op->removeAttr(KernelDialect::kDivisorAttrName); });
  return success();
}

namespace {
struct SplitPass : kernel::impl::KernelSplitBase<SplitPass> {
  using KernelSplitBase::KernelSplitBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Gpu *gpu = getTarget(function, target);
    if (!gpu ||
        failed(takeStep(function, FusionStep::Split, [&](const Sizes &sizes) {
          return splitAll(function, sizes, *gpu, explain);
        })))
      signalPassFailure();
  }
};
} // namespace
