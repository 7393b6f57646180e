//===- FusionStep.cpp - How far --kernel-fuse has taken a function --------===//

#include "kiln/Dialect/Kernel/IR/FusionStep.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static constexpr std::array<StringLiteral, 7> kNames = {
    "",      "record-sizes", "decompose", "assign-layouts",
    "group", "outline",      "split"};

StringRef kernel::getName(FusionStep step) {
  return kNames[llvm::to_underlying(step)];
}

/// The step that a `kernel.step` names, if it is one that leaves the attribute.
static std::optional<FusionStep> parseStep(Attribute attribute) {
  auto name = dyn_cast_if_present<StringAttr>(attribute);
  for (size_t i = 1; name && i + 1 < kNames.size(); ++i)
    if (name == kNames[i])
      return static_cast<FusionStep>(i);
  return std::nullopt;
}

FusionStep kernel::getLastStep(func::FuncOp function) {
  if (auto step = parseStep(function->getAttr(KernelDialect::kStepAttrName)))
    return *step;
  return llvm::any_of(function.getOps(), llvm::IsaPred<FusionOp, MapOp>)
             ? FusionStep::Split
             : FusionStep::None;
}

void kernel::setLastStep(func::FuncOp function, FusionStep step) {
  if (step == FusionStep::Split)
    function->removeAttr(KernelDialect::kStepAttrName);
  else
    function->setAttr(KernelDialect::kStepAttrName,
                      StringAttr::get(function.getContext(), getName(step)));
}

LogicalResult kernel::verifyStepAttribute(Operation *op,
                                          NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  auto refuse = [&] { return emitError(op->getLoc()) << "'" << name << "' "; };
  if (name == KernelDialect::kStepAttrName) {
    if (isa<func::FuncOp>(op) && parseStep(value))
      return success();
    return refuse() << "belongs on a function, and is one of "
                    << llvm::join(kNames.begin() + 1, kNames.end() - 1, ", ");
  }

  auto function = op->getParentOfType<func::FuncOp>();
  if (!function || !function->hasAttr(KernelDialect::kStepAttrName))
    return refuse() << "is internal to the compiler, which derives it from the "
                       "ops; remove it";
  if (name == KernelDialect::kLayoutsAttrName) {
    auto list = dyn_cast<ArrayAttr>(value);
    if (list && list.size() == op->getNumResults() &&
        llvm::all_of(list, llvm::IsaPred<LayoutAttr>))
      return success();
    return refuse() << "must list a #kernel.layout for each result";
  }
  auto number = dyn_cast<IntegerAttr>(value);
  if (!number || !number.getType().isSignlessInteger(64) || number.getInt() < 1)
    return refuse() << "must be a positive integer";
  return success();
}
