//===- Grouping.cpp - Deciding what fuses ---------------------------------===//
//
// Ops merge wherever one tile holds whole granules of them all. A program also
// makes demands of its launches: a written schedule must be legal, a result
// must be able to take its argument's buffer, a layout must be writable. A
// group may meet one only after several merges, so they are first ignored. If
// the outcome breaks any, merging starts again from the unfused launches, and
// now takes no step that breaks one. So what compiles unfused compiles fused.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Support/PlanLimits.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <deque>
#include <set>

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELGROUP
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Bounds a kernel's registers and parameters.
static constexpr size_t kMaxBuffers = 12;
/// An op is tried against this many earlier readers of its input.
static constexpr size_t kMaxSiblings = 8;

/// Whether the ops are the sides of one step, such as the projections of one
/// input or the parts of one tensor. Others have no reason to share a launch
/// unless they share a tile.
static bool areSideBySide(const Group &group) {
  auto isPart = [](Value value) {
    return isa_and_present<SliceOp, SplitOp>(value.getDefiningOp());
  };
  // An expert's GEMM deals its tiles out from one counter.
  if (getMapping(group.front()) && llvm::any_of(group, isProduct))
    return false;
  SmallVector<MatrixSource> lefts;
  for (Operation *op : group) {
    if (isa<JoinOp, RopeOp, CacheWriteOp>(op) ||
        llvm::any_of(op->getOperands(), isPart))
      return true;
    if (isProduct(op))
      lefts.push_back(ProductOperands(op).values[0]);
  }
  return lefts.size() > 1 && llvm::all_equal(lefts);
}

llvm::Expected<Domain> kernel::analyze(const Group &group, const Sizes &sizes) {
  auto divisorOf = [&](Value value) { return sizes.getDivisor(value); };
  return areSideBySide(group) ? Domain::analyzeInSections(group, divisorOf)
                              : Domain::analyze(group, divisorOf);
}

/// Whether every tile has both halves of the bytes of a tensor of 4 bits.
static bool holdsPairs(const Problem &problem, Pair block) {
  return llvm::all_of(std::array{0, 1}, [&](int dim) {
    int64_t segment = problem.getSegment(dim);
    return problem.extents[dim] == Extent() ||
           (block[dim] == 1 && (segment == kAll || segment % 2 == 0));
  });
}

/// Why one kernel cannot read and write all that a section needs.
static llvm::Error checkBuffers(const Domain &section) {
  Problem problem = section.getProblem();
  if (std::optional<std::string> why = findObstacle(problem))
    return llvm::createStringError(*why);

  DenseSet<Value> buffers;
  for (Operation *op : section.getOps()) {
    if (problem.products && getMapping(op) &&
        (!section.getLookups(op).empty() ||
         section.getPlacement(op->getOpResult(0)).run))
      return llvm::createStringError(
          "the rows of an expert's GEMM are scattered already");
    for (const Source &source : section.getSources(op))
      if (source.placement.isFull() && !section.computes(source.value))
        buffers.insert(source.value);
    for (OpResult result : op->getResults()) {
      if (section.getParts(op) || !section.isNeededOutside(result))
        continue;
      buffers.insert(result);
      if (getElementTypeOrSelf(result).getIntOrFloatBitWidth() < 8 &&
          !holdsPairs(problem, section.getPlacement(result).block))
        return llvm::createStringError(
            "two thread blocks could each have half of a byte to write");
      bool ignoresM =
          !isa<CacheWriteOp>(op) &&
          cast<ShapedType>(result.getType()).hasStaticShape() &&
          (problem.extents[0].isDynamic() || problem.extents[1].isDynamic());
      if (section.getPlacement(result).period ||
          (ignoresM && (problem.parts || problem.products || getMapping(op))))
        return llvm::createStringError(
            "a small tensor that is also needed elsewhere would have no "
            "thread block to write it");
    }
  }
  if (buffers.size() > kMaxBuffers)
    return llvm::createStringError("a kernel streams at most " +
                                   Twine(kMaxBuffers) + " tensors");
  return llvm::Error::success();
}

llvm::Expected<Domain> kernel::analyzeMerged(const Group &group,
                                             const Sizes &sizes) {
  if (group.size() > kMaxFusedOps)
    return llvm::createStringError("a kernel holds at most " +
                                   Twine(kMaxFusedOps) + " ops");
  if (llvm::any_of(group, llvm::IsaPred<MapOp>))
    return llvm::createStringError("experts run in launches of their own");
  llvm::Expected<Domain> domain = analyze(group, sizes);
  if (!domain)
    return domain;
  for (const Domain &section : domain->getSections())
    if (llvm::Error error = checkBuffers(section))
      return error;
  return domain;
}

ArrayAttr kernel::getWrittenSchedules(Operation *op) {
  Attribute written = op->getAttr(KernelDialect::kScheduleAttrName);
  if (!written || isa<ArrayAttr>(written))
    return cast_if_present<ArrayAttr>(written);
  return ArrayAttr::get(op->getContext(), written);
}

static bool isWide(const Domain &domain) {
  return domain.getSections().size() > 1 ||
         domain.getProblem().hasGroupsInEpilogue();
}

namespace {

/// Who reads what in a function, once free ops are looked through.
struct Graph {
  Graph(func::FuncOp function, const Sizes &sizes, const Gpu &gpu)
      : sizes(sizes), gpu(gpu), overwrites(getOverwrites(function)) {
    for (Operation &op : function.front().without_terminator()) {
      if (isFree(&op))
        continue;
      ops.push_back(&op);
      sources[&op] = lookThroughFreeOps(op.getOperands());
      for (Value source : sources[&op])
        readers[source].push_back(&op);
    }
  }

  /// The demand that `group` cannot meet as one launch, if there is any.
  std::optional<std::string> findBreach(const Group &group) const {
    if (isa<MapOp>(group.front()))
      return std::nullopt;
    llvm::Expected<Domain> domain = analyze(group, sizes);
    if (!domain)
      return llvm::toString(domain.takeError());
    llvm::Expected<Plan> plan = Plan::foresee(group, domain->getDivisor());
    if (!plan)
      return llvm::toString(plan.takeError());
    for (auto [argument, result] : overwrites)
      if (domain->computes(result))
        if (std::optional<Plan::Hazard> hazard =
                plan->findHazard(argument, result))
          return ("a result could not overwrite its argument, because " +
                  hazard->why)
              .str();

    llvm::SmallSetVector<ArrayAttr, 1> written;
    for (Operation *op : group)
      if (ArrayAttr schedules = getWrittenSchedules(op))
        written.insert(schedules);
    if (written.empty())
      return std::nullopt;
    if (written.size() > 1)
      return "each has a kernel.schedule of its own";
    Schedule first = getVariant(written[0][0]).schedule;
    for (Attribute attribute : written[0]) {
      Schedule schedule = getVariant(attribute).schedule;
      std::optional<std::string> why = check(plan->getProblem(), schedule, gpu);
      if (!why)
        why = checkSameSums(plan->getProblem(), first, schedule);
      if (why)
        return "the written schedule would be illegal: " + *why;
    }
    return std::nullopt;
  }

  /// Sections must agree on a schedule, and tensor cores fit only some heads.
  /// Any other domain without an obstacle has a schedule.
  bool hasSchedule(const Group &group, const Domain &domain) const {
    if (domain.getSections().size() == 1 &&
        llvm::none_of(domain.getProblem().reductions,
                      [&](const Reduction &one) {
                        return one.isGroup &&
                               (!one.isSum || !domain.getProducts().empty());
                      }))
      return true;
    std::optional<Plan> plan =
        llvm::expectedToOptional(Plan::foresee(group, domain.getDivisor()));
    if (!plan)
      return false;
    // The layers of a model ask the same again and again.
    const Problem &problem = plan->getProblem();
    auto known = llvm::find_if(
        scheduled, [&](const auto &one) { return one.first == problem; });
    if (known != scheduled.end())
      return known->second;
    if (scheduled.size() == kMaxRemembered)
      scheduled.pop_back();
    return scheduled
        .emplace_front(problem,
                       !listSchedules(problem, gpu, /*aligned=*/true).empty())
        .second;
  }

  static constexpr size_t kMaxRemembered = 64;
  mutable std::deque<std::pair<Problem, bool>> scheduled;
  /// Whether a launch may have sections, or heads in a GEMM's epilogue.
  bool allowsWideLaunches = true;
  const Sizes &sizes;
  const Gpu &gpu;
  SmallVector<Overwrite> overwrites;
  SmallVector<Operation *> ops;
  DenseMap<Operation *, SmallVector<Value>> sources;
  DenseMap<Value, SmallVector<Operation *>> readers;
};

/// Whether two ops fuse, in the words of a remark.
struct Decision {
  Operation *op;
  std::string text;
};

class Grouper {
public:
  /// `start` is in the order of its launches. If `isCareful`, the demands that
  /// it meets stay met.
  Grouper(Graph &graph, SmallVector<Group> start, bool isCareful, bool explain)
      : graph(graph), ops(graph.ops), sources(graph.sources),
        readers(graph.readers), isCareful(isCareful), explain(explain),
        groups(std::move(start)) {
    for (auto [i, group] : llvm::enumerate(groups))
      for (Operation *op : group)
        groupOf[op] = position[op] = i;
    for (Overwrite overwrite : graph.overwrites)
      if (isCareful && isWrittenLast(overwrite))
        for (Operation *reader : readers[overwrite.argument])
          overwriters[reader].push_back(overwrite.result.getDefiningOp());
  }

  /// Whether the launches that it started with meet all demands.
  bool isSound() {
    return llvm::all_of(graph.overwrites,
                        [&](Overwrite one) { return isWrittenLast(one); }) &&
           llvm::none_of(groups, [&](const Group &group) {
             return graph.findBreach(group).has_value();
           });
  }

  SmallVector<Group> run(bool merge) {
    // A copy is how a producer stores a second layout, and no op of the user's.
    mergeProducers([&](Operation *op) { return merge || isa<CopyOp>(op); });
    if (merge)
      mergeSiblings();
    return takeInOrder();
  }

  std::vector<Decision> decisions;

private:
  bool isWrittenLast(Overwrite overwrite) {
    size_t writer = position[overwrite.result.getDefiningOp()];
    return llvm::all_of(readers[overwrite.argument], [&](Operation *reader) {
      return position[reader] <= writer;
    });
  }

  /// Products come first: what follows one can hide under its stores.
  void mergeProducers(function_ref<bool(Operation *)> filter) {
    for (Operation *op : llvm::make_filter_range(ops, filter)) {
      SmallVector<Operation *> producers;
      for (bool products : {true, false})
        for (Value source : sources[op])
          if (Operation *producer = source.getDefiningOp())
            if (llvm::any_of(groups[groupOf[producer]], isProduct) == products)
              producers.push_back(producer);
      for (Operation *producer : producers)
        tryMerge(op, producer, "its producer");
      // Products share a join's launch only if all its parts do.
      if (isa<JoinOp, CacheWriteOp>(op) && producers.size() > 1)
        tryMerge(op, producers, "its producers, such as");
    }
  }

  /// Ops that read one large input read it once. The last steps of sums are so
  /// short that their launch is all they cost.
  void mergeSiblings() {
    llvm::MapVector<Value, SmallVector<Operation *>> families;
    for (Operation *op : ops) {
      SmallVector<Value> keys = getMainSources(op);
      if (isa<SumRowsOp>(op) &&
          op->getOperand(0).getDefiningOp<PartialSumsOp>())
        keys = {Value()};
      for (Value key : keys) {
        SmallVector<Operation *> &family = families[key];
        for (Operation *sibling : ArrayRef(family).take_back(kMaxSiblings))
          if (isProduct(op) == isProduct(sibling))
            tryMerge(op, sibling, "its sibling");
        family.push_back(op);
      }
    }
  }

  /// Program order, except that a result which may take an argument's buffer
  /// is written after every other read of it, where that is possible.
  SmallVector<Group> takeInOrder() {
    SmallVector<llvm::SetVector<size_t>> needs(groups.size());
    for (Operation *op : ops)
      for (Value source : sources[op])
        if (Operation *producer = source.getDefiningOp())
          needs[groupOf[op]].insert(groupOf[producer]);
    for (Operation *op : ops)
      for (Operation *writer : overwriters.lookup(op))
        needs[groupOf[writer]].insert(groupOf[op]);
    for (auto [argument, result] : graph.overwrites) {
      size_t writer = groupOf[result.getDefiningOp()];
      for (Operation *reader : readers[argument])
        if (!reaches(needs, groupOf[reader], writer))
          needs[writer].insert(groupOf[reader]);
    }

    SmallVector<Group> ordered;
    for (Operation *op : ops) {
      SmallVector<size_t> path = {groupOf[op]};
      while (!path.empty()) {
        size_t top = path.back();
        const auto *next = llvm::find_if(needs[top], [&](size_t need) {
          return need != top && !groups[need].empty();
        });
        if (next != needs[top].end())
          path.push_back(*next);
        else if (path.pop_back(); !groups[top].empty())
          ordered.push_back(std::exchange(groups[top], {}));
      }
    }
    return ordered;
  }

  static bool reaches(ArrayRef<llvm::SetVector<size_t>> needs, size_t from,
                      size_t to) {
    llvm::SetVector<size_t> seen;
    seen.insert(from);
    for (size_t i = 0; i < seen.size(); ++i)
      seen.insert_range(needs[seen[i]]);
    return seen.contains(to);
  }

  /// The inputs that are as large as the op's points.
  SmallVector<Value> getMainSources(Operation *op) {
    if (isProduct(op))
      return {ProductOperands(op).values[0].value};
    SmallVector<Value> main;
    for (auto [operand, local] :
         llvm::zip(op->getOperands(), getFootprint(op).operands)) {
      Value source = skipTransposes(operand).value;
      if (!local || !llvm::is_contained(sources[op], source))
        continue;
      // The parts of a split count as one input, and so do tokens' places.
      if (auto split = source.getDefiningOp<SplitOp>())
        source = split.getResult(0);
      if (local->isFull() || isa<RopeOp, CacheWriteOp>(op))
        main.push_back(source);
    }
    return main;
  }

  /// Whether some other group needs one of these and is needed by one.
  bool wouldMakeCycle(const llvm::SetVector<size_t> &merging) {
    llvm::SetVector<size_t> between;
    auto add = [&](ArrayRef<Operation *> followers) {
      for (Operation *follower : followers)
        if (position[follower] <= horizon)
          between.insert(groupOf[follower]);
    };
    auto addFollowers = [&](size_t group) {
      for (Operation *op : groups[group]) {
        for (Value result : op->getResults())
          add(readers[result]);
        add(overwriters.lookup(op));
      }
    };
    llvm::for_each(merging, addFollowers);
    between.set_subtract(merging);
    for (size_t i = 0; i < between.size(); ++i) {
      if (merging.contains(between[i]))
        return true;
      addFollowers(between[i]);
    }
    return false;
  }

  void tryMerge(Operation *op, ArrayRef<Operation *> others,
                StringRef relation) {
    llvm::SetVector<size_t> merging;
    for (Operation *one :
         llvm::concat<Operation *const>(others, ArrayRef(op))) {
      merging.insert(groupOf[one]);
      horizon = std::max(horizon, position[one]);
    }
    if (merging.size() == 1)
      return;
    Group merged;
    for (size_t group : merging)
      llvm::append_range(merged, groups[group]);
    llvm::sort(merged, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    llvm::Expected<Domain> domain = analyzeMerged(merged, graph.sizes);
    std::optional<std::string> why;
    if (!domain)
      why = llvm::toString(domain.takeError());
    if (!why && wouldMakeCycle(merging))
      why = "another launch must run between them";
    if (!why && !graph.allowsWideLaunches && isWide(*domain))
      why = "the tuning file has them apart";
    if (!why && !graph.hasSchedule(merged, *domain))
      why = "no tile suits all of them";
    if (!why && isCareful && llvm::none_of(merging, [&](size_t group) {
          return graph.findBreach(groups[group]).has_value();
        }))
      why = graph.findBreach(merged);

    Operation *other = others.front();
    if (explain && reported.emplace(op, other, !why).second)
      decisions.push_back(
          {op, llvm::formatv(
                   "{0} {1} with {2} {3}: {4}", op->getName(),
                   why ? "does not fuse" : "fuses", relation, other->getName(),
                   why ? *why
                       : "one tile holds their granule of " +
                             toString(domain->getProblem().getGranule()))});
    if (why)
      return;
    for (Operation *member : merged)
      groupOf[member] = merging.front();
    for (size_t group : merging)
      groups[group].clear();
    groups[merging.front()] = std::move(merged);
  }

  const Graph &graph;
  ArrayRef<Operation *> ops;
  DenseMap<Operation *, SmallVector<Value>> &sources;
  DenseMap<Value, SmallVector<Operation *>> &readers;
  bool isCareful, explain;
  SmallVector<Group> groups;
  DenseMap<Operation *, size_t> groupOf;
  /// The group that an op started in.
  DenseMap<Operation *, size_t> position;
  /// The ops that overwrite what an op reads, and must not run before it.
  DenseMap<Operation *, SmallVector<Operation *>> overwriters;
  /// The groups past this position are as they started, so no path leads back
  /// from there.
  size_t horizon = 0;
  std::set<std::tuple<Operation *, Operation *, bool>> reported;
};

} // namespace

static SmallVector<Group> group(Graph &graph, bool merge, bool explain) {
  SmallVector<Group> singles;
  for (Operation *op : graph.ops)
    singles.push_back({op});
  std::optional<Grouper> grouper;
  grouper.emplace(graph, singles, /*isCareful=*/false, explain);
  SmallVector<Group> groups = grouper->run(merge);
  if (!Grouper(graph, groups, /*isCareful=*/false, explain).isSound()) {
    grouper.emplace(graph,
                    merge ? group(graph, /*merge=*/false, /*explain=*/false)
                          : std::move(singles),
                    /*isCareful=*/true, explain);
    groups = grouper->run(merge);
  }
  for (const Decision &decision : grouper->decisions)
    emitRemark(decision.op->getLoc(), decision.text);
  return groups;
}

/// Whether `isTuned` knows the fusion that `group` would become.
static bool wouldBeTuned(const Group &group, const Sizes &sizes,
                         const IsTuned &isTuned) {
  IRMapping buffers;
  for (Operation *op : group)
    for (Value source : lookThroughFreeOps(op->getOperands()))
      buffers.map(source, source);
  Operation *end = group.front()->getBlock()->getTerminator();
  OpBuilder builder(end);
  if (failed(outline(builder, group, sizes, buffers)))
    return false;
  Operation *fusion = end->getPrevNode();
  bool known = isTuned(fusion);
  fusion->erase();
  return known;
}

/// Whether a tuning file has launches that wider ones would swallow.
static bool isTunedApart(Graph &graph, const IsTuned &isTuned) {
  SmallVector<Group> wide = group(graph, /*merge=*/true, /*explain=*/false);
  llvm::SaveAndRestore narrow(graph.allowsWideLaunches, false);
  std::set<Group> kept(wide.begin(), wide.end());
  return llvm::any_of(
      group(graph, /*merge=*/true, /*explain=*/false), [&](const Group &one) {
        return !kept.contains(one) && wouldBeTuned(one, graph.sizes, isTuned);
      });
}

static LogicalResult checkWrittenSchedules(ArrayRef<Operation *> ops) {
  for (Operation *op : ops)
    if (ArrayAttr list = getWrittenSchedules(op);
        list && (list.empty() ||
                 !llvm::all_of(list, llvm::IsaPred<TilingAttr, PipelineAttr>)))
      return op->emitError("kernel.schedule must be a #kernel.tiling, a "
                           "#kernel.pipeline or a list of them");
  return success();
}

/// A call's plan is measured after the lowering, but what is sure to be too
/// large need not wait for that.
LogicalResult kernel::checkLaunches(func::FuncOp function,
                                    ArrayRef<Location> starts,
                                    bool hasOwnLimit) {
  if (std::ssize(starts) > limits::kPlanLaunches)
    return emitError(function.getLoc())
           << "'" << function.getName() << "' needs " << starts.size()
           << " launches in one call, but the limit is "
           << limits::kPlanLaunches << "; split the function";
  std::optional<int64_t> most = getMaxLaunches(function);
  if (!hasOwnLimit || !most || std::ssize(starts) <= *most)
    return success();
  InFlightDiagnostic error = emitError(function.getLoc());
  error << "'" << function.getName() << "' needs " << starts.size()
        << " launches, but its kernel.max_launches is " << *most
        << "; --explain-all says why each pair of ops does not fuse";
  for (auto [i, start] : llvm::enumerate(starts))
    error.attachNote(start) << "launch " << i + 1 << " starts here";
  return error;
}

namespace {
struct GroupPass : kernel::impl::KernelGroupBase<GroupPass> {
  using KernelGroupBase::KernelGroupBase;

  LogicalResult run(func::FuncOp function, const Sizes &sizes, const Gpu &gpu) {
    Graph graph(function, sizes, gpu);
    if (failed(checkWrittenSchedules(graph.ops)))
      return failure();
    if (merge && isTuned && isTunedApart(graph, isTuned))
      graph.allowsWideLaunches = false;
    SmallVector<Group> groups = group(graph, merge, explain);
    auto starts = llvm::map_to_vector(
        groups, [](const Group &group) { return group.front()->getLoc(); });
    // A map's launches are counted once its function has them.
    if (failed(checkLaunches(function, starts,
                             merge && function.getOps<MapOp>().empty())))
      return failure();
    for (auto [i, members] : llvm::enumerate(groups))
      for (Operation *op : members)
        op->setAttr(KernelDialect::kLaunchAttrName,
                    Builder(op).getI64IntegerAttr(static_cast<int64_t>(i + 1)));
    return success();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Gpu *gpu = getTarget(function, target);
    if (!gpu ||
        failed(takeStep(function, FusionStep::Group, [&](const Sizes &sizes) {
          return run(function, sizes, *gpu);
        })))
      signalPassFailure();
  }

  IsTuned isTuned;
};
} // namespace

std::unique_ptr<Pass> kernel::createKernelGroup(KernelGroupOptions options,
                                                IsTuned isTuned) {
  auto pass = std::make_unique<GroupPass>(std::move(options));
  pass->isTuned = std::move(isTuned);
  return pass;
}
