//===- Decoders.cpp - From a weight's codes to the tensor cores' operand --===//
//
// A register of the operand holds two neighbours along K, so all the arithmetic
// here is on pairs of 16-bit floats. A format's decoder moves the bits of two
// codes to where they spell a float, which is exact. The scale then takes the
// one rounding: in 16 bits if it has the weights' type, and otherwise in f32.
//
// A thread decodes four registers of each slab in a step. Register i is of its
// column i % 2, and of the half i / 2 of the step.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Fragments.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// 32 bits. A mask is stated for one half, and applies to both.
struct Word {
  ThreadBuilder &b;
  Value value;

  Value constant(uint32_t bits) const {
    return b.i32(static_cast<int32_t>(bits));
  }
  template <typename Op>
  Word apply(Value other) const {
    return {b, Op::create(b, value, other)};
  }
  template <typename Op>
  Word applyToHalves(uint32_t half) const {
    return apply<Op>(constant(half * 0x10001));
  }
  Word operator&(uint32_t m) const { return applyToHalves<LLVM::AndOp>(m); }
  Word operator|(uint32_t m) const { return applyToHalves<LLVM::OrOp>(m); }
  Word operator^(uint32_t m) const { return applyToHalves<LLVM::XOrOp>(m); }
  Word operator+(uint32_t m) const { return applyToHalves<LLVM::AddOp>(m); }
  Word operator|(Word other) const { return apply<LLVM::OrOp>(other.value); }
  Word operator*(uint32_t n) const { return apply<LLVM::MulOp>(constant(n)); }
  Word operator<<(uint32_t n) const { return apply<LLVM::ShlOp>(constant(n)); }
  Word operator>>(uint32_t n) const {
    return n ? apply<LLVM::LShrOp>(constant(n)) : *this;
  }
  Word rotateRight(uint32_t n) const {
    return {b, LLVM::FshrOp::create(b, value, value, constant(n))};
  }
  /// Each nibble of `selector` names a byte of this word or of `high`.
  Word pick(Value high, Value selector) const {
    return {b, NVVM::PermuteOp::create(b, b.getI32Type(), value, high, selector,
                                       NVVM::PermuteMode::DEFAULT)};
  }
  /// The floats of `element` that the halves spell.
  Value as(Type element) const {
    return b.bitcast(value, VectorType::get(2, element));
  }
};

class Decoder {
public:
  Decoder(ThreadBuilder &b, DecodeOp op, Operands<DecodeOp> operands,
          int64_t slab)
      : b(b), op(op), operands(operands), slab(slab),
        code(getInfo(op.getCode())), bf16(b.getBF16Type()),
        f16(b.getF16Type()) {}

  /// The slab's four registers.
  Registers decode() {
    Registers pairs = op.getHeadroom() ? decodeWithHeadroom() : decodeAny();
    for (Value &pair : pairs)
      pair = b.bitcast(pair, b.getI32Type());
    return pairs;
  }

private:
  //===--------------------------------------------------------------------===//
  // Pairs
  //===--------------------------------------------------------------------===//

  Value pairOf(Type element, double low, double high) {
    std::array<Attribute, 2> values = {b.getFloatAttr(element, low),
                                       b.getFloatAttr(element, high)};
    return LLVM::ConstantOp::create(
        b, DenseElementsAttr::get(VectorType::get(2, element), values));
  }
  Value both(Value pair, int64_t half) {
    Value element = b.getElements(pair)[half];
    return b.makeVector({element, element});
  }
  Value times(Value x, Value y) { return LLVM::FMulOp::create(b, x, y); }
  Value times(Value pair, double factor) {
    return times(pair, pairOf(getElementTypeOrSelf(pair), factor, factor));
  }
  Value minus(Value x, Value y) { return LLVM::FSubOp::create(b, x, y); }
  Value widen(Value pair) {
    Type element = getElementTypeOrSelf(pair);
    if (element.isF32())
      return pair;
    Registers halves = b.unpack(b.bitcast(pair, b.getI32Type()), element);
    return b.makeVector(
        {b.toF32(halves[0], element), b.toF32(halves[1], element)});
  }

  //===--------------------------------------------------------------------===//
  // Where the codes lie
  //===--------------------------------------------------------------------===//

  Word getWord(int64_t number, int64_t column) {
    int64_t place = op.isArranged() ? slab : 2 * slab + column;
    return {b, operands.getWords()[getRegisterNumber(getLayout(op.getWords()),
                                                     {number, place})]};
  }
  /// `selector`, with `stride` more for each lane of the four in a column.
  Value selectByLane(int64_t selector, int64_t stride) {
    return b.add(b.mul(b.getIndex(Factor{Owner::Thread, 4, 1}), stride),
                 selector);
  }

  /// Register i's codes of 4 bits, at bit `shift` of each half. Arranged, those
  /// of the second column need not be moved from bit 4.
  Word getNibbles(int64_t i, int64_t shift = 0) {
    if (op.isArranged())
      return getWord(op.getStep(), 0) >> (4 * i - shift);
    Word word = getWord(2 * op.getStep() + i / 2, i % 2);
    return word.pick((word >> 4).value, selectByLane(0x0400, 0x0101));
  }

  /// Register i's codes of 8 bits. Each nibble of `order` says which of the two
  /// a byte of the result is.
  Word getBytes(int64_t i, int64_t order) {
    if (op.isArranged())
      return getWord(2 * op.getStep() + i / 2, 0)
          .pick(b.i32(0), b.i32(order + i % 2 * 0x2222));
    return getWord(i / 2 * 2, i % 2)
        .pick(getWord(i / 2 * 2 + 1, i % 2).value, selectByLane(order, 0x2222));
  }

  /// The two columns' scales or zero points, at the bottom of the halves.
  Word getHalves(ValueRange table) {
    ValueRange pair = table.slice(2 * slab, 2);
    auto extend = [&](Value x) {
      return Word{b, LLVM::ZExtOp::create(b, b.getI32Type(), x)};
    };
    unsigned bits = pair[0].getType().getIntOrFloatBitWidth();
    if (bits == 16)
      return {b, b.pack(pair)};
    if (bits == 8)
      return extend(b.pack(pair)).pick(b.i32(0), b.i32(0x4140));
    return extend(pair[0]) | extend(pair[1]) << 16;
  }
  Word getScaleBits() { return getHalves(operands.getScales()); }
  Word getZeroBits() { return getHalves(operands.getZeros()); }

  //===--------------------------------------------------------------------===//
  // The formats
  //===--------------------------------------------------------------------===//

  /// A pair of integers, plus a number that puts them in one binade.
  struct Biased {
    Value pair;
    double bias;
  };
  /// From bit `shift` of each half.
  Biased expandU4(Word nibbles, Type element, int64_t shift = 0) {
    const ElementInfo &info = getInfo(element);
    int64_t exponent = info.mantissaBits - shift;
    return {((nibbles & 0xF << shift) | (info.exponentBias + exponent)
                                            << info.mantissaBits)
                .as(element),
            std::exp2(exponent)};
  }
  /// From the low byte of each half.
  Biased expandI8(Word bytes) {
    return {((bytes & 0x00FF) ^ 0x6480).as(f16), 1024 + 128};
  }

  /// Register i in bf16, divided by 2^126. Bits 15 and 8 to 6 then are a code.
  Value expandE2M1(int64_t i) {
    constexpr uint32_t field = 0x81C0;
    if (!op.isArranged())
      return ((getNibbles(i) & 0xF) * (1 << 12 | 1 << 6) & field).as(bf16);
    // The fields are so interleaved that three of them take one shift each.
    Word word = getWord(op.getStep(), 0);
    if (i == 3)
      return ((word & 0x8180) | (word >> 8 & 0x0040)).as(bf16);
    return ((i == 2 ? word.rotateRight(4) : word << (6 - 4 * i)) & field)
        .as(bf16);
  }

  /// In f16. `arrange` gives the codes in an order, as getBytes does.
  Value expandFp8(Type element, function_ref<Word(int64_t)> arrange) {
    if (isa<Float8E5M2Type>(element))
      return (arrange(0x1100) & 0xFF00).as(f16);
    if (getGpu(op).hasFp8) {
      Value bytes = b.unpack(arrange(0x1010).value, b.getI16Type()).front();
      return NVVM::ConvertF8x2ToF16x2Op::create(
          b, VectorType::get(2, f16),
          b.bitcast(bytes, VectorType::get(2, b.getI8Type())), /*relu=*/false,
          element);
    }
    // Only NaN, which is all ones, carries into the exponent's highest bit.
    Word bytes = arrange(0x1100), magnitude = bytes >> 1 & 0x3F80;
    return times(
        (magnitude | ((magnitude + 0x0080) & 0x4000) | (bytes & 0x8000))
            .as(f16),
        256);
  }

  /// In bf16. The codes 0 and 255 need the mantissa's highest bit: one is
  /// subnormal, and the other NaN.
  Value expandE8M0(Word bytes) {
    Word isOrdinary = ((bytes + 1) & 0x00FE) + 0x00FF;
    return (bytes << 7 | ((isOrdinary >> 2 & 0x0040) ^ 0x0040)).as(bf16);
  }

  /// The two columns' scales, exactly, in 16 or 32 bits.
  Value getScales() {
    Type element = getElementTypeOrSelf(op.getScales());
    const ElementInfo &info = getInfo(element);
    if (info.bits == 32)
      return b.makeVector(operands.getScales().slice(2 * slab, 2));
    Word bits = getScaleBits();
    if (info.bits == 16)
      return bits.as(element);
    if (!info.isFP8())
      return expandE8M0(bits);
    return expandFp8(element, [&](int64_t order) {
      return bits.pick(b.i32(0), b.i32(2 * order));
    });
  }

  /// The two columns' zero points, plus `bias`.
  Value getZeros(Type element, double bias) {
    if (!op.getZeros()) {
      bias += code.type == ElementType::U4 ? 8 : 0;
      return pairOf(element, bias, bias);
    }
    Biased zeros = getInfo(op.getZeros().getType()).bits == 4
                       ? expandU4(getZeroBits(), element)
                       : expandI8(getZeroBits());
    if (zeros.bias == bias)
      return zeros.pair;
    return minus(zeros.pair,
                 pairOf(element, zeros.bias - bias, zeros.bias - bias));
  }

  /// q − z of register i, exactly. It is of `wanted` if that costs no more.
  Value expand(int64_t i, Type wanted) {
    if (code.isFP8())
      return expandFp8(op.getCode(),
                       [&](int64_t order) { return getBytes(i, order); });
    if (!code.isInteger())
      return times(expandE2M1(i), 0x1p126);
    bool hasBytes =
        code.bits == 8 ||
        (op.getZeros() && getInfo(op.getZeros().getType()).bits == 8);
    Type element = hasBytes ? f16 : wanted;
    int64_t shift = op.isArranged() && element == f16 ? i % 2 * 4 : 0;
    Biased codes = code.bits == 8
                       ? expandI8(getBytes(i, 0x1100))
                       : expandU4(getNibbles(i, shift), element, shift);
    return minus(codes.pair, both(getZeros(element, codes.bias), i % 2));
  }

  //===--------------------------------------------------------------------===//
  // Scaling
  //===--------------------------------------------------------------------===//

  Registers decodeAny() {
    Type weight = op.getWeight();
    Value scales = getScales();
    if (op.getGlobal()) {
      Value global = operands.getGlobal().front();
      scales = times(widen(scales), b.makeVector({global, global}));
    }
    // A code's product with a 16-bit scale is exact in f32.
    bool isNarrow = getElementTypeOrSelf(scales) == weight;
    Registers pairs;
    for (int64_t i = 0; i < 4; ++i) {
      Value codes = expand(i, isNarrow ? weight : f16);
      if (isNarrow && codes.getType() == scales.getType())
        pairs.push_back(times(codes, both(scales, i % 2)));
      else
        pairs.push_back(LLVM::FPTruncOp::create(
            b, VectorType::get(2, weight),
            times(widen(codes), both(widen(scales), i % 2))));
    }
    return pairs;
  }

  /// Masked codes are read as subnormal bf16, which has no bias to subtract,
  /// and the scales make up the exponent but for the headroom. So one AND and
  /// one FMA decode two weights of int4.
  Registers decodeWithHeadroom() {
    // A nibble counts in units of 2^-133 at bit 0, and of 2^-129 at bit 4.
    std::array<int, 2> exponents = {133, 129};
    if (!code.isInteger())
      exponents = {126, 126};
    // Arranged E8M0 is never NaN, and its exponent has room for the addition.
    Value scales =
        getElementTypeOrSelf(op.getScales()).isBF16()
            ? times(getScaleBits().as(bf16),
                    pairOf(bf16, std::exp2(exponents[0] - kHeadroom),
                           std::exp2(exponents[1] - kHeadroom)))
            : ((getScaleBits() << 7) + ((126 - kHeadroom) << 7)).as(bf16);

    Registers pairs;
    for (int64_t i = 0; i < 4; ++i) {
      Value scale = both(scales, i % 2);
      if (!code.isInteger()) {
        pairs.push_back(times(expandE2M1(i), scale));
        continue;
      }
      int64_t shift = i % 2 * 4;
      Value codes = (getNibbles(i, shift) & 0xF << shift).as(bf16);
      if (op.getZeros()) {
        Value zeros = (getZeroBits() << shift).as(bf16);
        pairs.push_back(times(minus(codes, both(zeros, i % 2)), scale));
        continue;
      }
      // Unlike other zero points, 8 has an exact product with the scale.
      Value offsets = times(scales, pairOf(bf16, -0x8p-133, -0x8p-129));
      pairs.push_back(
          LLVM::FMAOp::create(b, codes, scale, both(offsets, i % 2)));
    }
    return pairs;
  }

  ThreadBuilder &b;
  DecodeOp op;
  Operands<DecodeOp> operands;
  int64_t slab;
  const ElementInfo &code;
  Type bf16, f16;
};

} // namespace

static Registers lowerDecode(ThreadBuilder &b, DecodeOp op,
                             Operands<DecodeOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Registers fragment(layout.getNumRegisters());
  for (int64_t slab = 0; slab < layout.getNumRegisters(1) / 2; ++slab)
    for (auto [i, pair] :
         llvm::enumerate(Decoder(b, op, operands, slab).decode()))
      fragment[getFragmentRegister(layout, slab, static_cast<int64_t>(i))] =
          pair;
  return fragment;
}

void tile::addDecoderLowerings(Lowerings &lowerings) {
  lowerings.add(lowerDecode);
}
