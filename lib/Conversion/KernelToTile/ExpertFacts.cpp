//===- ExpertFacts.cpp - What the manifest says of experts ----------------===//

#include "ExpertFacts.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Looks through fusions and copies, to an op's result or the entry's argument.
static Value findSource(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto fusion = dyn_cast_if_present<FusionOp>(op))
    return findSource(fusion.getBody()->getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber()));
  if (isa_and_present<CopyOp>(op))
    return findSource(op->getOperand(0));
  auto fusion = dyn_cast<FusionOp>(value.getParentBlock()->getParentOp());
  if (op || !fusion)
    return value;
  return findSource(
      fusion.getOperand(cast<BlockArgument>(value).getArgNumber()));
}

/// The argument that decides the routing, and what it holds. Null if there is
/// no such matrix.
static std::pair<BlockArgument, StringRef> findDecider(MapOp map) {
  Value value = findSource(map.getChoices());
  if (auto argument = dyn_cast<BlockArgument>(value))
    return {argument, map.getIds() ? "ids" : "counts"};
  auto route = value.getDefiningOp<RouteOp>();
  if (!route)
    return {};
  RankedTensorType logits = route.getLogits().getType();
  auto hasRows = [&](Value operand) {
    auto type = dyn_cast<RankedTensorType>(operand.getType());
    return type && type.getRank() == 2 &&
           type.getDimSize(0) == logits.getDimSize(0) &&
           !isa_and_present<BroadcastOp>(operand.getDefiningOp());
  };
  bool passesProduct = false;
  while (Operation *op = value.getDefiningOp()) {
    auto rows = llvm::find_if(op->getOperands(), hasRows);
    if (rows == op->operand_end() || isa<MapOp>(op))
      return {};
    passesProduct |= isProduct(op);
    value = findSource(*rows);
  }
  if (!hasElements(value.getType(), &ElementInfo::isFloat) ||
      (!passesProduct &&
       cast<ShapedType>(value.getType()).getShape() != logits.getShape()))
    return {};
  return {cast<BlockArgument>(value), passesProduct ? "rows" : "logits"};
}

static Attribute describe(func::FuncOp entry, MapOp map, ArrayRef<Plan> plans) {
  func::FuncOp function = map.getFunction();
  Mapping mapping = *getMapping(function);
  SmallVector<int64_t> tensors, slabs;
  for (auto [input, type] :
       llvm::zip(map.getInputs(), function.getArgumentTypes()))
    if (auto argument = dyn_cast<BlockArgument>(input);
        argument && (!ExpertsOp::isRows(type) || map.getCounts()))
      (ExpertsOp::isRows(type) ? slabs : tensors)
          .push_back(argument.getArgNumber());
  for (OpOperand &use : map.getOutput().getUses())
    if (isa<func::ReturnOp>(use.getOwner()))
      slabs.push_back(entry.getNumArguments() + use.getOperandNumber());

  double flops = 0;
  for (const Plan &plan : plans)
    if (plan.getFusion()->getParentOp() == function)
      flops +=
          countFlops(plan.getProblem(), 1) - countFlops(plan.getProblem(), 0);

  Builder b(map);
  NamedAttrList facts;
  auto set = [&](StringRef key, int64_t number) {
    facts.set(key, b.getI64IntegerAttr(number));
  };
  set("count", mapping.experts);
  set("first", map.getFirst());
  set("choices", mapping.slots ? mapping.spread : mapping.experts);
  set("slots", mapping.slots);
  set("tokens", mapping.rows.isDynamic() ? -1 : mapping.rows.size);
  set("divisor", std::max<int64_t>(mapping.rows.divisor, 1));
  set("flops_per_slot", static_cast<int64_t>(flops));
  facts.set("tensors", b.getI64ArrayAttr(tensors));
  facts.set("slabs", b.getI64ArrayAttr(slabs));
  if (auto [argument, source] = findDecider(map); argument) {
    facts.set("source", b.getStringAttr(source));
    set("argument", argument.getArgNumber());
  }
  return facts.getDictionary(b.getContext());
}

ArrayAttr lowering::describeExperts(func::FuncOp entry, ArrayRef<Plan> plans) {
  return ArrayAttr::get(
      entry.getContext(),
      llvm::map_to_vector(entry.getOps<MapOp>(), [&](MapOp map) {
        return describe(entry, map, plans);
      }));
}
