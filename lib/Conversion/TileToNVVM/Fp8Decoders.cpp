//===- Fp8Decoders.cpp - From codes of 4 bits to the tensor cores' FP8 ----===//
//
// There is no arithmetic on FP8, and converting each weight from f32 would take
// longer than its products. But a group has at most 16 different weights. So
// those are rounded once, into a table of bytes in registers, and a permutation
// looks up four codes among eight of them.
//
// A thread decodes one register of each column in a step. The two steps of an
// instruction share most of their work. Each builds all that it needs, and LLVM
// removes what repeats.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Word.h"

#include "kiln/Dialect/ElementTypes.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// One column's codes in one thread.
struct Codes {
  /// Those of an instruction's first step, and then of its second. The highest
  /// bit of an f4E2M1FN may be missing.
  Word nibbles;
  /// The highest bit of each of the step's codes, at the top of a byte.
  Word tops;
};

class Decoder {
public:
  Decoder(ThreadBuilder &b, DecodeOp op, Operands<DecodeOp> operands,
          int64_t column)
      : b(b), op(op), operands(operands), column(column), step(op.getStep()),
        firstStep(step - step % 2) {}

  Value decode() {
    Codes codes = op.isArranged() ? getArranged() : getPlain();
    Word indices = codes.nibbles & inBytes(0x77);
    auto lookUp = [&](int64_t first) {
      return getEntries(first).permute(getEntries(first + 1),
                                       step % 2 ? indices >> 16 : indices);
    };
    if (!isInteger())
      return (lookUp(0) ^ (codes.tops & inBytes(0x80))).value;
    Word low = lookUp(0), isHigh = codes.tops.permute(0, 0xBA98);
    return (((low ^ lookUp(2)) & isHigh) ^ low).value;
  }

private:
  bool isInteger() { return getInfo(op.getCode()).isInteger(); }

  Word getEntries(int64_t word) {
    return {b, operands.getScales()[getRegisterNumber(getLayout(op.getScales()),
                                                      {word, column})]};
  }

  Word getWord(int64_t number) {
    return {b, operands.getWords()[getRegisterNumber(
                   getLayout(op.getWords()),
                   {number, op.isArranged() ? column / 2 : column})]};
  }

  /// Each of a column's four lanes takes two bytes of a step.
  Codes getPlain() {
    Word selector = Word::byLane(b, {Owner::Thread, 4, 1}, 0x10, 0x22);
    Word nibbles =
        getWord(0)
            .permute(getWord(1), selector)
            .permute(getWord(2).permute(getWord(3), selector), 0x5410);
    return {nibbles,
            (nibbles << 4).permute(nibbles, step % 2 ? 0x7362 : 0x5140)};
  }

  /// Whether this lane's codes are pairs 2 and 3 of the arranged words.
  static constexpr Factor kIsUpper = {Owner::Thread, 2, 2};

  /// Four bytes of the two words that the lane has read of step `number`. The
  /// lower lanes take them by `order`, and the others by `upperOrder`.
  Word gather(int64_t number, int64_t order, int64_t upperOrder) {
    Word selector = Word::byLane(b, kIsUpper, order, upperOrder - order) ^
                    Word::byLane(b, {Owner::Thread, 2, 8}, 0, 0x4444);
    return getWord(number).permute(getWord(4 + number), selector);
  }

  /// A byte for each of the lane's four elements of step `number`, with the
  /// codes of both columns.
  Word getBytes(int64_t number) {
    if (isInteger())
      return gather(number, 0x6420, 0x7531);
    // The magnitudes of f4E2M1FN lie as suits bf16, pair 3's in three pieces.
    Word low = gather(number, 0x6420, 0x6420);
    Word high = gather(number, 0x7531, 0x7531);
    Word upper = (high >> 2)
                     .merge(low >> 2, inBytes(0x20))
                     .merge(high << 6, inBytes(0x40));
    return {b,
            b.select(b.equal(b.getIndex(kIsUpper), 0), low.value, upper.value)};
  }

  Codes getArranged() {
    Word first = getBytes(firstStep), second = getBytes(firstStep + 1);
    Word even = first.permute(second, 0x6420);
    Word odd = first.permute(second, 0x7531);
    bool isFirst = column % 2 == 0;
    Word nibbles = isFirst ? even.merge(odd << 4, inBytes(0xF0))
                           : (even >> 4).merge(odd, inBytes(0xF0));
    if (isInteger())
      return {nibbles, isFirst ? getBytes(step) << 4 : getBytes(step)};
    // The signs of pairs 0 to 3 are bits 9, 13, 19 and 15.
    return {nibbles, isFirst ? gather(step, 0x7531, 0x4602) *
                                   Word::byLane(b, kIsUpper, 64, 16 - 64)
                             : gather(step, 0x7531, 0x7531) *
                                   Word::byLane(b, kIsUpper, 4, 1 - 4)};
  }

  ThreadBuilder &b;
  DecodeOp op;
  Operands<DecodeOp> operands;
  /// Among the thread's.
  int64_t column;
  /// The op's, and the first of its instruction.
  int64_t step, firstStep;
};

} // namespace

Registers tile::lowerTabulate(ThreadBuilder &b, TabulateOp op,
                              Operands<TabulateOp> operands) {
  const ElementInfo &code = getInfo(op.getCode());
  int64_t words = getLayout(op.getType()).getNumRegisters(0);
  Value ownWord = b.getIndex(Factor{Owner::Thread, words, 1});
  // What code i of the lane's word means, before any zero point of its own.
  auto getValue = [&](int i) -> Value {
    static constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    if (!code.isInteger())
      return b.select(b.equal(ownWord, 0), b.f32(kMagnitudes[i]),
                      b.f32(kMagnitudes[4 + i]));
    int zero = op.getZeros() ? 0 : code.getDefaultZeroPoint();
    return LLVM::SIToFPOp::create(b, b.getF32Type(),
                                  b.add(b.mul(ownWord, 4), i - zero));
  };

  ValueRange scales = operands.getScales();
  Registers table(words * scales.size());
  for (size_t column = 0; column < scales.size(); ++column) {
    auto getWeight = [&](int i) {
      Value value = getValue(i);
      if (op.getZeros())
        value = LLVM::FSubOp::create(b, value, operands.getZeros()[column]);
      return b.mul(value, scales[column]);
    };
    auto round = [&](int i) -> Value {
      return NVVM::ConvertF32x2ToF8x2Op::create(
          b, b.getI16Type(), getWeight(i + 1), getWeight(i),
          NVVM::FPRoundingMode::RN, NVVM::SaturationMode::SATFINITE,
          /*relu=*/false, b.getType<Float8E4M3FNType>());
    };
    Value own = b.pack({round(0), round(2)});
    for (int64_t word = 0; word < words; ++word)
      table[word * scales.size() + column] = shuffleWithin(b, own, words, word);
  }
  return table;
}

Registers tile::decodeToFp8(ThreadBuilder &b, DecodeOp op,
                            Operands<DecodeOp> operands) {
  return llvm::map_to_vector(
      llvm::seq(getLayout(op.getType()).getNumRegisters()),
      [&](int64_t column) {
        return Decoder(b, op, operands, column).decode();
      });
}
