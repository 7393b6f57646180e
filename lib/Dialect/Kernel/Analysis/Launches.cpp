//===- Launches.cpp - An entry's launches, with those of its maps ---------===//

#include "kiln/Dialect/Kernel/Analysis/Launches.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

Value Launch::resolve(Value value) const {
  MapOp outer = map;
  if (!outer || value.getParentBlock() != fusion->getBlock())
    return value;
  if (auto argument = dyn_cast<BlockArgument>(value))
    return outer.getInputs()[argument.getArgNumber()];
  return value == fusion->getBlock()->getTerminator()->getOperand(0)
             ? outer.getOutput()
             : value;
}

static bool holdsProduct(Operation *parent) {
  return parent
      ->walk([](ProductOpInterface) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static bool hasSections(FusionOp fusion) {
  FailureOr<Plan> plan = Plan::analyze(fusion);
  return succeeded(plan) && plan->getSections().size() > 1;
}

/// Only GEMMs take slots in the order of their experts. The sort shares the
/// launch before them, if that can spare blocks of any size and has no part in
/// the ids.
static void addSort(MapOp map, func::FuncOp function,
                    SmallVector<Launch> &launches) {
  if (!map.getIds() || !holdsProduct(function))
    return;
  if (launches.empty() || launches.back().map ||
      holdsProduct(launches.back().fusion) ||
      hasSections(launches.back().fusion) ||
      map.getIds().getDefiningOp() == launches.back().fusion)
    launches.emplace_back();
  launches.back().sorts = map;
}

SmallVector<Launch> kernel::listLaunches(func::FuncOp entry) {
  SmallVector<Launch> launches;
  for (Operation &op : entry.front()) {
    if (auto fusion = dyn_cast<FusionOp>(op))
      launches.push_back({fusion});
    auto map = dyn_cast<MapOp>(op);
    if (!map)
      continue;
    func::FuncOp function = map.getFunction();
    addSort(map, function, launches);
    for (FusionOp fusion : function.getOps<FusionOp>())
      launches.push_back({fusion, map});
  }
  return launches;
}

std::optional<Mapping> kernel::getMapping(Operation *op) {
  auto function = dyn_cast<func::FuncOp>(op);
  MappingAttr attribute =
      getMappingAttr(function ? function : op->getParentOfType<func::FuncOp>());
  if (!attribute)
    return std::nullopt;
  return Mapping{attribute.getExperts(), attribute.getSlots(),
                 attribute.getSpread(),
                 attribute.getRows() ? Extent{attribute.getRows()}
                                     : Extent{1, attribute.getDivisor()}};
}
