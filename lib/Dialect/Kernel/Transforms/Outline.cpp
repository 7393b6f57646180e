//===- Outline.cpp - One kernel.fusion for each launch --------------------===//

#include "Fusion.h"

#include "llvm/ADT/SetVector.h"

#include <map>

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELOUTLINE
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// The schedules that the user wrote on the ops of `group`.
static FailureOr<ArrayAttr> findSchedules(const Group &group) {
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

LogicalResult kernel::outline(OpBuilder &b, const Group &group,
                              const Sizes &sizes, IRMapping &buffers) {
  if (isa<MapOp>(group.front())) {
    b.clone(*group.front(), buffers)
        ->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    return success();
  }
  Location loc = group.front()->getLoc();
  FailureOr<ArrayAttr> schedules = findSchedules(group);
  if (failed(schedules))
    return failure();
  llvm::Expected<Domain> domain = analyze(group, sizes);
  if (!domain)
    return emitError(loc, "no kernel can compute this op: ")
           << llvm::toString(domain.takeError());

  llvm::SetVector<Operation *> members(group.begin(), group.end());
  llvm::SetVector<Value> inputs;
  for (size_t i = 0; i < members.size(); ++i) {
    for (Value operand : members[i]->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (producer && isFree(producer))
        members.insert(producer);
      else if (members.contains(producer))
        continue;
      else if (buffers.contains(operand))
        inputs.insert(operand);
      else
        return members[i]->emitError("this op reads what a later launch makes");
    }
  }
  SmallVector<Value> outputs;
  SmallVector<Attribute> layouts;
  for (Operation *op : group) {
    for (Value result : op->getResults()) {
      if (!domain->isNeededOutside(result))
        continue;
      outputs.push_back(result);
      layouts.push_back(b.getAttr<LayoutAttr>(getBufferLayout(result)));
    }
  }

  auto fusion = FusionOp::create(
      b, loc, ValueRange(outputs).getTypes(),
      llvm::map_to_vector(inputs, [&](Value v) { return buffers.lookup(v); }),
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
    for (StringRef name :
         {KernelDialect::kScheduleAttrName, KernelDialect::kLayoutsAttrName,
          KernelDialect::kLaunchAttrName})
      clone->removeAttr(name);
  }
  YieldOp::create(b, loc, llvm::map_to_vector(outputs, [&](Value v) {
                    return inside.lookup(v);
                  }));
  return success();
}

static LogicalResult outlineAll(func::FuncOp function, const Sizes &sizes) {
  std::map<int64_t, Group> groups;
  for (Operation &op : function.front().without_terminator()) {
    if (isFree(&op))
      continue;
    auto number = op.getAttrOfType<IntegerAttr>(KernelDialect::kLaunchAttrName);
    if (!number)
      return op.emitOpError("needs a ") << KernelDialect::kLaunchAttrName;
    groups[number.getInt()].push_back(&op);
  }

  // The fusions wait in a block of their own, so that the old ops keep their
  // order.
  mlir::Block fusions;
  auto builder = OpBuilder(function.getContext());
  builder.setInsertionPointToEnd(&fusions);
  IRMapping buffers;
  buffers.map(function.getArguments(), function.getArguments());
  for (const Group &group : llvm::make_second_range(groups))
    if (failed(outline(builder, group, sizes, buffers)))
      return failure();
  Operation *terminator = function.front().getTerminator();
  for (OpOperand &result : terminator->getOpOperands())
    result.set(buffers.lookup(result.get()));
  while (Operation *old = terminator->getPrevNode())
    old->erase();
  function.front().getOperations().splice(function.front().begin(),
                                          fusions.getOperations());
  return success();
}

namespace {
struct OutlinePass : kernel::impl::KernelOutlineBase<OutlinePass> {
  void runOnOperation() override {
    if (failed(takeStep(getOperation(), FusionStep::Outline,
                        [&](const Sizes &sizes) {
                          return outlineAll(getOperation(), sizes);
                        })))
      signalPassFailure();
  }
};
} // namespace
