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
#include "Word.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Fragments.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// Arithmetic on pairs of floats, and the formats that scales come in.
class Pairs {
public:
  Pairs(ThreadBuilder &b, Operation *op)
      : b(b), gpu(getGpu(op)), bf16(b.getBF16Type()), f16(b.getF16Type()) {}

protected:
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
  Value round(Value pair, Type element) {
    return LLVM::FPTruncOp::create(b, VectorType::get(2, element), pair);
  }

  /// Two registers of at most 16 bits, at the bottom of the halves.
  Word getHalves(ValueRange pair) {
    unsigned bits = pair[0].getType().getIntOrFloatBitWidth();
    if (bits == 16)
      return {b, b.pack(pair)};
    if (bits == 8)
      return Word::of(b, b.pack(pair)).permute(0, 0x4140);
    return Word::of(b, pair[0]) | Word::of(b, pair[1]) << 16;
  }

  /// In f16. `arrange` gives the two codes in an order: each of its digits says
  /// which of them a byte is.
  Value expandFp8(Type element, function_ref<Word(uint32_t)> arrange) {
    if (isa<Float8E5M2Type>(element))
      return (arrange(0x1100) & inHalves(0xFF00)).asPair(f16);
    if (gpu.hasFp8) {
      Value bytes = b.unpack(arrange(0x1010).value, b.getI16Type()).front();
      return NVVM::ConvertF8x2ToF16x2Op::create(
          b, VectorType::get(2, f16),
          b.bitcast(bytes, VectorType::get(2, b.getI8Type())), /*relu=*/false,
          element);
    }
    // Only NaN, which is all ones, carries into the exponent's highest bit.
    Word bytes = arrange(0x1100), magnitude = bytes >> 1 & inHalves(0x3F80);
    Word carry = (magnitude + inHalves(0x0080)) & inHalves(0x4000);
    return times((magnitude | carry | (bytes & inHalves(0x8000))).asPair(f16),
                 256);
  }

  /// In bf16. The codes 0 and 255 need the mantissa's highest bit: one is
  /// subnormal, and the other NaN.
  Value expandE8M0(Word bytes) {
    constexpr uint32_t highest = inHalves(0x0040);
    Word isOrdinary =
        ((bytes + inHalves(1)) & inHalves(0x00FE)) + inHalves(0x00FF);
    return (bytes << 7 | ((isOrdinary >> 2 & highest) ^ highest)).asPair(bf16);
  }

  /// Two registers of `element`, exactly, in 16 or 32 bits.
  Value expandScales(ValueRange pair, Type element) {
    const ElementInfo &info = getInfo(element);
    if (info.bits == 32)
      return b.makeVector(pair);
    if (info.bits == 16)
      return getHalves(pair).asPair(element);
    if (!info.isFP8())
      return expandE8M0(getHalves(pair));
    return expandFp8(element, [&](uint32_t order) {
      Word bytes = Word::of(b, b.pack(pair));
      return order == 0x1010 ? bytes : bytes.permute(0, order);
    });
  }

  ThreadBuilder &b;
  const Gpu &gpu;
  Type bf16, f16;
};

/// Masked codes are read as subnormal bf16, which has no bias to subtract. The
/// scales make up the exponent, but for the headroom.
class Folder : Pairs {
public:
  Folder(ThreadBuilder &b, FoldScalesOp op) : Pairs(b, op), op(op) {}

  /// The folded scales of two columns, and with `global` their remainders.
  SmallVector<Value, 2> fold(ValueRange pair, ValueRange global) {
    // A nibble counts in units of 2^-133 at bit 0, and of 2^-129 at bit 4.
    std::array<int, 2> exponents = {133 - kHeadroom, 129 - kHeadroom};
    if (!getInfo(op.getCode()).isInteger())
      exponents.fill(126 - kHeadroom);
    // Arranged E8M0 is never NaN, and its exponent has room for the addition.
    Type element = getElementTypeOrSelf(op.getScales());
    if (isa<Float8E8M0FNUType>(element))
      return {((getHalves(pair) << 7) + inHalves(exponents[0] << 7)).value};

    Value scales = expandScales(pair, element);
    Value factors = pairOf(element.isBF16() ? bf16 : b.getF32Type(),
                           std::exp2(exponents[0]), std::exp2(exponents[1]));
    if (element.isBF16())
      return {times(scales, factors)};
    if (global.empty())
      return {round(times(widen(scales), factors), bf16)};
    return split(times(widen(scales),
                       times(b.makeVector({global[0], global[0]}), factors)));
  }

private:
  /// A code of f4E2M1FN is a power of two times 1 or 1.5. The rounded scale
  /// serves the first. For the second, the remainder leans towards the right
  /// weight by 7/16 of the scale's last place. That is too little to move the
  /// first, but 1.5 times it crosses the one tie that can lie in between.
  SmallVector<Value, 2> split(Value exact) {
    Value scales = round(exact, bf16);
    Value error = LLVM::FMAOp::create(b, scales, pairOf(bf16, -1.5, -1.5),
                                      round(times(exact, 1.5), bf16));
    Value lean =
        times((Word::of(b, scales) & inHalves(0x7F80)).asPair(bf16), 0x7p-11);
    return {scales,
            LLVM::MaxNumOp::create(b, LLVM::MinNumOp::create(b, error, lean),
                                   LLVM::FNegOp::create(b, lean))};
  }

  FoldScalesOp op;
};

class Decoder : Pairs {
public:
  Decoder(ThreadBuilder &b, DecodeOp op, Operands<DecodeOp> operands,
          int64_t slab)
      : Pairs(b, op), op(op), operands(operands), slab(slab),
        code(getInfo(op.getCode())) {}

  /// The slab's register i.
  Value decode(int64_t i) {
    return b.bitcast(op.getHeadroom() ? decodeWithHeadroom(i) : decodeAny(i),
                     b.getI32Type());
  }

private:
  //===--------------------------------------------------------------------===//
  // Where the codes lie
  //===--------------------------------------------------------------------===//

  Word getWord(int64_t number, int64_t column) {
    int64_t place = op.isArranged() ? slab : 2 * slab + column;
    return {b, operands.getWords()[getRegisterNumber(getLayout(op.getWords()),
                                                     {number, place})]};
  }
  /// `selector`, with `stride` more for each lane of the four in a column.
  Word selectByLane(int64_t selector, int64_t stride) {
    return Word::byLane(b, {Owner::Thread, 4, 1}, selector, stride);
  }

  /// Register i's codes of 4 bits, at bit `shift` of each half. Arranged, those
  /// of the second column need not be moved from bit 4.
  Word getNibbles(int64_t i, int64_t shift = 0) {
    if (op.isArranged())
      return getWord(op.getStep(), 0) >> (4 * i - shift);
    Word word = getWord(2 * op.getStep() + i / 2, i % 2);
    return word.permute(word >> 4, selectByLane(0x0400, 0x0101));
  }

  /// Register i's codes of 8 bits, in an order as `expandFp8` asks for it.
  Word getBytes(int64_t i, uint32_t order) {
    if (op.isArranged())
      return getWord(2 * op.getStep() + i / 2, 0)
          .permute(0, order + i % 2 * 0x2222);
    return getWord(i / 2 * 2, i % 2)
        .permute(getWord(i / 2 * 2 + 1, i % 2), selectByLane(order, 0x2222));
  }

  /// Of a row of scales, zero points or remainders, the slab's two columns.
  ValueRange getOwn(ValueRange row) const { return row.slice(2 * slab, 2); }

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
    Word binade = {b, b.i32(inHalves((info.exponentBias + exponent)
                                     << info.mantissaBits))};
    return {binade.merge(nibbles, inHalves(0xF << shift)).asPair(element),
            std::exp2(exponent)};
  }
  /// From the low byte of each half.
  Biased expandI8(Word bytes) {
    return {((bytes & inHalves(0x00FF)) ^ inHalves(0x6480)).asPair(f16),
            1024 + 128};
  }

  /// Register i in bf16, divided by 2^126. Bits 15 and 8 to 6 then are a code.
  Value expandE2M1(int64_t i) {
    constexpr uint32_t field = inHalves(0x81C0);
    if (!op.isArranged())
      return ((getNibbles(i) & inHalves(0xF)) * (1 << 12 | 1 << 6) & field)
          .asPair(bf16);
    // The fields are so interleaved that three of them take one shift each.
    Word word = getWord(op.getStep(), 0);
    if (i == 3)
      return (word.merge(word >> 8, inHalves(0x0040)) & field).asPair(bf16);
    return ((i == 2 ? word.rotateRight(4) : word << (6 - 4 * i)) & field)
        .asPair(bf16);
  }

  /// The two columns' zero points, plus `bias`.
  Value getZeros(Type element, double bias) {
    if (!op.getZeros()) {
      bias += code.type == ElementType::U4 ? 8 : 0;
      return pairOf(element, bias, bias);
    }
    Word bits = getHalves(getOwn(operands.getZeros()));
    Biased zeros = getInfo(op.getZeros().getType()).bits == 4
                       ? expandU4(bits, element)
                       : expandI8(bits);
    if (zeros.bias == bias)
      return zeros.pair;
    return minus(zeros.pair,
                 pairOf(element, zeros.bias - bias, zeros.bias - bias));
  }

  /// q − z of register i, exactly. It is of `wanted` if that costs no more.
  Value expand(int64_t i, Type wanted) {
    if (code.isFP8())
      return expandFp8(op.getCode(),
                       [&](uint32_t order) { return getBytes(i, order); });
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

  Value getScales() {
    return expandScales(getOwn(operands.getScales()),
                        getElementTypeOrSelf(op.getScales()));
  }

  Value decodeAny(int64_t i) {
    Type weight = op.getWeight();
    Value scales = getScales();
    // A code's product with a 16-bit scale is exact in f32.
    bool isNarrow = getElementTypeOrSelf(scales) == weight;
    Value codes = expand(i, isNarrow ? weight : f16);
    if (isNarrow && codes.getType() == scales.getType())
      return times(codes, both(scales, i % 2));
    return round(times(widen(codes), both(widen(scales), i % 2)), weight);
  }

  /// One AND and one FMA decode two weights of int4.
  Value decodeWithHeadroom(int64_t i) {
    Value scales = getScales(), scale = both(scales, i % 2);
    if (op.getRemainders()) {
      Value codes = expandE2M1(i);
      Value rest = getHalves(getOwn(operands.getRemainders())).asPair(bf16);
      return LLVM::FMAOp::create(b, codes, scale,
                                 times(codes, both(rest, i % 2)));
    }
    if (!code.isInteger())
      return times(expandE2M1(i), scale);

    int64_t shift = i % 2 * 4;
    Value codes = (getNibbles(i, shift) & inHalves(0xF << shift)).asPair(bf16);
    if (op.getZeros())
      return times(minus(codes, both(getMaskedZeros(), i % 2)), scale);
    // Unlike other zero points, 8 has an exact product with the scale.
    Value offsets = times(scales, pairOf(bf16, -0x8p-133, -0x8p-129));
    return LLVM::FMAOp::create(b, codes, scale, both(offsets, i % 2));
  }

  /// The two columns' zero points, at the bits that their masked codes have.
  Value getMaskedZeros() {
    Word byte = Word::of(b, b.pack(getOwn(operands.getZeros())));
    return (byte * inHalves(1) & 0x00F0'000F).asPair(bf16);
  }

  DecodeOp op;
  Operands<DecodeOp> operands;
  int64_t slab;
  const ElementInfo &code;
};

} // namespace

static Registers lowerFoldScales(ThreadBuilder &b, FoldScalesOp op,
                                 Operands<FoldScalesOp> operands) {
  ValueRange scales = operands.getScales();
  Registers all(op.getNumResults() * scales.size());
  for (size_t i = 0; i < scales.size(); i += 2)
    for (auto [result, pair] : llvm::enumerate(
             Folder(b, op).fold(scales.slice(i, 2), operands.getGlobal())))
      llvm::copy(b.unpack(b.bitcast(pair, b.getI32Type()), b.getBF16Type()),
                 &all[result * scales.size() + i]);
  return all;
}

static Registers lowerDecode(ThreadBuilder &b, DecodeOp op,
                             Operands<DecodeOp> operands) {
  if (getInfo(op.getWeight()).isFP8())
    return decodeToFp8(b, op, operands);
  Registers fragment;
  for (int64_t half : {0, 1})
    for (int64_t column : llvm::seq(getLayout(op.getType()).getNumRegisters(1)))
      fragment.push_back(
          Decoder(b, op, operands, column / 2).decode(2 * half + column % 2));
  return fragment;
}

void tile::addDecoderLowerings(Lowerings &lowerings) {
  lowerings.add(lowerFoldScales, lowerTabulate, lowerDecode);
}
