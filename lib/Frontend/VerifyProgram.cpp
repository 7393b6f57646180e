//===- VerifyProgram.cpp - The rules of a whole program -------------------===//

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/FusionStep.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Frontend/Limits.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Frontend/Rows.h"
#include "kiln/Support/Spelling.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace kiln;
using kernel::BufferInfo;
using kernel::isFP8;
using kernel::isNarrow;

//===----------------------------------------------------------------------===//
// Types and ops
//===----------------------------------------------------------------------===//

static LogicalResult verifyShape(Location loc, RankedTensorType type) {
  if (type.getEncoding())
    return emitError(loc) << "a tensor's type takes no encoding; say how a "
                             "buffer lies in memory with kernel.layout";
  if (type.getRank() == 0)
    return emitError(loc) << type << " has rank 0; write one value as 1x1";
  if (type.getRank() > limits::kRank)
    return emitError(loc) << "a tensor has rank " << type.getRank()
                          << ", past the limit of " << limits::kRank;
  if (type.getNumDynamicDims() > 1)
    return emitError(loc)
           << type
           << " has more than one '?', but an entry has one run-time size; "
              "make the others static, or fold batch dimensions into one";
  int64_t elements = 1;
  for (int64_t size : type.getShape()) {
    if (ShapedType::isDynamic(size))
      continue;
    if (size == 0)
      return emitError(loc) << type << " is always empty; only a '?' may be 0";
    if (size > limits::kDimension)
      return emitError(loc)
             << type << " has a size past the limit of " << limits::kDimension;
    if (llvm::MulOverflow(elements, size, elements) ||
        elements > limits::kElements)
      return emitError(loc) << type << " is past the limit of 2^"
                            << llvm::Log2_64(limits::kElements) << " elements";
  }
  return success();
}

static LogicalResult verifyType(Location loc, Type type, bool isMask = false) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (isa<ShapedType>(type) && !tensor)
    return emitError(loc) << "Kiln works on tensors with a rank, such as "
                             "tensor<?x4096xbf16>, not on "
                          << type;
  if (!isMask && !hasElements(type, &ElementInfo::isInPrograms))
    return emitError(loc) << "Kiln has no element type "
                          << getElementTypeOrSelf(type)
                          << "; valid: " << listElementTypes();
  return tensor ? verifyShape(loc, tensor) : success();
}

static bool isIndex(Type type) {
  return hasElements(type, &ElementInfo::isIndex);
}

static bool makesMask(Operation *op) {
  return isa<arith::CmpFOp, math::IsFiniteOp, math::IsInfOp, math::IsNaNOp,
             math::IsNormalOp>(op);
}

template <typename... Ops>
static bool isOneOf(OperationName op) {
  return ((op.getTypeID() == TypeID::get<Ops>()) || ...);
}

static bool isElementwiseFloatOp(OperationName op) {
  // All of math's ops on floats take fastmath flags. One takes an integer too.
  if (isa<math::MathDialect>(op.getDialect()))
    return op.hasInterface<arith::ArithFastMathInterface>() &&
           !isOneOf<math::FPowIOp>(op);
  return isOneOf<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
                 arith::RemFOp, arith::NegFOp, arith::MaximumFOp,
                 arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp,
                 arith::ExtFOp, arith::TruncFOp, arith::CmpFOp, arith::SelectOp,
                 arith::ConstantOp>(op);
}

bool kiln::isWritable(RegisteredOperationName op) {
  return kernel::isProgramOp(op) || isElementwiseFloatOp(op) ||
         isOneOf<ModuleOp, func::FuncOp, func::CallOp, func::ReturnOp>(op);
}

static LogicalResult verifyElementwise(Operation *op) {
  auto refuse = [&] {
    return emitError(op->getLoc()) << "'" << op->getName() << "' ";
  };
  if (isa_and_present<kernel::KernelDialect>(op->getDialect()))
    return refuse() << "is internal to the compiler; write the program in the "
                       "ops of the op reference";
  if (!op->isRegistered() || !isElementwiseFloatOp(op->getName()))
    return refuse() << "cannot be compiled; a program holds the kernel "
                       "dialect's ops, the elementwise float ops of arith and "
                       "math, cmpf, select and constants";
  if (auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
      flags && flags.getValue() != arith::FastMathFlags::none)
    return refuse() << "has fastmath flags, but Kiln keeps every rounding that "
                       "a program states; remove them";
  if (llvm::any_of(op->getResultTypes(), isFP8))
    return refuse() << "makes FP8, which only the quantize ops do, since they "
                       "saturate; use kernel.quantize or "
                       "kernel.quantize_static";
  if (llvm::any_of(op->getOperandTypes(), isFP8) && !isa<arith::ExtFOp>(op))
    return refuse() << "cannot compute on FP8; widen it first, with "
                       "kernel.dequantize or arith.extf";
  if (llvm::any_of(op->getOperandTypes(), isIndex))
    return refuse()
           << "cannot compute on integers, which only hold ids, counts "
              "and positions";
  for (Type type : op->getOperandTypes())
    if (isNarrow(type) && !isa<arith::ExtFOp>(op))
      return refuse() << "cannot compute on " << getElementTypeOrSelf(type)
                      << "; widen it first, with kernel.dequantize";
  for (Type type : op->getResultTypes())
    if (isNarrow(type))
      return refuse() << "makes " << getElementTypeOrSelf(type)
                      << ", which only kernel.quantize does; use that, or pass "
                         "it as an argument";
  if (auto cast = dyn_cast<arith::TruncFOp>(op);
      cast && cast.getRoundingmode() &&
      cast.getRoundingmode() != arith::RoundingMode::to_nearest_even)
    return refuse() << "always rounds to nearest even; remove its rounding "
                       "mode";
  if (auto select = dyn_cast<arith::SelectOp>(op);
      select && isa<TensorType>(select.getType()) &&
      !isa<TensorType>(select.getCondition().getType()))
    return refuse() << "chooses between tensors, so its condition must be a "
                       "tensor too";
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && hasElements(constant.getType(), &ElementInfo::isFloat) &&
      !isa<FloatAttr, SplatElementsAttr>(constant.getValue()))
    return refuse() << "must be a scalar or a splat; pass other data as an "
                       "argument";
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && isIndex(constant.getType())) {
    auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
    if (!splat || !splat.getSplatValue<APInt>().isSignedIntN(25))
      return refuse() << "of integers must be a splat of less than 2^24; pass "
                         "other data as an argument";
  }
  return success();
}

/// Kernels write only the slots, so the cache cannot pass from op to op.
static LogicalResult verifyCache(kernel::CacheWriteOp write) {
  auto refuse = [&] {
    return emitError(write.getLoc(), "'kernel.cache_write' ");
  };
  auto function = write->getParentOfType<func::FuncOp>();
  auto cache = dyn_cast<BlockArgument>(write.getCache());
  if (!function.isPublic() || !cache || !cache.hasOneUse())
    return refuse() << "needs a cache that is an entry's argument, and that no "
                       "other op uses; to write keys and values to one cache, "
                       "give one op both";
  if (!write->hasOneUse() || !isa<func::ReturnOp>(*write->user_begin()))
    return refuse() << "needs its result to be returned, once, and used by no "
                       "other op";
  BufferInfo result =
      kernel::getResultInfo(function, write->use_begin()->getOperandNumber());
  if (result.overwrites && result.overwrites != cache.getArgNumber())
    return refuse() << "gives '" << result.name
                    << "', which can overwrite only its own cache";
  return success();
}

static LogicalResult verifyOp(Operation *op) {
  if (auto write = dyn_cast<kernel::CacheWriteOp>(op);
      write && failed(verifyCache(write)))
    return failure();
  if (!kernel::isProgramOp(op->getName()) && !isa<func::ReturnOp>(op) &&
      failed(verifyElementwise(op)))
    return failure();
  for (Type type : op->getResultTypes())
    if (failed(verifyType(op->getLoc(), type, makesMask(op))))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

/// MLIR passes over the attributes of other dialects, so `kernal.layout` would
/// leave a buffer in the default layout without a word.
static LogicalResult verifyPrefixes(Location loc,
                                    ArrayRef<NamedAttribute> attributes) {
  using Dialect = kernel::KernelDialect;
  const StringRef valid[] = {
      Dialect::kLayoutAttrName,       Dialect::kNameAttrName,
      Dialect::kOverwritesAttrName,   Dialect::kMaxLaunchesAttrName,
      Dialect::kScheduleAttrName,     Dialect::kVersionAttrName,
      kernel::kBatchInvariantAttrName};
  for (NamedAttribute attribute : attributes) {
    StringRef name = attribute.getName();
    if (name == Dialect::kDivisorAttrName)
      return emitError(loc) << "'" << name << "' is internal to the compiler, "
                            << "which derives it from the ops; remove it";
    auto [prefix, rest] = name.split('.');
    if (prefix == Dialect::getDialectNamespace())
      continue;
    std::string meant = ("kernel." + (rest.empty() ? prefix : rest)).str();
    if (isa<Dialect>(attribute.getValue().getDialect()) ||
        (rest.empty() ? llvm::is_contained(valid, meant) ||
                            !findNearest(name, valid).empty()
                      : prefix.edit_distance_insensitive("kernel") <= 2))
      return emitError(loc)
             << "unknown attribute '" << name << "'; " << suggest(meant, valid);
  }
  return success();
}

static LogicalResult verifyPrefixes(func::FuncOp function) {
  SmallVector<DictionaryAttr> all = {function->getDiscardableAttrDictionary()};
  function.getAllArgAttrs(all);
  function.getAllResultAttrs(all);
  for (DictionaryAttr attributes : all)
    if (attributes &&
        failed(verifyPrefixes(function.getLoc(), attributes.getValue())))
      return failure();
  for (Operation &op : function.front())
    if (failed(verifyPrefixes(op.getLoc(),
                              op.getDiscardableAttrDictionary().getValue())))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

static LogicalResult verifyBufferType(Location loc, Type type) {
  if (!isa<ShapedType>(type))
    return emitError(loc) << "an entry's arguments and results are tensors, "
                             "not "
                          << type << "; pass one value as a 1x1 tensor";
  return verifyType(loc, type);
}

/// A batch of column-major matrices does not fold into one matrix of rows.
static LogicalResult verifyBatchLayout(Operation *user,
                                       const BufferInfo &buffer) {
  if (buffer.type.getRank() != 3 || !buffer.layout.columnMajor ||
      isa<kernel::ExpertsOp>(user))
    return success();
  return emitError(user->getLoc())
         << "'" << buffer.name << "' is col_major at rank 3, which only the "
         << "operands of 'kernel.experts' can be; declare it row_major";
}

static LogicalResult verifyOverwrites(func::FuncOp function,
                                      const kernel::Sizes &sizes,
                                      ArrayRef<BufferInfo> arguments) {
  llvm::SmallDenseSet<unsigned> overwritten;
  for (auto [index, value] : llvm::enumerate(
           function.getBody().front().getTerminator()->getOperands())) {
    auto name = function.getResultAttrOfType<StringAttr>(
        index, kernel::KernelDialect::kOverwritesAttrName);
    if (!name)
      continue;
    BufferInfo result = kernel::getResultInfo(function, index);
    auto refuse = [&] {
      return emitError(function.getLoc())
             << "result '" << result.name << "' cannot overwrite '"
             << name.getValue() << "': ";
    };
    if (!result.overwrites)
      return refuse() << "there is no such argument; "
                      << suggest(name, llvm::map_to_vector(
                                           arguments, [](const BufferInfo &b) {
                                             return StringRef(b.name);
                                           }));
    if (!overwritten.insert(*result.overwrites).second)
      return refuse() << "another result does; keep one";
    const BufferInfo &argument = arguments[*result.overwrites];
    if (result.type.getShape() != argument.type.getShape() ||
        result.type.getElementTypeBitWidth() !=
            argument.type.getElementTypeBitWidth())
      return refuse() << result.type << " and " << argument.type
                      << " differ in shape or element size; remove "
                         "kernel.overwrites";
    if (sizes.getDivisor(value) !=
        sizes.getDivisor(function.getArgument(*result.overwrites)))
      return refuse() << "the '?' of one counts blocks of the other's; remove "
                         "kernel.overwrites";
    if (result.layout != argument.layout)
      return refuse() << "their layouts differ; give both the same";
  }
  return success();
}

static LogicalResult verifyOneBlock(func::FuncOp function) {
  if (function.getBody().hasOneBlock())
    return success();
  return emitError(function.getLoc())
         << "@" << function.getName()
         << (function.isExternal()
                 ? " has no body; define it in this file"
                 : " has several blocks, but a program has no branches; "
                   "choose between values with arith.select");
}

/// The function has no calls.
static LogicalResult verifyMapped(kernel::ExpertsOp experts) {
  func::FuncOp function = experts.getFunction();
  if (failed(verifyOneBlock(function)))
    return failure();
  for (Value argument : function.getArguments())
    if (failed(verifyType(argument.getLoc(), argument.getType())))
      return failure();
  for (Operation &op : function.front())
    if (failed(verifyOp(&op)))
      return failure();
  return failure(failed(verifyPrefixes(function)) ||
                 failed(verifyRowsApart(function, experts)));
}

bool kiln::isFused(func::FuncOp function) {
  return kernel::getLastStep(function) != kernel::FusionStep::None;
}

/// A fused program may have been edited. The passes check its fusions.
static LogicalResult verifyFused(func::FuncOp function) {
  WalkResult walk = function.getBody().walk([](Operation *op) -> WalkResult {
    if (!isa_and_present<kernel::KernelDialect>(op->getDialect()))
      return verifyOp(op);
    if (auto map = dyn_cast<kernel::MapOp>(op);
        map && failed(verifyFused(map.getFunction())))
      return failure();
    for (Type type : op->getResultTypes())
      if (failed(verifyType(op->getLoc(), type,
                            getElementTypeOrSelf(type).isInteger(1))))
        return failure();
    return success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult kiln::verifyEntry(func::FuncOp function) {
  Location loc = function.getLoc();
  if (failed(verifyOneBlock(function)))
    return failure();
  if (function.getNumResults() == 0)
    return emitError(loc) << "@" << function.getName()
                          << " returns nothing; return what it computes";
  if (function.getNumArguments() + function.getNumResults() > limits::kBuffers)
    return emitError(loc) << "@" << function.getName()
                          << " is past the limit of " << limits::kBuffers
                          << " arguments and results";
  for (Value argument : function.getArguments())
    if (failed(verifyBufferType(argument.getLoc(), argument.getType())))
      return failure();
  auto mixesRows = [&] {
    return kernel::isBatchInvariant(function) &&
           failed(verifyBatchInvariant(function));
  };
  if (isFused(function))
    return failure(failed(verifyFused(function)) || mixesRows());
  for (Operation &op : function.front())
    if (failed(verifyOp(&op)))
      return failure();
  if (failed(verifyPrefixes(function)))
    return failure();
  DenseSet<StringRef> mapped;
  for (auto experts : function.getOps<kernel::ExpertsOp>())
    if (mapped.insert(experts.getCallee()).second &&
        failed(verifyMapped(experts)))
      return failure();
  for (Type type : function.getResultTypes())
    if (failed(verifyBufferType(loc, type)))
      return failure();

  SmallVector<BufferInfo> buffers;
  for (unsigned index : llvm::seq(function.getNumArguments()))
    buffers.push_back(kernel::getArgumentInfo(function, index));
  for (unsigned index : llvm::seq(function.getNumResults()))
    buffers.push_back(kernel::getResultInfo(function, index));
  llvm::StringSet<> names;
  for (const BufferInfo &buffer : buffers)
    if (!names.insert(buffer.name).second)
      return emitError(loc)
             << "two buffers of @" << function.getName() << " are named '"
             << buffer.name << "'; give one of them another kernel.name";

  for (auto [argument, buffer] : llvm::zip(function.getArguments(), buffers))
    for (Operation *user : argument.getUsers())
      if (failed(verifyBatchLayout(user, buffer)))
        return failure();
  for (const BufferInfo &buffer :
       llvm::drop_begin(buffers, function.getNumArguments()))
    if (failed(verifyBatchLayout(function, buffer)))
      return failure();

  FailureOr<kernel::Sizes> sizes = kernel::Sizes::infer(function);
  if (failed(sizes) || mixesRows())
    return failure();
  return verifyOverwrites(
      function, *sizes,
      ArrayRef(buffers).take_front(function.getNumArguments()));
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

namespace {
/// Replaces calls by copies of their callees, within the limit on ops.
class Inliner {
public:
  explicit Inliner(ModuleOp program) : symbols(program) {}

  LogicalResult flatten(func::FuncOp function) {
    if (flat.contains(function))
      return success();
    if (failed(verifyOneBlock(function)))
      return failure();
    active.insert(function);
    for (Operation &op : llvm::make_early_inc_range(function.front())) {
      auto call = dyn_cast<func::CallOp>(op);
      if (failed(count(op.getLoc())) || (call && failed(inlineCall(call))))
        return failure();
    }
    active.erase(function);
    flat.insert(function);
    return success();
  }

  /// The same for the functions that a flat entry maps over experts.
  LogicalResult flattenMapped(func::FuncOp entry) {
    for (auto experts : entry.getOps<kernel::ExpertsOp>()) {
      auto function = symbols.lookup<func::FuncOp>(experts.getCallee());
      if (failed(flatten(function)) || failed(adoptFunction(experts, symbols)))
        return failure();
      noteUse(function, experts);
      if (function.isPublic())
        experts.getFunction()->removeAttr(kernel::kBatchInvariantAttrName);
    }
    return success();
  }

  /// A private function is compiled only as part of an entry, which alone can
  /// keep its promise.
  LogicalResult verifyPromises(func::FuncOp entry) const {
    func::FuncOp part = invariantParts.lookup(entry);
    if (!part || kernel::isBatchInvariant(entry))
      return success();
    return emitError(entry.getLoc())
           << "@" << entry.getName() << " uses @" << part.getName()
           << ", which has " << kernel::kBatchInvariantAttrName << "; give @"
           << entry.getName() << " that attribute too";
  }

private:
  void noteUse(func::FuncOp function, Operation *user) {
    if (function.isPublic())
      return;
    if (func::FuncOp part = kernel::isBatchInvariant(function)
                                ? function
                                : invariantParts.lookup(function))
      invariantParts[user->getParentOp()] = part;
  }

  LogicalResult count(Location loc) {
    if (++ops <= limits::kOps)
      return success();
    return emitError(loc) << "the program is past the limit of " << limits::kOps
                          << " ops, with its calls inlined; split it into "
                             "several files";
  }

  LogicalResult inlineCall(func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (active.contains(callee))
      return emitError(call.getLoc())
             << "@" << call.getCallee()
             << " calls itself, but calls are inlined; write the steps out";
    if (std::ssize(active) >= limits::kNesting)
      return emitError(call.getLoc())
             << "calls nest past the limit of " << limits::kNesting;
    if (failed(flatten(callee)))
      return failure();
    noteUse(callee, call);

    OpBuilder builder(call);
    IRMapping values;
    values.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator()) {
      if (failed(count(call.getLoc())))
        return failure();
      builder.clone(op, values);
    }
    for (auto [result, value] : llvm::zip_equal(
             call.getResults(), callee.front().getTerminator()->getOperands()))
      result.replaceAllUsesWith(values.lookup(value));
    call.erase();
    return success();
  }

  SymbolTable symbols;
  DenseSet<Operation *> active, flat;
  /// For each function, a private, batch-invariant one that it uses.
  DenseMap<Operation *, func::FuncOp> invariantParts;
  int64_t ops = 0;
};

struct VerifyProgramPass
    : PassWrapper<VerifyProgramPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyProgramPass)

  StringRef getArgument() const override { return "kernel-verify-program"; }
  StringRef getDescription() const override {
    return "Inline calls, and check the rules of a whole program";
  }
  void runOnOperation() override {
    if (failed(verifyProgram(getOperation())))
      signalPassFailure();
  }
};
} // namespace

/// MLIR lets an op of a lowered program name a type that LLVM lacks, and then
/// crashes as it translates the op.
static WalkResult verifyLowered(Operation *op) {
  if (op->getName().getDialectNamespace() != "llvm")
    return WalkResult::advance();
  return op->getAttrDictionary().walk([&](FloatType type) -> WalkResult {
    if (type.getWidth() >= 16)
      return WalkResult::advance();
    return emitError(op->getLoc())
           << "LLVM has no type " << Type(type) << "; use i8";
  });
}

LogicalResult kiln::verifyProgram(ModuleOp program) {
  SmallVector<func::FuncOp> entries = kernel::getEntries(program);
  bool lowered = false;
  for (Operation &op : program.getOps()) {
    if (isa<func::FuncOp>(op))
      continue;
    if (llvm::is_contained({"launch", "tile", "gpu"},
                           op.getName().getDialectNamespace()))
      lowered = true;
    else
      return emitError(op.getLoc())
             << "a program is one module of func.func ops, but has '"
             << op.getName() << "' outside them";
  }
  if (entries.empty() && !lowered)
    return emitError(program.getLoc())
           << "the program has no entry; write a public func.func";

  if (lowered && program.walk(verifyLowered).wasInterrupted())
    return failure();

  Inliner inliner(program);
  for (func::FuncOp entry : entries) {
    if (failed(inliner.flatten(entry)) ||
        failed(inliner.flattenMapped(entry)) ||
        failed(inliner.verifyPromises(entry)) || failed(verifyEntry(entry)))
      return failure();
    shortenChains(entry);
  }
  if (lowered)
    return success();
  eraseUnmappedFunctions(program);
  for (auto function : program.getOps<func::FuncOp>())
    if (function.isPrivate())
      shortenChains(function);
  return success();
}

std::unique_ptr<Pass> kiln::createVerifyProgramPass() {
  return std::make_unique<VerifyProgramPass>();
}
