//===- MapOps.cpp - What kernel.experts is cut into -----------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

LogicalResult MappingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t experts, int64_t slots,
                                  int64_t spread, int64_t rows,
                                  int64_t divisor) {
  if (experts < 1 || experts > kMaxExperts || slots < 0 || slots > kMaxSlots ||
      spread < 0 || rows < 0 || divisor < 1)
    return emitError() << "a mapping takes 1 to " << kMaxExperts
                       << " experts, up to " << kMaxSlots
                       << " slots, and no negative number";
  return success();
}

//===----------------------------------------------------------------------===//
// map
//===----------------------------------------------------------------------===//

func::FuncOp MapOp::getFunction() {
  return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(*this,
                                                            getCalleeAttr());
}

LogicalResult MapOp::verify() {
  if (!getIds() == !getCounts() || getTables().size() != (getIds() ? 2 : 0))
    return emitOpError("needs either ids and two tables, or counts");
  if (getOutput().getType().getRank() != 3)
    return emitOpError("needs a result of rank 3");
  return success();
}

LogicalResult MapOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto function =
      symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  MappingAttr mapping = function ? getMappingAttr(function) : MappingAttr();
  if (!mapping || !function.isPrivate() || function.isExternal() ||
      function.getNumResults() != 1 ||
      function.getNumArguments() != getInputs().size() ||
      !function.getOps<MapOp>().empty())
    return emitOpError("needs a private function with a kernel.mapping, an "
                       "argument for each input, one result, and no map");

  ArrayRef<int64_t> result = getOutput().getType().getShape();
  int64_t experts = mapping.getExperts(), slots = mapping.getSlots();
  int64_t rows = mapping.getRows() ? mapping.getRows() : ShapedType::kDynamic;
  auto isAround = [&](Type outer, Type inner, bool isResult) {
    auto dense = dyn_cast<RankedTensorType>(inner);
    if (!dense)
      return false;
    SmallVector<int64_t> shape(dense.getShape());
    llvm::replace(shape, ShapedType::kDynamic, rows);
    if (dense.hasStaticShape() || !slots)
      shape.insert(shape.begin(), experts);
    else if (isResult)
      shape.insert(shape.begin() + 1, slots);
    return outer == dense.clone(shape);
  };
  bool agrees = isAround(getOutput().getType(), function.getResultTypes()[0],
                         /*isResult=*/true);
  for (auto [outer, inner] :
       llvm::zip(getInputs().getTypes(), function.getArgumentTypes()))
    agrees &= isAround(outer, inner, /*isResult=*/false);
  auto has = [](Value value, ArrayRef<int64_t> shape) {
    return cast<ShapedType>(value.getType()).getShape() == shape;
  };
  if (getIds())
    agrees &= slots && has(getIds(), result.take_front(2)) &&
              has(getOrder(), result.take_front(2)) &&
              has(getTally(), experts + kCounters);
  else
    agrees &= !slots && has(getCounts(), experts);
  if (!agrees)
    return emitOpError("has types that do not follow from its function's");
  return success();
}

void MapOp::tieSizes(SizeTies &ties) {
  int64_t rows = getIds() ? 0 : 1;
  for (Value other : llvm::concat<Value>(getOperands(), getTables()))
    if (!cast<ShapedType>(other.getType()).hasStaticShape())
      ties.tie({other, rows}, {getOutput(), rows});
}

Footprint MapOp::getFootprint() {
  Footprint footprint = {.points = getOutput()};
  footprint.operands.resize(getNumOperands());
  footprint.results.resize(getNumResults());
  return footprint;
}

//===----------------------------------------------------------------------===//
// combine
//===----------------------------------------------------------------------===//

LogicalResult CombineOp::verify() {
  ArrayRef<int64_t> all = getSlots().getType().getShape();
  if (all.size() != 3 || all[1] < 1 || all[1] > kMaxSlots ||
      getType().getShape() != ArrayRef{all[0], all[2]} ||
      getWeights().getType().getShape() != all.take_front(2) ||
      (getIds() && getIds().getType().getShape() != all.take_front(2)))
    return emitOpError("needs slots of [M, k, C], weights and ids of [M, k], "
                       "and a result of [M, C]");
  return success();
}

void CombineOp::tieSizes(SizeTies &ties) {
  for (Value operand : getOperands())
    ties.tie({operand, 0}, {getOutput(), 0});
}

Footprint CombineOp::getFootprint() {
  int64_t slots = getSlots().getType().getDimSize(1);
  Footprint footprint = {.points = getOutput(),
                         .operands = {Placement{.layers = slots}},
                         .results = {Placement()},
                         .work = 3.0 * slots};
  footprint.operands.resize(getNumOperands());
  return footprint;
}
