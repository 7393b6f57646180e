//===- LaunchToEmitC.cpp - The body of each entry as a C function ---------===//
//
// The C function launches nothing itself. It records launches in a
// `kstub_call`, through the helpers of lib/Target/Stub/plan.c.
//
// An i32 stays 64 bits wide until it is passed to a kernel, where the stub
// refuses a value that does not fit. So there is no arithmetic on i32.
//
//===----------------------------------------------------------------------===//

#include "kiln/Conversion/LaunchToEmitC.h"

#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;

namespace {

struct NumberedKernel {
  LLVM::LLVMFuncOp function;
  int64_t number = 0;
};
using KernelTable = DenseMap<SymbolRefAttr, NumberedKernel>;

/// The C function of each routine, by the routine's name.
using RoutineTable = DenseMap<StringAttr, emitc::FuncOp>;

/// Builds the C function of one entry or routine, op by op.
class EntryConverter {
public:
  EntryConverter(Operation *source, const KernelTable &kernels,
                 const RoutineTable &routines)
      : source(source), kernels(kernels), routines(routines),
        builder(source->getLoc(), source), i64(builder.getI64Type()),
        u64(builder.getIntegerType(64, /*isSigned=*/false)) {}

  FailureOr<emitc::FuncOp> run(const Twine &name);

private:
  Type getPointerTo(StringRef name) {
    return emitc::PointerType::get(
        emitc::OpaqueType::get(builder.getContext(), name));
  }
  Type convertType(Type type);
  Value getLiteral(int64_t value) {
    return emitc::LiteralOp::create(builder, i64, std::to_string(value));
  }
  /// A routine receives the numbers that its buffers have in the entry.
  Value getBuffer(uint32_t number) {
    if (isa<launch::RoutineOp>(source))
      return parameters[kFirstBuffer + number];
    return getLiteral(number);
  }
  Value cast(Value value, Type type) {
    if (value.getType() == type)
      return value;
    return emitc::CastOp::create(builder, type, value);
  }
  Operation *callHelper(StringRef name, TypeRange results, ValueRange values) {
    return emitc::CallOpaqueOp::create(builder, results,
                                       ("kstub_" + name).str(), values);
  }
  SmallVector<Value> getOperands(Operation *op, Type type) {
    return llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return cast(mapping.lookup(operand), type);
    });
  }

  /// The operator, or the helper, applied to operands of `type`.
  template <typename COp>
  Value apply(Operation *op, Type type) {
    SmallVector<Value> operands = getOperands(op, type);
    return COp::create(builder, type, operands[0], operands[1]);
  }
  Value apply(StringRef helper, Operation *op, Type type) {
    return callHelper(helper, type, getOperands(op, type))->getResult(0);
  }

  LogicalResult convertBlock(Block &block, ValueRange resultVariables);
  LogicalResult convertIf(scf::IfOp op);
  LogicalResult convertLaunch(launch::KernelOp op);
  void convertCall(launch::CallOp op);
  /// These return null for an op that they do not know.
  Value convertValue(Operation *op);
  Value convertArithmetic(Operation *op);
  Value convertLogic(Operation *op);
  Value convertConstant(arith::ConstantOp op);
  Value convertComparison(arith::CmpIOp op);
  Value convertTensorMap(launch::TensorMapOp op);

  /// The call, m and the SMs come first.
  static constexpr size_t kFirstBuffer = 3;

  Operation *source;
  const KernelTable &kernels;
  const RoutineTable &routines;
  ImplicitLocOpBuilder builder;
  Type i64, u64;
  Block::BlockArgListType parameters;
  Value call;
  IRMapping mapping;
};

} // namespace

Type EntryConverter::convertType(Type type) {
  if (isa<launch::AddressType>(type))
    return u64;
  if (isa<launch::TensorMapType>(type))
    return getPointerTo("kstub_tensor_map");
  if (type.isSignlessInteger(64) || type.isSignlessInteger(32))
    return i64;
  return type.isSignlessInteger(1) ? type : Type();
}

Value EntryConverter::convertConstant(arith::ConstantOp op) {
  APInt value = llvm::cast<IntegerAttr>(op.getValue()).getValue();
  if (value.getBitWidth() == 1)
    return emitc::LiteralOp::create(builder, op.getType(),
                                    value.isOne() ? "true" : "false");
  // A bare literal would make C compute in `int`.
  int64_t number = value.getSExtValue();
  std::string text = number == INT64_MIN
                         ? "INT64_MIN"
                         : "INT64_C(" + std::to_string(number) + ")";
  return emitc::LiteralOp::create(builder, i64,
                                  number < 0 ? "(" + text + ")" : text);
}

Value EntryConverter::convertComparison(arith::CmpIOp op) {
  using From = arith::CmpIPredicate;
  using To = emitc::CmpPredicate;
  auto compare = [&](To predicate, Type type) -> Value {
    SmallVector<Value> operands = getOperands(op, type);
    return emitc::CmpOp::create(builder, op.getType(), predicate, operands[0],
                                operands[1]);
  };
  if (!op.getLhs().getType().isInteger(64))
    return {};
  switch (op.getPredicate()) {
  case From::eq:
    return compare(To::eq, i64);
  case From::ne:
    return compare(To::ne, i64);
  case From::slt:
    return compare(To::lt, i64);
  case From::sle:
    return compare(To::le, i64);
  case From::sgt:
    return compare(To::gt, i64);
  case From::sge:
    return compare(To::ge, i64);
  case From::ult:
    return compare(To::lt, u64);
  case From::ule:
    return compare(To::le, u64);
  case From::ugt:
    return compare(To::gt, u64);
  case From::uge:
    return compare(To::ge, u64);
  }
  return {};
}

Value EntryConverter::convertArithmetic(Operation *op) {
  using namespace arith;
  Value value =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](AddIOp) { return apply<emitc::AddOp>(op, i64); })
          .Case([&](SubIOp) { return apply<emitc::SubOp>(op, i64); })
          .Case([&](MulIOp) { return apply<emitc::MulOp>(op, i64); })
          .Case([&](DivSIOp) { return apply<emitc::DivOp>(op, i64); })
          .Case([&](DivUIOp) { return apply<emitc::DivOp>(op, u64); })
          .Case([&](RemSIOp) { return apply<emitc::RemOp>(op, i64); })
          .Case([&](RemUIOp) { return apply<emitc::RemOp>(op, u64); })
          .Case([&](AndIOp) { return apply<emitc::BitwiseAndOp>(op, i64); })
          .Case([&](OrIOp) { return apply<emitc::BitwiseOrOp>(op, i64); })
          .Case([&](XOrIOp) { return apply<emitc::BitwiseXorOp>(op, i64); })
          .Case(
              [&](ShLIOp) { return apply<emitc::BitwiseLeftShiftOp>(op, u64); })
          .Case([&](ShRSIOp) {
            return apply<emitc::BitwiseRightShiftOp>(op, i64);
          })
          .Case([&](ShRUIOp) {
            return apply<emitc::BitwiseRightShiftOp>(op, u64);
          })
          .Case([&](MinSIOp) { return apply("min", op, i64); })
          .Case([&](MaxSIOp) { return apply("max", op, i64); })
          .Case([&](MinUIOp) { return apply("min_unsigned", op, u64); })
          .Case([&](MaxUIOp) { return apply("max_unsigned", op, u64); })
          .Case([&](FloorDivSIOp) { return apply("floor_div", op, i64); })
          .Case([&](CeilDivSIOp) { return apply("ceil_div", op, i64); })
          .Case(
              [&](CeilDivUIOp) { return apply("ceil_div_unsigned", op, u64); })
          .Default(Value());
  return value ? cast(value, i64) : value;
}

Value EntryConverter::convertLogic(Operation *op) {
  Type i1 = builder.getI1Type();
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::AndIOp) { return apply<emitc::LogicalAndOp>(op, i1); })
      .Case([&](arith::OrIOp) { return apply<emitc::LogicalOrOp>(op, i1); })
      .Case([&](arith::XOrIOp) { return apply<emitc::BitwiseXorOp>(op, i1); })
      .Case([&](arith::CmpIOp compare) { return convertComparison(compare); })
      .Default(Value());
}

/// A CUtensorMapDataType. Only the size matters to a copy that fills with
/// zeros, so FP8 travels as bytes.
static int64_t getDriverType(Type type) {
  enum { UInt8, UInt16, UInt32, UInt64 = 4, F16 = 6, F32 = 7, BF16 = 9 };
  switch (type.getIntOrFloatBitWidth()) {
  case 8:
    return UInt8;
  case 16:
    return type.isBF16() ? BF16 : type.isF16() ? F16 : UInt16;
  case 32:
    return type.isF32() ? F32 : UInt32;
  default:
    return UInt64;
  }
}

Value EntryConverter::convertTensorMap(launch::TensorMapOp op) {
  // The driver's enums count 0 for none, and then each power of two.
  auto getRank = [](uint32_t bytes, uint32_t least) -> int64_t {
    return bytes ? llvm::Log2_32(bytes / least) + 1 : 0;
  };
  SmallVector<Value> values = {call};
  for (Value operand : op->getOperands())
    values.push_back(mapping.lookup(operand));
  if (!op.getLayerStride())
    values.push_back(getLiteral(0));
  for (int64_t number :
       {int64_t(op.getLayers()), getDriverType(op.getElementType()),
        int64_t(op.getBox()[0]), int64_t(op.getBox()[1]),
        getRank(op.getSwizzle(), 32), getRank(op.getL2Promotion(), 64)})
    values.push_back(getLiteral(number));
  return callHelper("encode", convertType(op.getType()), values)->getResult(0);
}

Value EntryConverter::convertValue(Operation *op) {
  if (op->getNumResults() != 1)
    return {};
  Type from = op->getResult(0).getType(), type = convertType(from);
  if (!type)
    return {};
  auto operand = [&](unsigned i) { return mapping.lookup(op->getOperand(i)); };
  auto query = [&](StringRef helper, uint32_t buffer) -> Value {
    return callHelper(helper, type, {call, getBuffer(buffer)})->getResult(0);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](launch::AddressOp address) -> Value {
        Value start = query("address", address.getBuffer());
        if (!address.getOffset())
          return start;
        return emitc::AddOp::create(builder, type, start,
                                    cast(operand(0), type));
      })
      .Case([&](launch::LeadingDimensionOp leading) {
        return query("leading", leading.getBuffer());
      })
      .Case([&](launch::IsAlignedOp test) {
        SmallVector<Value> values = {call, getBuffer(test.getBuffer()),
                                     getLiteral(test.getBytes())};
        return callHelper("is_aligned", type, values)->getResult(0);
      })
      .Case([&](launch::TensorMapOp map) { return convertTensorMap(map); })
      .Case([&](arith::ConstantOp value) { return convertConstant(value); })
      .Case([&](arith::SelectOp) {
        return emitc::ConditionalOp::create(builder, type, operand(0),
                                            operand(1), operand(2));
      })
      .Case([&](arith::TruncIOp) {
        return from.isInteger(32) ? operand(0) : Value();
      })
      .Case([&](arith::ExtUIOp extend) {
        return extend.getIn().getType().isInteger(1) ? cast(operand(0), type)
                                                     : Value();
      })
      .Default([&](Operation *) {
        if (from.isInteger(64))
          return convertArithmetic(op);
        return from.isInteger(1) ? convertLogic(op) : Value();
      });
}

/// The helper that passes a value of `type`, if the parameter can receive it.
static std::optional<StringRef>
findPassingHelper(Type type, LLVM::LLVMFuncOp kernel, unsigned index) {
  Type parameter = kernel.getArgumentTypes()[index];
  bool isPointer = isa<LLVM::LLVMPointerType>(parameter);
  bool isByValue = kernel.getArgAttr(
                       index, LLVM::LLVMDialect::getByValAttrName()) != nullptr;
  if (isa<launch::AddressType>(type) && isPointer && !isByValue)
    return "pass_address";
  if (isa<launch::TensorMapType>(type) && isByValue)
    return "pass_map";
  if (type == parameter)
    return type.isInteger(64) ? "pass_i64" : "pass_i32";
  return std::nullopt;
}

LogicalResult EntryConverter::convertLaunch(launch::KernelOp op) {
  auto [kernel, number] = kernels.lookup(op.getCallee());
  if (!kernel)
    return op.emitOpError("needs an 'llvm.func' marked 'nvvm.kernel', but ")
           << op.getCallee() << " is not one";
  if (op.getArgs().size() != kernel.getNumArguments())
    return op.emitOpError("passes ")
           << op.getArgs().size() << " values to a kernel that takes "
           << kernel.getNumArguments();
  for (auto [index, value] : llvm::enumerate(op.getArgs())) {
    std::optional<StringRef> helper =
        findPassingHelper(value.getType(), kernel, index);
    if (!helper)
      return op.emitOpError("passes ")
             << value.getType() << " as parameter " << index << ", which is "
             << kernel.getArgumentTypes()[index];
    callHelper(*helper, {}, {call, mapping.lookup(value)});
  }
  callHelper("add_launch", {},
             {call, getLiteral(number), mapping.lookup(op.getGrid()),
              getLiteral(op.getDependent())});
  if (op.getReplacesNext())
    callHelper("replace_next", {}, {call});
  if (std::optional<uint32_t> count = op.getReplacesPrevious())
    callHelper("replace_previous", {}, {call, getLiteral(*count)});
  return success();
}

void EntryConverter::convertCall(launch::CallOp op) {
  SmallVector<Value> values(parameters.take_front(kFirstBuffer));
  for (int32_t number : op.getBuffers())
    values.push_back(emitc::LiteralOp::create(builder, builder.getI32Type(),
                                              std::to_string(number)));
  callHelper("make_room", {}, call);
  emitc::CallOp::create(builder, routines.at(op.getCalleeAttr().getAttr()),
                        values);
}

LogicalResult EntryConverter::convertIf(scf::IfOp op) {
  SmallVector<Value> variables;
  for (Type from : op.getResultTypes()) {
    Type type = convertType(from);
    if (!type)
      return op.emitOpError("cannot yield ") << from << " in a 'launch.entry'";
    variables.push_back(emitc::VariableOp::create(
        builder, emitc::LValueType::get(type),
        emitc::OpaqueAttr::get(builder.getContext(), "")));
  }
  auto branch = emitc::IfOp::create(builder, mapping.lookup(op.getCondition()),
                                    /*addThenBlock=*/false,
                                    /*addElseBlock=*/false);
  for (auto [from, to] : llvm::zip(op->getRegions(), branch->getRegions())) {
    if (from.empty())
      continue;
    OpBuilder::InsertionGuard guard(builder);
    builder.createBlock(&to);
    if (failed(convertBlock(from.front(), variables)))
      return failure();
  }
  for (auto [result, variable] : llvm::zip(op.getResults(), variables)) {
    Value value =
        emitc::LoadOp::create(builder, convertType(result.getType()), variable);
    mapping.map(result, value);
    if (result.use_empty())
      emitc::VerbatimOp::create(builder, "(void){};", value);
  }
  return success();
}

LogicalResult EntryConverter::convertBlock(Block &block,
                                           ValueRange resultVariables) {
  for (Operation &op : block) {
    builder.setLoc(op.getLoc());
    if (auto kernel = dyn_cast<launch::KernelOp>(op)) {
      if (failed(convertLaunch(kernel)))
        return failure();
    } else if (auto routine = dyn_cast<launch::CallOp>(op)) {
      convertCall(routine);
    } else if (auto copy = dyn_cast<launch::PreserveOp>(op)) {
      callHelper(
          "preserve", {},
          {call, getBuffer(copy.getArgument()), getBuffer(copy.getResult())});
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      if (failed(convertIf(branch)))
        return failure();
    } else if (isa<scf::YieldOp>(op)) {
      for (auto [variable, value] :
           llvm::zip(resultVariables, op.getOperands()))
        emitc::AssignOp::create(builder, variable, mapping.lookup(value));
      emitc::YieldOp::create(builder);
    } else if (Value value = convertValue(&op)) {
      mapping.map(op.getResult(0), value);
    } else {
      return op.emitOpError("cannot be part of a 'launch.entry', which "
                            "computes only on i64 and i1");
    }
  }
  return success();
}

FailureOr<emitc::FuncOp> EntryConverter::run(const Twine &name) {
  // C compilers warn of values that nothing uses.
  IRRewriter rewriter(builder);
  Region &region = source->getRegion(0);
  (void)runRegionDCE(rewriter, region);

  SmallVector<Type> types = {getPointerTo("kstub_call"), i64, i64};
  if (auto routine = dyn_cast<launch::RoutineOp>(source))
    types.append(routine.getBufferCount(), builder.getI32Type());
  auto function = emitc::FuncOp::create(builder, name.str(),
                                        builder.getFunctionType(types, {}));
  function.setSpecifiersAttr(builder.getStrArrayAttr({"static"}));
  Block *body = function.addEntryBlock();
  builder.setInsertionPointToEnd(body);
  parameters = body->getArguments();
  call = parameters.front();
  mapping.map(region.getArguments(), parameters.drop_front());
  if (failed(convertBlock(region.front(), {})))
    return failure();
  for (Value parameter : parameters)
    if (parameter.use_empty())
      emitc::VerbatimOp::create(builder, "(void){};", parameter);
  emitc::ReturnOp::create(builder, Value());
  return function;
}

SmallVector<LLVM::LLVMFuncOp> kiln::collectKernels(ModuleOp module) {
  SmallVector<LLVM::LLVMFuncOp> kernels;
  for (auto kernelModule : module.getOps<gpu::GPUModuleOp>())
    for (auto function : kernelModule.getOps<LLVM::LLVMFuncOp>())
      if (!function.isExternal() &&
          function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()))
        kernels.push_back(function);
  return kernels;
}

LogicalResult kiln::convertLaunchToEmitC(ModuleOp module, StringRef prefix) {
  KernelTable kernels;
  int64_t number = 0;
  for (LLVM::LLVMFuncOp kernel : collectKernels(module)) {
    auto symbol =
        SymbolRefAttr::get(SymbolTable::getSymbolName(kernel->getParentOp()),
                           FlatSymbolRefAttr::get(kernel));
    kernels[symbol] = {kernel, number++};
  }

  auto original = llvm::to_vector(llvm::make_pointer_range(module.getOps()));
  RoutineTable routines;
  for (auto routine : llvm::to_vector(module.getOps<launch::RoutineOp>())) {
    FailureOr<emitc::FuncOp> function =
        EntryConverter(routine, kernels, routines)
            .run(prefix + "routine_" + Twine(routines.size()));
    if (failed(function))
      return failure();
    routines[routine.getSymNameAttr()] = *function;
  }
  number = 0;
  for (auto entry : llvm::to_vector(module.getOps<launch::EntryOp>())) {
    // In C, a function comes after those that it calls.
    entry->moveBefore(module.getBody(), module.getBody()->end());
    if (failed(EntryConverter(entry, kernels, routines)
                   .run(prefix + Twine(number++))))
      return failure();
  }
  for (Operation *op : llvm::reverse(original))
    op->erase();
  return success();
}

namespace {
struct LaunchToEmitCPass
    : PassWrapper<LaunchToEmitCPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LaunchToEmitCPass)

  StringRef getArgument() const override { return "convert-launch-to-emitc"; }
  StringRef getDescription() const override {
    return "Turn each entry into the C function that plans its launches "
           "(internal)";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<emitc::EmitCDialect>();
  }
  void runOnOperation() override {
    if (failed(convertLaunchToEmitC(getOperation(), "kstub_plan_")))
      signalPassFailure();
  }
};
} // namespace

void kiln::registerLaunchToEmitCPass() {
  PassRegistration<LaunchToEmitCPass>();
}
