//===- Codes.cpp - Between f32 and the narrower types ---------------------===//
//
// Where the GPU has no instruction for a type, these conversions lean on the
// floating-point unit: adding a number whose last place is worth 1 rounds to an
// integer, which is then the low bits of the sum, and the reverse.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Word.h"

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static uint32_t getBits(float value) { return std::bit_cast<uint32_t>(value); }

//===----------------------------------------------------------------------===//
// To f32
//===----------------------------------------------------------------------===//

/// The code stays where it lies in its half of a word, under an exponent that
/// makes that place worth 1.
static Value decodeInteger(ThreadBuilder &b, Value code,
                           const ElementInfo &info) {
  auto [origin, position] = ThreadBuilder::getOrigin(code);
  auto shift = static_cast<int>(position * info.bits);
  Word whole = Word::of(b, origin ? origin : code);
  Word half = shift < 16 ? whole : whole >> 16;
  shift %= 16;
  uint32_t bias =
      info.kind == ElementKind::SignedInteger ? 1U << (info.bits - 1) : 0;
  float anchor = std::ldexp(1.0F, 23 - shift);
  Word word = (half & ((1U << info.bits) - 1) << shift) ^
              (getBits(anchor) | bias << shift);
  return b.add(word.asFloat(), b.f32(-anchor - static_cast<float>(bias)));
}

/// Read as an f32, a code is off by the difference of the biases, also when it
/// is subnormal.
static Value decodeFloat(ThreadBuilder &b, Value code,
                         const ElementInfo &info) {
  Word word = Word::of(b, code);
  if (info.type == ElementType::F8E5M2)
    return b.toF32((word << 8).as(b.getI16Type()), b.getF16Type());
  int exponentBits = info.bits - 1 - info.mantissaBits;
  uint32_t magnitude = (1U << (info.bits - 1)) - 1;
  Word moved =
      (word << (32 - info.bits)).apply<LLVM::AShrOp>(8 - exponentBits) &
      (0x8000'0000 | magnitude << (23 - info.mantissaBits));
  Value value =
      b.mul(moved.asFloat(), b.f32(std::ldexp(1.0F, 127 - info.exponentBias)));
  if (info.nonFinite == NonFinite::None)
    return value;
  return b.select(b.equal((word & magnitude).value, magnitude), b.f32(NAN),
                  value);
}

/// As an exponent, 0 would mean zero and 255 Inf. They are 2^-127 and NaN.
static Value decodePowerOfTwo(ThreadBuilder &b, Value code) {
  Value power = (Word::of(b, code) << 23)
                    .apply<LLVM::UMaxOp>(getBits(0x1p-127F))
                    .asFloat();
  return LLVM::FMAOp::create(b, power, b.f32(0), power);
}

static Registers decode(ThreadBuilder &b, Operation *op, ValueRange registers) {
  Type element = getElementTypeOrSelf(op->getOperand(0));
  const ElementInfo &info = getInfo(element);
  bool isNative = info.isFloat() || (info.isFP8() && getGpu(op).hasFp8);
  return llvm::map_to_vector(registers, [&](Value code) {
    if (isNative)
      return b.toF32(code, element);
    if (info.kind == ElementKind::PowerOfTwo)
      return decodePowerOfTwo(b, code);
    return info.isInteger() ? decodeInteger(b, code, info)
                            : decodeFloat(b, code, info);
  });
}

static Registers lowerExtend(ThreadBuilder &b, arith::ExtFOp op,
                             Operands<arith::ExtFOp> operands) {
  return decode(b, op, operands.getIn());
}

static Registers lowerWiden(ThreadBuilder &b, WidenOp op,
                            Operands<WidenOp> operands) {
  return decode(b, op, operands.getSource());
}

static Registers lowerBitcast(ThreadBuilder &b, arith::BitcastOp op,
                              Operands<arith::BitcastOp> operands) {
  Type type = getRegisterType(getElementTypeOrSelf(op.getType()));
  return llvm::map_to_vector(operands.getIn(),
                             [&](Value x) { return b.bitcast(x, type); });
}

//===----------------------------------------------------------------------===//
// From f32
//===----------------------------------------------------------------------===//

/// Narrows `count` registers at once: `convert` gets their numbers, and gives
/// them packed. Grouping them along the dimension in which `result` is stored
/// leaves nothing to rearrange.
static Registers narrow(ThreadBuilder &b, Value result, size_t count,
                        function_ref<Value(ArrayRef<size_t>)> convert) {
  const Layout &layout = getLayout(result);
  auto store = dyn_cast_if_present<StoreOp>(
      result.hasOneUse() ? *result.user_begin() : nullptr);
  bool byRows = store && store.getContiguous() == 0 && store.getVector() > 1;
  size_t distance = byRows ? layout.getNumRegisters(1) : 1;

  Registers narrowed(layout.getNumRegisters());
  for (size_t first = 0; first < narrowed.size(); ++first) {
    if (narrowed[first])
      continue;
    SmallVector<size_t> numbers;
    for (size_t i = 0, next = first; i < count; ++i, next += distance)
      numbers.push_back(next < narrowed.size() ? next : first);
    Registers parts = b.unpack(convert(numbers), getElementTypeOrSelf(result));
    for (size_t i = count; i-- > 0;)
      narrowed[numbers[i]] = parts[i];
  }
  return narrowed;
}

static Registers lowerTruncate(ThreadBuilder &b, arith::TruncFOp op,
                               Operands<arith::TruncFOp> operands) {
  Type pair = VectorType::get(2, getElementTypeOrSelf(op.getType()));
  ValueRange x = operands.getIn();
  return narrow(b, op, 2, [&](ArrayRef<size_t> i) {
    Value halves =
        LLVM::FPTruncOp::create(b, pair, b.makeVector({x[i[0]], x[i[1]]}));
    return b.bitcast(halves, b.getI32Type());
  });
}

/// A word of codes. Each sum has a code, counted from the lowest, in its low
/// bits; the anchors above them are taken off all at once.
static Value encodeIntegers(ThreadBuilder &b, ValueRange x,
                            ArrayRef<size_t> numbers, const ElementInfo &info) {
  constexpr float kAnchor = 0x1p23F;
  auto half = static_cast<float>(1 << (info.bits - 1));
  Value word = b.i32(0);
  uint32_t anchors = 0;
  for (auto [place, number] : llvm::enumerate(numbers)) {
    Value value = LLVM::MaxNumOp::create(b, x[number], b.f32(-half));
    value = LLVM::MinNumOp::create(b, value, b.f32(half - 1));
    Word sum = Word::of(b, b.add(value, b.f32(kAnchor + half)));
    word = ((sum << place * info.bits) + Word{b, word}).value;
    anchors += getBits(kAnchor) << place * info.bits;
  }
  Word codes = Word{b, word} - anchors;
  return (info.type == ElementType::I8 ? codes ^ 0x8080'8080 : codes).value;
}

/// The anchor's last place is the step of the code's binade, so the sum counts
/// those steps.
static Value encodeFP8(ThreadBuilder &b, Value x, const ElementInfo &info) {
  int dropped = 23 - info.mantissaBits;
  uint32_t leastNormal = getBits(std::ldexp(1.0F, 1 - info.exponentBias));
  Value size = LLVM::MinNumOp::create(b, LLVM::FAbsOp::create(b, x),
                                      b.f32(static_cast<float>(info.largest)));
  Word binade =
      (Word::of(b, size) & 0x7F80'0000).apply<LLVM::UMaxOp>(leastNormal);
  Word steps = Word::of(b, b.add(size, (binade + (dropped << 23)).asFloat()));
  Word code = (steps + ((binade - leastNormal) >> dropped)) |
              (Word::of(b, x) >> 24 & 0x80);
  return b.select(LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::uno, x, x),
                  b.constant(b.getI8Type(), 0x7F), code.as(b.getI8Type()));
}

namespace {
/// Two bf16, apart: their magnitudes, and a word that has their signs.
struct Halves {
  Value sizes;
  Word signs;
};
} // namespace

static Type getPairType(ThreadBuilder &b) {
  return VectorType::get(2, b.getBF16Type());
}

/// Two f32 as bf16, rounded to odd: rounding those again, to fewer bits, gives
/// what rounding once would.
static Halves roundToOdd(ThreadBuilder &b, Value first, Value second) {
  Word x = Word::of(b, first), y = Word::of(b, second);
  Word cut = x.permute(y, 0x7632);
  Type halves = VectorType::get(2, b.getI16Type());
  // With a constant, LLVM would compare each half by itself.
  Value ones = b.bitcast(b.opaque(0x0001'0001), halves);
  Value isInexact =
      LLVM::UMinOp::create(b, x.permute(y, 0x5410).as(halves), ones);
  return {((cut & 0x7FFF'7FFF) | Word::of(b, isInexact)).as(getPairType(b)),
          cut};
}

/// A word of E2M1 codes, from four pairs of bf16. The magnitudes 0, 0.5, 1,
/// 1.5, 2, 3, 4 and 6 lie on three lines, so the code of a is
/// min(2a, a + 2, a/2 + 4, 7), rounded. From 128 on, bf16 holds only integers.
static Value encodeE2M1(ThreadBuilder &b, ArrayRef<Halves> pairs) {
  auto both = [&](float value) {
    return b.bitcast(b.i32((getBits(value) >> 16) * 0x0001'0001),
                     getPairType(b));
  };
  auto getMagnitudes = [&](Value size) {
    Value least = both(128 + 7);
    for (auto [slope, offset] :
         {std::pair(2.0F, 0.0F), {1.0F, 2.0F}, {0.5F, 4.0F}})
      least = LLVM::MinNumOp::create(
          b, least,
          LLVM::FMAOp::create(b, size, both(slope), both(128 + offset)));
    return Word::of(b, least);
  };
  // The bytes are elements 0, 2, 1 and 3 of the two pairs.
  auto getBytes = [&](const Halves &first, const Halves &second) {
    Word low = getMagnitudes(first.sizes), high = getMagnitudes(second.sizes);
    Word magnitudes = low.permute(high, 0x6240);
    return magnitudes |
           (first.signs.permute(second.signs, 0x7351) >> 4 & 0x0808'0808);
  };
  Word low = getBytes(pairs[0], pairs[1]), high = getBytes(pairs[2], pairs[3]);
  Word even = low.permute(high, 0x5410), odd = low.permute(high, 0x7632);
  return (even + (odd << 4)).value;
}

static Registers lowerSaturate(ThreadBuilder &b, SaturateOp op,
                               Operands<SaturateOp> operands) {
  const ElementInfo &info = getInfo(op.getType());
  ValueRange x = operands.getSource(), factors = operands.getFactor();
  if (info.isInteger())
    return narrow(b, op, 32 / info.bits, [&](ArrayRef<size_t> numbers) {
      return encodeIntegers(b, x, numbers, info);
    });
  if (info.isFP8() && !getGpu(op).hasFp8)
    return llvm::map_to_vector(
        x, [&](Value value) { return encodeFP8(b, value, info); });
  if (info.isFP8())
    return narrow(b, op, 2, [&](ArrayRef<size_t> i) {
      return NVVM::ConvertF32x2ToF8x2Op::create(
          b, b.getI16Type(), x[i[1]], x[i[0]], NVVM::FPRoundingMode::RN,
          NVVM::SaturationMode::SATFINITE, /*relu=*/false,
          op.getType().getElementType());
    });

  auto getPair = [&](size_t first, size_t second) {
    if (factors.empty())
      return roundToOdd(b, x[first], x[second]);
    auto gather = [&](ValueRange all) {
      return b.bitcast(b.pack({all[first], all[second]}), getPairType(b));
    };
    Value values = gather(x);
    Value scaled = LLVM::FMulOp::create(b, values, gather(factors));
    return Halves{LLVM::FAbsOp::create(b, scaled), Word::of(b, scaled)};
  };
  return narrow(b, op, 8, [&](ArrayRef<size_t> i) {
    return encodeE2M1(b, {getPair(i[0], i[1]), getPair(i[2], i[3]),
                          getPair(i[4], i[5]), getPair(i[6], i[7])});
  });
}

void tile::addCodeLowerings(Lowerings &lowerings) {
  lowerings.add(lowerExtend, lowerWiden, lowerBitcast, lowerTruncate,
                lowerSaturate);
}
