//===- KernelDialect.cpp - The dialect and its attributes on other ops ----===//

#include "kiln/Dialect/Kernel/IR/KernelDialect.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/FusionStep.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Support/Spelling.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

#include "kiln/Dialect/Kernel/IR/KernelDialect.cpp.inc"

void KernelDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "kiln/Dialect/Kernel/IR/KernelOps.cpp.inc"
      >();
  attachElementwiseModels();
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

static std::optional<int64_t> getPositiveInteger(Attribute attribute) {
  auto integer = dyn_cast_or_null<IntegerAttr>(attribute);
  if (!integer || !integer.getValue().isStrictlyPositive())
    return std::nullopt;
  return integer.getValue().getLimitedValue(INT64_MAX);
}

LogicalResult KernelDialect::verifyOperationAttribute(Operation *op,
                                                      NamedAttribute attr) {
  StringRef name = attr.getName();
  if (name == kScheduleAttrName)
    return success();
  if (llvm::is_contained(
          {kStepAttrName, kDivisorAttrName, kLayoutsAttrName, kLaunchAttrName},
          name))
    return verifyStepAttribute(op, attr);
  if (name == kMappingAttrName) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (function && function.isPrivate() && getMappingAttr(function))
      return success();
    return emitError(op->getLoc())
           << "'" << name << "' is internal to the compiler; remove it";
  }
  if (name == kBatchInvariantAttrName) {
    if (!isa<FunctionOpInterface>(op))
      return emitError(op->getLoc())
             << "'" << name << "' belongs on a function";
    if (!isa<UnitAttr>(attr.getValue()))
      return emitError(op->getLoc())
             << "'" << name << "' takes no value, but has " << attr.getValue()
             << "; write the name alone, or leave it out";
    return success();
  }
  if (name != kMaxLaunchesAttrName && name != kVersionAttrName)
    return emitError(op->getLoc())
           << "unknown attribute '" << name << "'; "
           << suggest(name, {kBatchInvariantAttrName, kMaxLaunchesAttrName,
                             kScheduleAttrName, kVersionAttrName});

  bool isVersion = name == kVersionAttrName;
  if (isVersion ? !isa<ModuleOp>(op) : !isa<FunctionOpInterface>(op))
    return emitError(op->getLoc()) << "'" << name << "' belongs on "
                                   << (isVersion ? "the module" : "a function");
  std::optional<int64_t> value = getPositiveInteger(attr.getValue());
  if (!value)
    return emitError(op->getLoc())
           << "'" << name << "' must be a positive integer, but is "
           << attr.getValue();
  if (isVersion && *value > kVersion)
    return emitError(op->getLoc())
           << "the program is in version " << *value
           << " of the format, and this Kiln reads up to version " << kVersion
           << "; upgrade Kiln";
  return success();
}

static LogicalResult verifyBufferAttribute(Location loc, const Twine &buffer,
                                           Type type, NamedAttribute attr,
                                           ArrayRef<StringRef> valid) {
  StringRef name = attr.getName();
  if (!llvm::is_contained(valid, name))
    return emitError(loc) << "unknown attribute '" << name << "' on " << buffer
                          << "; " << suggest(name, valid);
  if (name != KernelDialect::kLayoutAttrName) {
    auto text = dyn_cast<StringAttr>(attr.getValue());
    if (!text || text.empty())
      return emitError(loc)
             << "'" << name << "' of " << buffer
             << " must be a name in quotes, but is " << attr.getValue();
    return success();
  }
  if (!isa<LayoutAttr>(attr.getValue()))
    return emitError(loc) << "'" << name << "' of " << buffer
                          << " must be a #kernel.layout<...>, but is "
                          << attr.getValue();
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && tensor.getRank() != 2 && tensor.getRank() != 3)
    return emitError(loc) << buffer << " has a layout, but its type " << type
                          << " is not of rank 2 or 3; other tensors are "
                             "always packed row-major, so remove the layout";
  if (cast<LayoutAttr>(attr.getValue()).getValue().swizzled &&
      (!isa<Float8E8M0FNUType, Float8E4M3FNType>(getElementTypeOrSelf(type)) ||
       !isa<RankedTensorType>(type) || cast<ShapedType>(type).getRank() != 2))
    return emitError(loc) << buffer << " is swizzled, but only a matrix of "
                          << "f8E8M0FNU or f8E4M3FN can be, not " << type;
  Arranged arranged = cast<LayoutAttr>(attr.getValue()).getValue().arranged;
  if (arranged == Arranged::No)
    return success();
  auto tensor = dyn_cast<RankedTensorType>(type);
  const ElementInfo *element = findElementInfo(type);
  bool isResult = llvm::is_contained(valid, KernelDialect::kOverwritesAttrName);
  if (isResult || !tensor || !tensor.hasStaticShape() || !element ||
      element->isIndex() || (arranged == Arranged::Codes && !element->isCode()))
    return emitError(loc) << buffer << " is " << getName(arranged)
                          << ", but only an argument of a fixed size can be, "
                          << "which holds a weight's "
                          << (arranged == Arranged::Codes
                                  ? "codes"
                                  : "scales or zero points");
  return success();
}

LogicalResult KernelDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                      unsigned index,
                                                      NamedAttribute attr) {
  if (attr.getName() == kDivisorAttrName && getPositiveInteger(attr.getValue()))
    return success();
  auto function = cast<FunctionOpInterface>(op);
  return verifyBufferAttribute(op->getLoc(), "argument " + Twine(index),
                               function.getArgumentTypes()[index], attr,
                               {kLayoutAttrName, kNameAttrName});
}

LogicalResult KernelDialect::verifyRegionResultAttribute(Operation *op,
                                                         unsigned,
                                                         unsigned index,
                                                         NamedAttribute attr) {
  auto function = cast<FunctionOpInterface>(op);
  return verifyBufferAttribute(
      op->getLoc(), "result " + Twine(index), function.getResultTypes()[index],
      attr, {kLayoutAttrName, kNameAttrName, kOverwritesAttrName});
}

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

static BufferInfo describe(DictionaryAttr attrs, Type type,
                           const Twine &defaultName) {
  BufferInfo info{defaultName.str(), cast<RankedTensorType>(type), {}, {}};
  if (!attrs)
    return info;
  if (auto name = attrs.getAs<StringAttr>(KernelDialect::kNameAttrName))
    info.name = name.str();
  if (auto layout = attrs.getAs<LayoutAttr>(KernelDialect::kLayoutAttrName))
    info.layout = layout.getValue();
  return info;
}

BufferInfo kernel::getArgumentInfo(func::FuncOp function, unsigned index) {
  return describe(function.getArgAttrDict(index),
                  function.getArgumentTypes()[index], "arg" + Twine(index));
}

BufferInfo kernel::getResultInfo(func::FuncOp function, unsigned index) {
  BufferInfo info =
      describe(function.getResultAttrDict(index),
               function.getResultTypes()[index], "out" + Twine(index));
  if (auto name = function.getResultAttrOfType<StringAttr>(
          index, KernelDialect::kOverwritesAttrName))
    for (unsigned argument : llvm::seq(function.getNumArguments()))
      if (getArgumentInfo(function, argument).name == name.getValue())
        info.overwrites = argument;
  return info;
}

MappingAttr kernel::getMappingAttr(func::FuncOp function) {
  return function->getAttrOfType<MappingAttr>(KernelDialect::kMappingAttrName);
}

SmallVector<func::FuncOp> kernel::getEntries(ModuleOp program) {
  return llvm::filter_to_vector(
      program.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPublic(); });
}

std::optional<int64_t> kernel::getMaxLaunches(func::FuncOp function) {
  return getPositiveInteger(
      function->getAttr(KernelDialect::kMaxLaunchesAttrName));
}
