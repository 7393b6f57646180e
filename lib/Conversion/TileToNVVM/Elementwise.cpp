//===- Elementwise.cpp - Ops that work on each register by itself ---------===//

#include "Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

/// Calls libdevice's function of f32 with this name in C.
static Value callLibdevice(ThreadBuilder &b, Operation *op, const Twine &name,
                           ValueRange operands) {
  Operation *symbols = op->getParentOfType<KernelOp>()->getParentOp();
  FailureOr<LLVM::LLVMFuncOp> function = LLVM::lookupOrCreateFn(
      b, symbols, ("__nv_" + name).str(), llvm::to_vector(operands.getTypes()),
      b.getF32Type());
  return LLVM::CallOp::create(b, *function, operands).getResult();
}

static Value clamp(ThreadBuilder &b, Value value, Value low, Value high) {
  return LLVM::MaximumOp::create(b, LLVM::MinimumOp::create(b, value, high),
                                 low);
}

/// MLIR's own lowering sends even `fma` to libdevice, and approximates `sqrt`.
static Registers lowerScalar(ThreadBuilder &b, Operation *op, ValueRange x) {
  Type f32 = b.getF32Type();
  auto same = [&]<typename Op>(Op) -> Registers {
    return {Op::create(b, TypeRange(f32), x).getResult()};
  };
  auto classify = [&](llvm::FPClassTest test) -> Registers {
    return {LLVM::IsFPClass::create(b, b.getI1Type(), x[0], test)};
  };
  auto call = [&](const Twine &name) { return callLibdevice(b, op, name, x); };
  return TypeSwitch<Operation *, Registers>(op)
      .Case([&](math::AbsFOp) { return same(LLVM::FAbsOp()); })
      .Case([&](math::CeilOp) { return same(LLVM::FCeilOp()); })
      .Case([&](math::CopySignOp) { return same(LLVM::CopySignOp()); })
      .Case([&](math::FloorOp) { return same(LLVM::FFloorOp()); })
      .Case([&](math::FmaOp) { return same(LLVM::FMAOp()); })
      .Case([&](math::RoundEvenOp) { return same(LLVM::RoundEvenOp()); })
      .Case([&](math::TruncOp) { return same(LLVM::FTruncOp()); })
      .Case([&](math::IsFiniteOp) { return classify(llvm::fcFinite); })
      .Case([&](math::IsInfOp) { return classify(llvm::fcInf); })
      .Case([&](math::IsNaNOp) { return classify(llvm::fcNan); })
      .Case([&](math::IsNormalOp) { return classify(llvm::fcNormal); })
      .Case(
          [&](math::ClampFOp) { return Registers{clamp(b, x[0], x[1], x[2])}; })
      .Case([&](math::SqrtOp) {
        return Registers{b.intrinsic("sqrt.rn.f", f32, x)};
      })
      .Case(
          [&](math::SincosOp) { return Registers{call("sinf"), call("cosf")}; })
      .Case([&](math::PowFOp) { return Registers{call("powf")}; })
      .Case([&](math::RoundOp) { return Registers{call("roundf")}; })
      .Case([&](arith::RemFOp) { return Registers{call("fmodf")}; })
      .Default([&](Operation *) -> Registers {
        if (isa<math::MathDialect>(op->getDialect()))
          return {call(op->getName().stripDialect() + "f")};
        Type type = getElementTypeOrSelf(op->getResult(0));
        return b
            .create(b.getLoc(), op->getName().getIdentifier(), x, type,
                    op->getAttrs())
            ->getResults();
      });
}

namespace {
/// Any elementwise op of `arith` or `math`, once for each register.
struct Scalarize : OpTraitConversionPattern<OpTrait::Elementwise> {
  Scalarize(const TypeConverter &converter, MLIRContext *context)
      : OpTraitConversionPattern(converter, context, /*benefit=*/0) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<ValueRange> operands,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Type> types(op->getOperandTypes());
    llvm::append_range(types, op->getResultTypes());
    for (Type type : types) {
      Type element = getElementTypeOrSelf(type);
      if (!isTile(type) || getRegisterType(element) != element)
        return rewriter.notifyMatchFailure(op,
                                           "needs tiles of f32 or integers");
    }
    ThreadBuilder b(op->getLoc(), rewriter);
    SmallVector<SmallVector<Value>> results(op->getNumResults());
    for (size_t i = 0; i < operands.front().size(); ++i) {
      Registers scalars =
          llvm::map_to_vector(operands, [&](ValueRange all) { return all[i]; });
      for (auto [result, value] :
           llvm::zip(results, lowerScalar(b, op, scalars)))
        result.push_back(value);
    }
    rewriter.replaceOpWithMultiple(op, std::move(results));
    return success();
  }
};
} // namespace

namespace {
/// An op of `arith` on 16-bit floats, once for each two registers.
template <typename Op>
struct InPairs : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;

  LogicalResult
  matchAndRewrite(Op op, Operands<Op> operands,
                  ConversionPatternRewriter &rewriter) const override {
    Type element = getElementTypeOrSelf(op.getType());
    if (!isTile(op.getType()) || element.getIntOrFloatBitWidth() != 16)
      return rewriter.notifyMatchFailure(op, "needs tiles of 16-bit floats");
    ThreadBuilder b(op.getLoc(), rewriter);
    size_t count = getLayout(op.getResult()).getNumRegisters();
    SmallVector<Value> results;
    for (size_t i = 0; i < count; i += 2) {
      Registers pairs;
      for (ValueRange all : operands.getOperands())
        pairs.push_back(
            b.bitcast(b.pack({all[i], all[std::min(i + 1, count - 1)]}),
                      VectorType::get(2, element)));
      Value result = Op::create(b, TypeRange(pairs.front().getType()), pairs);
      results.append(b.unpack(b.bitcast(result, b.getI32Type()), element));
    }
    results.truncate(count);
    rewriter.replaceOpWithMultiple(op, {results});
    return success();
  }
};
} // namespace

static Registers mapRegisters(ValueRange registers,
                              function_ref<Value(Value)> function) {
  return llvm::map_to_vector(registers, function);
}

static Registers lowerConstant(ThreadBuilder &b, arith::ConstantOp op,
                               Operands<arith::ConstantOp>) {
  auto value =
      cast<DenseElementsAttr>(op.getValue()).getSplatValue<TypedAttr>();
  Type type = getRegisterType(value.getType());
  if (type != value.getType())
    value = b.getIntegerAttr(
        type, cast<FloatAttr>(value).getValue().bitcastToAPInt());
  return Registers(getLayout(op.getType()).getNumRegisters(),
                   LLVM::ConstantOp::create(b, value));
}

static Registers lowerSplat(ThreadBuilder &, SplatOp op,
                            Operands<SplatOp> operands) {
  return Registers(getLayout(op.getType()).getNumRegisters(),
                   operands.getScalar().front());
}

static Registers lowerUndefined(ThreadBuilder &b, UndefinedOp op,
                                Operands<UndefinedOp>) {
  Type type = getRegisterType(op.getType().getElementType());
  return Registers(getLayout(op.getType()).getNumRegisters(),
                   LLVM::PoisonOp::create(b, type));
}

/// Narrow elements stay together in their words.
static Registers lowerPin(ThreadBuilder &b, PinOp op,
                          Operands<PinOp> operands) {
  Type element = op.getType().getElementType();
  size_t perWord = 32 / element.getIntOrFloatBitWidth();
  ValueRange rest = operands.getSource();
  Registers pinned;
  for (; rest.size() >= perWord; rest = rest.drop_front(perWord))
    pinned.append(b.unpack(b.pin(b.pack(rest.take_front(perWord))), element));
  llvm::append_range(pinned, rest);
  return pinned;
}

static Registers lowerApproximate(ThreadBuilder &b, ApproximateOp op,
                                  Operands<ApproximateOp> operands) {
  Type f32 = b.getF32Type();
  return mapRegisters(operands.getSource(), [&](Value x) -> Value {
    switch (op.getFunction()) {
    case Function::Exp2:
      return b.intrinsic("ex2.approx.ftz.f32", f32, x);
    case Function::Reciprocal:
      return NVVM::RcpApproxFtzF32Op::create(b, f32, x);
    case Function::Rsqrt:
      return b.intrinsic("rsqrt.approx.f", f32, x);
    }
    llvm_unreachable("unknown function");
  });
}

/// div.rn branches once for each element, so that none overlap, and leaves its
/// fast path for every zero dividend, which doubles the time of a kernel on
/// sparse data. One Newton step on the hardware's estimate gives r, the
/// correctly rounded 1/s, as in ptxas's own rcp.rn. Then the steps q = x·r and
/// q − (q·s − x)·r give the correctly rounded x/s (Markstein), as long as the
/// remainder is exact. For s within 2^±60 it is, whenever q is large enough to
/// give a code other than zero. In this order of operands a zero keeps its
/// sign. Other divisors, NaN among them, take div.rn.
static Registers lowerQuotient(ThreadBuilder &b, QuotientOp op,
                               Operands<QuotientOp> operands) {
  ValueRange dividends = operands.getDividend(),
             divisors = operands.getDivisor();
  llvm::SetVector<Value> distinct(divisors.begin(), divisors.end());
  llvm::SetVector<Value> checked = distinct;
  if (op.getExact())
    checked.insert_range(dividends);
  Value ordinary;
  for (Value s : checked)
    for (auto [predicate, limit] :
         {std::pair(LLVM::FCmpPredicate::oge, 0x1p-60F),
          std::pair(LLVM::FCmpPredicate::ole, 0x1p60F)})
      ordinary =
          b.both(ordinary, LLVM::FCmpOp::create(b, predicate, s, b.f32(limit)));

  auto negate = [&](Value x) { return LLVM::FNegOp::create(b, x); };
  auto refine = [&] {
    DenseMap<Value, Value> reciprocals;
    for (Value s : distinct) {
      Value estimate = NVVM::RcpApproxFtzF32Op::create(b, b.getF32Type(), s);
      Value error = LLVM::FMAOp::create(b, negate(s), estimate, b.f32(1));
      reciprocals[s] = LLVM::FMAOp::create(b, estimate, error, estimate);
    }
    Registers quotients;
    for (auto [x, s] : llvm::zip(dividends, divisors)) {
      if (!op.getExact() && !op.getBounded()) {
        Value limit = b.mul(s, b.f32(0x1p17F));
        x = clamp(b, x, negate(limit), limit);
      }
      Value r = reciprocals[s], q = b.mul(x, r);
      Value excess = LLVM::FMAOp::create(b, q, s, negate(x));
      quotients.push_back(LLVM::FMAOp::create(b, excess, negate(r), q));
    }
    return quotients;
  };
  return b.choose(ordinary, refine, [&] {
    Registers quotients;
    for (auto [x, s] : llvm::zip(dividends, divisors))
      quotients.push_back(LLVM::FDivOp::create(b, x, s));
    return quotients;
  });
}

void tile::addElementwiseLowerings(Lowerings &lowerings) {
  lowerings.patterns.add<Scalarize, InPairs<arith::AddFOp>,
                         InPairs<arith::MulFOp>, InPairs<arith::NegFOp>>(
      lowerings.converter, lowerings.patterns.getContext());
  lowerings.add(lowerConstant, lowerSplat, lowerUndefined, lowerPin,
                lowerApproximate, lowerQuotient);
}
