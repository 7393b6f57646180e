//===- Fuse.cpp - One kernel.fusion for each launch -----------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Support/PlanLimits.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELFUSE
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// An op that the target lacks would abort in LLVM's instruction selection.
static LogicalResult checkTarget(func::FuncOp function, const Gpu &gpu) {
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    bool onlyMoves = isa<TransposeOp, CopyOp, FusionOp>(op) ||
                     op->hasTrait<OpTrait::IsTerminator>();
    if (!onlyMoves && !gpu.hasFp8 &&
        (llvm::any_of(op->getOperandTypes(), isFP8) ||
         llvm::any_of(op->getResultTypes(), isFP8)))
      return emitError(op->getLoc())
             << gpu.name << " has no FP8 instructions; compile for sm_89 or "
             << "later, or keep the data in bf16";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// A call's plan is measured after the lowering, but what is sure to be too
/// large need not wait for that.
static LogicalResult checkLimits(func::FuncOp function,
                                 ArrayRef<Group> groups) {
  int64_t withProducts = llvm::count_if(groups, [](const Group &group) {
    return llvm::any_of(group, isProduct);
  });
  for (auto [count, limit, noun] :
       {std::tuple{int64_t(groups.size()), limits::kPlanLaunches, "launches"},
        {withProducts, limits::kPlanLaunchesWithProducts,
         "launches with products"}})
    if (count > limit)
      return emitError(function.getLoc())
             << "'" << function.getName() << "' needs " << count << " " << noun
             << " in one call, but the limit is " << limit
             << "; split the function";
  return success();
}

static LogicalResult recordSizes(func::FuncOp function, ValueFacts &facts) {
  FailureOr<Sizes> sizes = Sizes::infer(function);
  if (failed(sizes))
    return failure();
  for (BlockArgument argument : function.getArguments()) {
    int64_t divisor = facts.divisors[argument] = sizes->getDivisor(argument);
    if (divisor > 1)
      function.setArgAttr(argument.getArgNumber(), kDivisorAttrName,
                          Builder(function).getI64IntegerAttr(divisor));
  }
  for (Operation &op : function.front())
    for (Value result : op.getResults())
      facts.divisors[result] = sizes->getDivisor(result);
  return success();
}

ArrayAttr kernel::getWrittenSchedules(Operation *op) {
  Attribute written = op->getAttr(KernelDialect::kScheduleAttrName);
  if (!written || isa<ArrayAttr>(written))
    return cast_if_present<ArrayAttr>(written);
  return ArrayAttr::get(op->getContext(), written);
}

static LogicalResult checkWrittenSchedules(func::FuncOp function) {
  for (Operation &op : function.front().without_terminator()) {
    ArrayAttr list = getWrittenSchedules(&op);
    if (list && !isFree(&op) &&
        (list.empty() ||
         !llvm::all_of(list, llvm::IsaPred<TilingAttr, PipelineAttr>)))
      return op.emitError("kernel.schedule must be a #kernel.tiling, a "
                          "#kernel.pipeline or a list of them");
  }
  return success();
}

/// The schedules that the user wrote on the ops of `group`.
static FailureOr<ArrayAttr> getWrittenSchedules(const Group &group) {
  ArrayAttr found;
  for (Operation *op : group) {
    ArrayAttr list = getWrittenSchedules(op);
    if (found && list && found != list)
      return op->emitError("this op fuses with one that has another "
                           "kernel.schedule; keep one of the two");
    found = list ? list : found;
  }
  return found;
}

/// Builds the fusion of `group`. `buffers` maps the values that earlier fusions
/// computed to their results.
static LogicalResult outline(OpBuilder &b, const Group &group,
                             const DenseSet<Value> &stored,
                             const ValueFacts &facts, IRMapping &buffers) {
  llvm::SetVector<Operation *> members(group.begin(), group.end());
  llvm::SetVector<Value> inputs;
  for (size_t i = 0; i < members.size(); ++i) {
    for (Value operand : members[i]->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (producer && isFree(producer))
        members.insert(producer);
      else if (!members.contains(producer))
        inputs.insert(operand);
    }
  }
  SmallVector<Value> outputs;
  SmallVector<Attribute> layouts;
  for (Operation *op : group) {
    for (Value result : op->getResults()) {
      if (!stored.contains(result))
        continue;
      outputs.push_back(result);
      layouts.push_back(b.getAttr<LayoutAttr>(getBufferLayout(result)));
    }
  }

  Location loc = group.front()->getLoc();
  FailureOr<ArrayAttr> schedules = ::getWrittenSchedules(group);
  if (failed(schedules))
    return failure();
  llvm::Expected<Domain> domain = Domain::analyze(
      group, [&](Value value) { return facts.divisors.lookup(value); });
  if (!domain)
    return emitError(loc, "no kernel can compute this op: ")
           << llvm::toString(domain.takeError());
  auto fusion = FusionOp::create(
      b, loc, ValueRange(outputs).getTypes(),
      llvm::map_to_vector(inputs,
                          [&](Value v) { return buffers.lookupOrDefault(v); }),
      b.getArrayAttr(layouts), domain->getDivisor(), *schedules, Attribute());
  buffers.map(outputs, fusion.getResults());

  OpBuilder::InsertionGuard guard(b);
  mlir::Block *body = b.createBlock(&fusion.getBodyRegion());
  IRMapping inside;
  for (Value input : inputs)
    inside.map(input, body->addArgument(input.getType(), input.getLoc()));
  SmallVector<Operation *> ops = members.takeVector();
  llvm::sort(ops,
             [](Operation *x, Operation *y) { return x->isBeforeInBlock(y); });
  for (Operation *op : ops) {
    Operation *clone = b.clone(*op, inside);
    clone->removeAttr(KernelDialect::kScheduleAttrName);
    clone->removeAttr(kLayoutsAttrName);
  }
  YieldOp::create(b, loc, llvm::map_to_vector(outputs, [&](Value v) {
                    return inside.lookup(v);
                  }));
  return success();
}

static LogicalResult outlineAll(func::FuncOp function, ArrayRef<Group> groups,
                                const ValueFacts &facts) {
  Operation *terminator = function.front().getTerminator();
  DenseSet<Value> stored(terminator->operand_begin(),
                         terminator->operand_end());
  for (const Group &group : groups)
    for (Operation *op : group)
      for (Value source : lookThroughFreeOps(op->getOperands()))
        if (!llvm::is_contained(group, source.getDefiningOp()))
          stored.insert(source);

  // The fusions wait in a block of their own, so that the old ops keep their
  // order.
  mlir::Block fusions;
  auto builder = OpBuilder(function.getContext());
  builder.setInsertionPointToEnd(&fusions);
  IRMapping buffers;
  for (const Group &group : groups)
    if (failed(outline(builder, group, stored, facts, buffers)))
      return failure();
  for (OpOperand &result : terminator->getOpOperands())
    result.set(buffers.lookup(result.get()));
  while (Operation *old = terminator->getPrevNode())
    old->erase();
  function.front().getOperations().splice(function.front().begin(),
                                          fusions.getOperations());
  return success();
}

namespace {
struct KernelFusePass : kernel::impl::KernelFuseBase<KernelFusePass> {
  using KernelFuseBase::KernelFuseBase;

  LogicalResult fuse(func::FuncOp function, const Gpu &gpu) {
    ValueFacts facts;
    if (failed(checkTarget(function, gpu)) ||
        failed(recordSizes(function, facts)))
      return failure();
    decompose(function, gpu, facts);
    if (failed(assignLayouts(function, facts)) ||
        failed(checkWrittenSchedules(function)))
      return failure();
    SmallVector<Group> groups =
        formGroups(function, facts, gpu, merge, explain);
    if (failed(checkLimits(function, groups)))
      return failure();

    std::optional<int64_t> most = getMaxLaunches(function);
    if (merge && most && static_cast<int64_t>(groups.size()) > *most) {
      InFlightDiagnostic error = emitError(function.getLoc());
      error << "'" << function.getName() << "' needs " << groups.size()
            << " launches, but its kernel.max_launches is " << *most
            << "; --explain says why each pair of ops does not fuse";
      for (auto [i, group] : llvm::enumerate(groups))
        error.attachNote(group.front()->getLoc())
            << "launch " << i + 1 << " starts here";
      return error;
    }
    return outlineAll(function, groups, facts);
  }

  void runOnOperation() override {
    llvm::Expected<const Gpu &> gpu = findGpu(target);
    if (!gpu) {
      emitError(getOperation().getLoc(), llvm::toString(gpu.takeError()));
      return signalPassFailure();
    }
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      bool isFused = !function.getOps<FusionOp>().empty();
      if (failed(isFused ? checkFused(function, *gpu) : fuse(function, *gpu)))
        return signalPassFailure();
    }
  }

  static LogicalResult checkFused(func::FuncOp function, const Gpu &gpu) {
    for (Operation &op : function.front().without_terminator())
      if (!isa<FusionOp>(op))
        return op.emitError(
            "a function that holds fusions can hold nothing else");
    return checkTarget(function, gpu);
  }
};
} // namespace
