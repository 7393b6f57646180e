//===- TranslateLLVM.cpp - Arithmetic, memory and calls -------------------===//

#include "Translator.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Regex.h"

#include <cmath>

using namespace kiln::sim;
using namespace mlir;
using llvm::Instruction;
using Scalars = ArrayRef<llvm::Value *>;

/// Defines the result, leaf by leaf, from the same leaf of every operand.
static bool mapLeaves(Translator &t,
                      function_ref<llvm::Value *(Scalars)> compute) {
  Leaves result;
  for (size_t i = 0, e = t.getLeaves(t.op->getOperand(0)).size(); i < e; ++i)
    result.push_back(compute(llvm::map_to_vector(
        t.op->getOperands(), [&](Value x) { return t.getLeaves(x)[i]; })));
  return t.define(std::move(result));
}

static Type getOperandElement(Operation *op) {
  return getElementTypeOrSelf(op->getOperand(0));
}

static Type getResultElement(Operation *op) {
  return getElementTypeOrSelf(op->getResult(0));
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

llvm::Value *Translator::widen(Type type, llvm::Value *leaf) {
  if (type.isBF16())
    return builder.CreateBitCast(
        builder.CreateShl(builder.CreateZExt(leaf, builder.getInt32Ty()), 16),
        builder.getFloatTy());
  return type.isF32() ? leaf : call(ptx::widen, *getFormat(type), leaf);
}

llvm::Value *Translator::narrow(Type type, llvm::Value *value) {
  if (type.isF32())
    return value;
  return builder.CreateTrunc(call(ptx::narrow, *getFormat(type), value),
                             builder.getIntNTy(type.getIntOrFloatBitWidth()));
}

/// Whether the op's result can depend on which NaN it is given.
static bool seesBitsOfNaN(Operation *user) {
  return !isa<LLVM::FAddOp, LLVM::FSubOp, LLVM::FMulOp, LLVM::FDivOp,
              LLVM::FMAOp, LLVM::FCmpOp, LLVM::FPTruncOp, LLVM::MaximumOp,
              LLVM::MinimumOp, NVVM::ConvertF32x2ToF8x2Op>(user);
}

bool Translator::mapFloats(function_ref<llvm::Value *(Scalars)> compute) {
  Type type = getResultElement(op);
  if (!isa<FloatType>(type) ||
      llvm::any_of(op->getOperandTypes(), [&](Type operand) {
        return operand != op->getResult(0).getType();
      }))
    return refuse("its operands and result are not of one float type");
  bool canonical = type.isF32() && llvm::any_of(op->getUsers(), seesBitsOfNaN);
  return mapLeaves(*this, [&](Scalars operands) {
    llvm::Value *result = compute(llvm::map_to_vector(
        operands, [&](llvm::Value *x) { return widen(type, x); }));
    return canonical ? call(ptx::canonicalize, result) : narrow(type, result);
  });
}

using Unary = float (*)(float);
using Binary = float (*)(float, float);

/// Applies a function of libm, known by its name in `llvm.intr` or libdevice.
static bool translateMath(Translator &t, StringRef name) {
  static const llvm::StringMap<Unary> unary = {
      {"acos", acosf},      {"acosh", acoshf},
      {"asin", asinf},      {"asinh", asinhf},
      {"atan", atanf},      {"atanh", atanhf},
      {"cbrt", cbrtf},      {"ceil", ceilf},
      {"cos", cosf},        {"cosh", coshf},
      {"erf", erff},        {"erfc", erfcf},
      {"exp", expf},        {"exp2", exp2f},
      {"expm1", expm1f},    {"fabs", fabsf},
      {"floor", floorf},    {"log", logf},
      {"log10", log10f},    {"log1p", log1pf},
      {"log2", log2f},      {"rint", rintf},
      {"nearbyint", rintf}, {"roundeven", rintf},
      {"round", roundf},    {"sin", sinf},
      {"sinh", sinhf},      {"sqrt", sqrtf},
      {"tan", tanf},        {"tanh", tanhf},
      {"trunc", truncf},    {"rsqrt", ptx::reciprocalRoot}};
  static const llvm::StringMap<Binary> binary = {{"atan2", atan2f},
                                                 {"copysign", copysignf},
                                                 {"fmod", fmodf},
                                                 {"pow", powf},
                                                 {"maximum", ptx::maximum},
                                                 {"minimum", ptx::minimum},
                                                 {"maxnum", ptx::maxNumber},
                                                 {"minnum", ptx::minNumber},
                                                 {"fmax", ptx::maxNumber},
                                                 {"fmin", ptx::minNumber}};
  unsigned count = t.op->getNumOperands();
  if (Unary function = count == 1 ? unary.lookup(name) : nullptr)
    return t.mapFloats([&](Scalars x) { return t.call(function, x[0]); });
  if (Binary function = count == 2 ? binary.lookup(name) : nullptr)
    return t.mapFloats([&](Scalars x) { return t.call(function, x[0], x[1]); });
  if (count != 3 || (name != "fma" && name != "fmuladd"))
    return false;
  std::optional<Format> format = getFormat(getResultElement(t.op));
  if (!format)
    return t.mapFloats(
        [&](Scalars x) { return t.call(fmaf, x[0], x[1], x[2]); });
  return mapLeaves(t, [&](Scalars x) {
    return t.builder.CreateTrunc(
        t.call(ptx::fusedMultiplyAdd16, *format, x[0], x[1], x[2]),
        x[0]->getType());
  });
}

/// fneg, fabs and copysign, which change no bit but the sign.
static bool translateSign(Translator &t) {
  auto &b = t.builder;
  unsigned width = getResultElement(t.op).getIntOrFloatBitWidth();
  uint64_t sign = 1ULL << (width - 1);
  return mapLeaves(t, [&](Scalars x) {
    Leaves bits = t.repack(x, b.getIntNTy(width));
    llvm::Value *result = isa<LLVM::FNegOp>(t.op)
                              ? b.CreateXor(bits[0], sign)
                              : b.CreateAnd(bits[0], sign - 1);
    if (bits.size() == 2)
      result = b.CreateOr(result, b.CreateAnd(bits[1], sign));
    return b.CreateBitCast(result, x[0]->getType());
  });
}

static bool translateFloatOp(Translator &t) {
  auto &b = t.builder;
  auto binary = [&](Instruction::BinaryOps code) {
    return t.mapFloats(
        [&](Scalars x) { return b.CreateBinOp(code, x[0], x[1]); });
  };
  auto operand = [&](llvm::Value *leaf) {
    return t.widen(getOperandElement(t.op), leaf);
  };
  auto convert = [&](function_ref<llvm::Value *(llvm::Value *)> toF32) {
    return mapLeaves(t, [&](Scalars x) {
      return t.narrow(getResultElement(t.op), toF32(x[0]));
    });
  };
  auto saturate = [&](llvm::Intrinsic::ID id) {
    llvm::Type *type = t.getLeafTypes(getResultElement(t.op)).front();
    return mapLeaves(t, [&](Scalars x) {
      return b.CreateIntrinsic(type, id, {operand(x[0])});
    });
  };
  return llvm::TypeSwitch<Operation *, bool>(t.op)
      .Case([&](LLVM::FAddOp) { return binary(Instruction::FAdd); })
      .Case([&](LLVM::FSubOp) { return binary(Instruction::FSub); })
      .Case([&](LLVM::FMulOp) { return binary(Instruction::FMul); })
      .Case([&](LLVM::FDivOp) { return binary(Instruction::FDiv); })
      .Case([&](LLVM::FRemOp) { return translateMath(t, "fmod"); })
      .Case<LLVM::FNegOp, LLVM::FAbsOp, LLVM::CopySignOp>(
          [&](auto) { return translateSign(t); })
      .Case<LLVM::FPExtOp, LLVM::FPTruncOp>(
          [&](auto) { return convert(operand); })
      .Case([&](LLVM::SIToFPOp) {
        return convert(
            [&](llvm::Value *x) { return b.CreateSIToFP(x, b.getFloatTy()); });
      })
      .Case([&](LLVM::UIToFPOp) {
        return convert(
            [&](llvm::Value *x) { return b.CreateUIToFP(x, b.getFloatTy()); });
      })
      .Case(
          [&](LLVM::FPToSIOp) { return saturate(llvm::Intrinsic::fptosi_sat); })
      .Case(
          [&](LLVM::FPToUIOp) { return saturate(llvm::Intrinsic::fptoui_sat); })
      .Case([&](LLVM::IsFPClass test) {
        // Widening would make a subnormal f16 normal.
        if (getOperandElement(test).isF16())
          return t.refuse("it does not classify f16");
        return mapLeaves(t, [&](Scalars x) {
          return b.createIsFPClass(operand(x[0]), test.getBit());
        });
      })
      .Case([&](LLVM::FCmpOp compare) {
        using P = llvm::CmpInst;
        // In the order of the dialect's predicates.
        constexpr P::Predicate predicates[] = {
            P::FCMP_FALSE, P::FCMP_OEQ, P::FCMP_OGT, P::FCMP_OGE,
            P::FCMP_OLT,   P::FCMP_OLE, P::FCMP_ONE, P::FCMP_ORD,
            P::FCMP_UEQ,   P::FCMP_UGT, P::FCMP_UGE, P::FCMP_ULT,
            P::FCMP_ULE,   P::FCMP_UNE, P::FCMP_UNO, P::FCMP_TRUE};
        return mapLeaves(t, [&](Scalars x) {
          return b.CreateFCmp(
              predicates[llvm::to_underlying(compare.getPredicate())],
              operand(x[0]), operand(x[1]));
        });
      })
      .Default([&](Operation *op) {
        StringRef name = op->getName().getStringRef();
        return name.consume_front("llvm.intr.") && translateMath(t, name);
      });
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

static bool translateIntegerOp(Translator &t) {
  using P = llvm::CmpInst;
  auto &b = t.builder;
  auto binary = [&](Instruction::BinaryOps code) {
    return mapLeaves(t, [&](Scalars x) {
      auto *constant = dyn_cast<llvm::ConstantInt>(x[1]);
      if (Instruction::isIntDivRem(code) && (!constant || constant->isZero()))
        t.callAtSite(ptx::checkDivisor, x[1]);
      return b.CreateBinOp(code, x[0], x[1]);
    });
  };
  auto resize = [&](bool isSigned) {
    llvm::Type *type = t.getLeafTypes(getResultElement(t.op)).front();
    return mapLeaves(
        t, [&](Scalars x) { return b.CreateIntCast(x[0], type, isSigned); });
  };
  auto pick = [&](P::Predicate first) {
    return mapLeaves(t, [&](Scalars x) {
      return b.CreateSelect(b.CreateICmp(first, x[0], x[1]), x[0], x[1]);
    });
  };
  auto intrinsic = [&](llvm::Intrinsic::ID id, Scalars more = {}) {
    return mapLeaves(t, [&](Scalars x) {
      Leaves operands(x);
      llvm::append_range(operands, more);
      return b.CreateIntrinsic(x[0]->getType(), id, operands);
    });
  };
  llvm::Value *noPoison = b.getFalse();
  namespace id = llvm::Intrinsic;
  return llvm::TypeSwitch<Operation *, bool>(t.op)
      .Case([&](LLVM::AddOp) { return binary(Instruction::Add); })
      .Case([&](LLVM::SubOp) { return binary(Instruction::Sub); })
      .Case([&](LLVM::MulOp) { return binary(Instruction::Mul); })
      .Case([&](LLVM::UDivOp) { return binary(Instruction::UDiv); })
      .Case([&](LLVM::SDivOp) { return binary(Instruction::SDiv); })
      .Case([&](LLVM::URemOp) { return binary(Instruction::URem); })
      .Case([&](LLVM::SRemOp) { return binary(Instruction::SRem); })
      .Case([&](LLVM::AndOp) { return binary(Instruction::And); })
      .Case([&](LLVM::OrOp) { return binary(Instruction::Or); })
      .Case([&](LLVM::XOrOp) { return binary(Instruction::Xor); })
      .Case([&](LLVM::ShlOp) { return binary(Instruction::Shl); })
      .Case([&](LLVM::LShrOp) { return binary(Instruction::LShr); })
      .Case([&](LLVM::AShrOp) { return binary(Instruction::AShr); })
      .Case<LLVM::TruncOp, LLVM::ZExtOp, LLVM::PtrToIntOp, LLVM::IntToPtrOp>(
          [&](auto) { return resize(false); })
      .Case([&](LLVM::SExtOp) { return resize(true); })
      .Case([&](LLVM::SMinOp) { return pick(P::ICMP_SLT); })
      .Case([&](LLVM::SMaxOp) { return pick(P::ICMP_SGT); })
      .Case([&](LLVM::UMinOp) { return pick(P::ICMP_ULT); })
      .Case([&](LLVM::UMaxOp) { return pick(P::ICMP_UGT); })
      .Case([&](LLVM::AbsOp) { return intrinsic(id::abs, noPoison); })
      .Case([&](LLVM::CountLeadingZerosOp) {
        return intrinsic(id::ctlz, noPoison);
      })
      .Case([&](LLVM::CountTrailingZerosOp) {
        return intrinsic(id::cttz, noPoison);
      })
      .Case([&](LLVM::CtPopOp) { return intrinsic(id::ctpop); })
      .Case([&](LLVM::FshlOp) { return intrinsic(id::fshl); })
      .Case([&](LLVM::FshrOp) { return intrinsic(id::fshr); })
      .Case([&](LLVM::USubSat) { return intrinsic(id::usub_sat); })
      .Case([&](LLVM::ICmpOp compare) {
        // In the order of the dialect's predicates.
        constexpr P::Predicate predicates[] = {
            P::ICMP_EQ,  P::ICMP_NE,  P::ICMP_SLT, P::ICMP_SLE, P::ICMP_SGT,
            P::ICMP_SGE, P::ICMP_ULT, P::ICMP_ULE, P::ICMP_UGT, P::ICMP_UGE};
        return mapLeaves(t, [&](Scalars x) {
          return b.CreateICmp(
              predicates[llvm::to_underlying(compare.getPredicate())], x[0],
              x[1]);
        });
      })
      .Case([&](LLVM::AssumeOp assume) {
        t.callAtSite(ptx::checkAssumption, t.get(assume.getCond()));
        return true;
      })
      .Default(false);
}

bool Translator::translateArithmetic() {
  return translateIntegerOp(*this) || translateFloatOp(*this);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

static NVVM::NVVMMemorySpace getSpace(Value pointer) {
  return static_cast<NVVM::NVVMMemorySpace>(
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace());
}

static bool isShared(Value pointer) {
  return getSpace(pointer) == NVVM::NVVMMemorySpace::Shared ||
         getSpace(pointer) == NVVM::NVVMMemorySpace::SharedCluster;
}

/// Checks the access, and returns the host address of each leaf.
static Leaves locate(Translator &t, Value pointer, Type type,
                     std::optional<uint64_t> alignment, bool isStore,
                     bool isInvariant = false) {
  uint32_t bytes = getStoreBytes(type);
  if (bytes == 0) {
    t.refuse("it has no model of this type in memory");
    return {};
  }
  if (getSpace(pointer) == NVVM::NVVMMemorySpace::Shared)
    t.callAtSite(ptx::checkOwnShared, t.get(pointer));
  else if (!isShared(pointer) &&
           getSpace(pointer) != NVVM::NVVMMemorySpace::Global)
    t.refuse("its address is neither global nor shared");
  auto *load = isInvariant ? ptx::loadInvariant : ptx::loadGlobal;
  auto *access = isShared(pointer)
                     ? (isStore ? ptx::storeShared : ptx::loadShared)
                     : (isStore ? ptx::storeGlobal : load);
  llvm::Value *first =
      t.callAtSite(access, t.get(pointer), bytes,
                   alignment.value_or(llvm::PowerOf2Ceil(bytes)));
  size_t count = t.getLeafTypes(type).size();
  Leaves places{first};
  for (size_t i = 1; i < count; ++i)
    places.push_back(t.builder.CreateConstGEP1_32(t.builder.getInt8Ty(), first,
                                                  i * bytes / count));
  return places;
}

static bool translateAddress(Translator &t, LLVM::GEPOp gep) {
  auto &b = t.builder;
  llvm::Value *address = t.get(gep.getBase());
  Type type = gep.getElemType();
  for (auto [depth, index] : llvm::enumerate(gep.getIndices())) {
    if (depth) {
      auto array = dyn_cast<LLVM::LLVMArrayType>(type);
      if (!array)
        return t.refuse("it indexes into something other than an array");
      type = array.getElementType();
    }
    uint64_t bytes = getStoreBytes(type);
    if (isa<VectorType>(type))
      bytes = llvm::PowerOf2Ceil(bytes);
    if (bytes == 0 && !isa<LLVM::LLVMArrayType>(type))
      return t.refuse("it has no model of this type in memory");
    auto value = dyn_cast<Value>(index);
    llvm::Value *count = value ? b.CreateSExt(t.get(value), b.getInt64Ty())
                               : b.getInt64(cast<IntegerAttr>(index).getInt());
    address = b.CreateAdd(
        address, bytes == 1 ? count : b.CreateMul(count, b.getInt64(bytes)));
  }
  return t.define(address);
}

bool Translator::translateMemory() {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](LLVM::GEPOp gep) { return translateAddress(*this, gep); })
      .Case([&](LLVM::AddressOfOp address) {
        auto global = SymbolTable::lookupNearestSymbolFrom<LLVM::GlobalOp>(
            op, address.getGlobalNameAttr());
        if (!global || !isShared(address) || getStoreBytes(global.getType()))
          return refuse("the only global that it models is dynamic shared "
                        "memory: an array of length 0 in address space 3");
        return define(builder.CreateZExt(
            call(ptx::readRegister, ptx::Register::SharedBase),
            builder.getInt64Ty()));
      })
      .Case([&](LLVM::AddrSpaceCastOp conversion) {
        if (isShared(conversion.getArg()) != isShared(conversion))
          return refuse("it has no generic addresses of shared memory");
        return define(get(conversion.getArg()));
      })
      .Case([&](LLVM::LoadOp load) {
        Leaves leaves = locate(*this, load.getAddr(), load.getType(),
                               load.getAlignment(), false, load.getInvariant());
        llvm::Type *type = getLeafTypes(load.getType()).front();
        for (llvm::Value *&leaf : leaves)
          leaf = builder.CreateAlignedLoad(type, leaf, llvm::Align(1));
        return define(std::move(leaves));
      })
      .Case([&](LLVM::StoreOp store) {
        Leaves places =
            locate(*this, store.getAddr(), store.getValue().getType(),
                   store.getAlignment(), true);
        for (auto [leaf, place] :
             llvm::zip(getLeaves(store.getValue()), places))
          builder.CreateAlignedStore(leaf, place, llvm::Align(1));
        return true;
      })
      .Default(false);
}

//===----------------------------------------------------------------------===//
// Intrinsics, libdevice and inline PTX
//===----------------------------------------------------------------------===//

/// Approximate instructions give the correctly rounded result here.
static bool translateIntrinsic(Translator &t, StringRef fullName) {
  StringRef name = fullName;
  unsigned count = t.op->getNumOperands();
  if (name == "llvm.nvvm.discard.global.L2" && count == 2) {
    t.callAtSite(ptx::discard, t.get(t.op->getOperand(0)));
    return true;
  }
  bool isNVVM = name.consume_front("llvm.nvvm.") && t.op->getNumResults();
  auto flush = [&](llvm::Value *x) {
    return name.contains(".ftz") ? t.call(ptx::flushToZero, x) : x;
  };
  auto unary =
      llvm::StringSwitch<Unary>(name)
          .Cases({"rsqrt.approx.f", "rsqrt.approx.ftz.f"}, ptx::reciprocalRoot)
          .Cases({"ex2.approx.f32", "ex2.approx.ftz.f32"}, exp2f)
          .Cases({"lg2.approx.f", "lg2.approx.ftz.f"}, log2f)
          .Cases({"rcp.rn.f", "rcp.approx.ftz.f"}, ptx::reciprocal)
          .Cases({"sqrt.rn.f", "sqrt.approx.f", "sqrt.approx.ftz.f"}, sqrtf)
          .Default(nullptr);
  if (isNVVM && unary && count == 1)
    return t.mapFloats(
        [&](Scalars x) { return flush(t.call(unary, flush(x[0]))); });
  if (isNVVM && count == 2 && (name == "div.rn.f" || name == "div.full"))
    return t.mapFloats(
        [&](Scalars x) { return t.builder.CreateFDiv(x[0], x[1]); });
  if (isNVVM && count == 2 && name.starts_with("fmax.nan.xorsign.abs.")) {
    t.require(t.gpu.major > 8 || t.gpu.minor >= 6, "max.xorsign.abs");
    return t.mapFloats(
        [&](Scalars x) { return t.call(ptx::maxMagnitude, x[0], x[1]); });
  }
  if (isNVVM && count == 1 && (name == "fabs" || name.starts_with("fabs.f32")))
    return translateSign(t);

  static const llvm::Regex mma(
      R"(^mma\.m16n8k32\.row\.col\.f32\.(e4m3|e5m2)\.(e4m3|e5m2)\.f32$)");
  if (SmallVector<StringRef> parts; isNVVM && mma.match(name, &parts)) {
    auto toFormat = [](StringRef type) {
      return type == "e4m3" ? Format::E4M3 : Format::E5M2;
    };
    t.require(t.gpu.hasFp8, "FP8");
    return emitMma(t, toFormat(parts[1]), toFormat(parts[2]));
  }
  if (isNVVM && name == "mma.m16n8k16.row.col.bf16")
    return emitMma(t, Format::BF16, Format::BF16);
  if (isNVVM && name == "mma.m16n8k16.row.col.f32.f32")
    return emitMma(t, Format::F16, Format::F16);
  return t.refuse("it does not know the intrinsic '" + fullName + "'");
}

/// An empty text with each result tied to the operand of the same place.
static bool translateTie(Translator &t, LLVM::InlineAsmOp assembly) {
  if (assembly.getNumResults() == 0)
    return true;
  SmallVector<StringRef> constraints;
  assembly.getConstraints().split(constraints, ',');
  llvm::erase_if(constraints, [](StringRef constraint) {
    return constraint.starts_with("=") || constraint.starts_with("~");
  });
  Leaves leaves;
  unsigned tied = 0;
  for (auto [constraint, operand] :
       llvm::zip(constraints, assembly.getOperands())) {
    if (constraint != std::to_string(tied))
      continue;
    leaves.append(t.getLeaves(operand));
    ++tied;
  }
  auto types =
      llvm::map_to_vector(leaves, [](llvm::Value *x) { return x->getType(); });
  if (types != t.getLeafTypes(assembly.getResult(0).getType()))
    return t.refuse("its text is empty, but its results are not tied to "
                    "operands of their types, in order");
  return t.define(std::move(leaves));
}

/// lop3: each bit of the result is the entry of `table` that the inputs' bits
/// spell, the first input's being the highest.
static llvm::Value *lookUpBits(Translator &t, ArrayRef<llvm::Value *> inputs,
                               unsigned table) {
  auto &b = t.builder;
  if (inputs.empty())
    return b.getInt32(table & 1 ? ~0U : 0);
  ArrayRef<llvm::Value *> rest = inputs.drop_front();
  llvm::Value *ifClear = lookUpBits(t, rest, table);
  llvm::Value *ifSet = lookUpBits(t, rest, table >> (1U << rest.size()));
  return b.CreateXor(b.CreateAnd(b.CreateXor(ifClear, ifSet), inputs.front()),
                     ifClear);
}

static bool translateAssembly(Translator &t, LLVM::InlineAsmOp assembly) {
  std::string text = assembly.getAsmString().str();
  llvm::erase_if(text, llvm::isSpace);
  if (text.empty())
    return translateTie(t, assembly);
  if (translateAtomicAssembly(t, text) || translateWgmmaAssembly(t, text))
    return true;

  auto &b = t.builder;
  unsigned results = assembly.getNumResults();
  // The leaves of a list such as `$2,$3,0x10`; none if one is malformed.
  auto parseList = [&](StringRef list) -> Leaves {
    Leaves leaves;
    for (StringRef item : llvm::split(list, ',')) {
      bool isOperand = item.consume_front("$");
      int64_t number;
      if (item.getAsInteger(0, number))
        return {};
      if (!isOperand)
        leaves.push_back(b.getInt32(static_cast<uint32_t>(number)));
      else if (uint64_t index = number - results;
               index < assembly.getNumOperands())
        leaves.append(t.getLeaves(assembly.getOperand(index)));
      else
        return {};
    }
    return leaves;
  };

  static const llvm::Regex move(R"(^mov\.b64\$0,\{([^}]*)\};$)");
  static const llvm::Regex logic(R"(^lop3\.b32\$0,(.*),([0-9A-Fa-fx]+);$)");
  static const llvm::Regex policy(
      R"(^createpolicy\.fractional(\.L2::evict_[a-z]+)+\.b64\$0(,[0-9.]+)?;$)");
  static const llvm::Regex store(
      R"(^st\.async(\.weak)?\.shared::cluster\.mbarrier::complete_tx::bytes)"
      R"((\.v2|\.v4)?\.[bf]32\[(\$[0-9])\],\{?([^{}]*)\}?,\[(\$[0-9])\];$)");
  SmallVector<StringRef> parts;
  bool gives64Bits = results && assembly.getResult(0).getType().isInteger(64);
  if (gives64Bits && move.match(text, &parts)) {
    Leaves result = t.repack(parseList(parts[1]), b.getInt64Ty());
    if (result.size() == 1)
      return t.define(result);
  } else if (results && logic.match(text, &parts)) {
    Leaves inputs = t.repack(parseList(parts[1]), b.getInt32Ty());
    uint8_t table;
    if (inputs.size() == 3 && !parts[2].getAsInteger(0, table) &&
        assembly.getResult(0).getType().isInteger(32))
      return t.define(lookUpBits(t, inputs, table));
  } else if (gives64Bits && policy.match(text)) {
    return t.define(b.getInt64(0));
  } else if (text == "discard.global.L2[$0],128;" && !results &&
             assembly.getNumOperands() == 1) {
    t.callAtSite(ptx::discard, t.get(assembly.getOperand(0)));
    return true;
  } else if (store.match(text, &parts)) {
    Leaves to = parseList(parts[3]), signal = parseList(parts[5]);
    Leaves words = t.repack(parseList(parts[4]), b.getInt32Ty());
    size_t count = parts[2].empty() ? 1 : parts[2].back() - '0';
    if (to.size() == 1 && signal.size() == 1 && words.size() == count) {
      t.require(t.gpu.major >= 9, "st.async");
      t.callAtSite(ptx::storeAsync, to[0], signal[0], count,
                   t.passRegisters(words));
      return true;
    }
  }
  return t.refuse("it does not know the instruction '" +
                  assembly.getAsmString() + "'");
}

bool Translator::translateCall() {
  if (auto intrinsic = dyn_cast<LLVM::CallIntrinsicOp>(op))
    return translateIntrinsic(*this, intrinsic.getIntrin());
  if (isa<NVVM::RcpApproxFtzF32Op>(op))
    return translateIntrinsic(*this, "llvm.nvvm.rcp.approx.ftz.f");
  if (auto assembly = dyn_cast<LLVM::InlineAsmOp>(op))
    return translateAssembly(*this, assembly);
  auto direct = dyn_cast<LLVM::CallOp>(op);
  if (!direct || !direct.getCallee())
    return false;
  StringRef name = *direct.getCallee();
  return (direct.getNumResults() && name.consume_front("__nv_") &&
          name.consume_back("f") && translateMath(*this, name)) ||
         refuse("it does not know the function '" + *direct.getCallee() + "'");
}
