//===- Word.h - Bit manipulation, as expressions --------------------------===//

#ifndef KILN_CONVERSION_TILETONVVM_WORD_H
#define KILN_CONVERSION_TILETONVVM_WORD_H

#include "ThreadBuilder.h"

namespace kiln::tile {

/// `pattern` in each half of a word, or in each byte.
constexpr uint32_t inHalves(uint32_t pattern) { return pattern * 0x0001'0001; }
constexpr uint32_t inBytes(uint32_t pattern) { return pattern * 0x0101'0101; }

/// 32 bits in a register, with the operators of an unsigned integer. The other
/// operand is a Word or a number.
struct Word {
  ThreadBuilder &b;
  mlir::Value value;

  /// From a register of at most 32 bits.
  static Word of(ThreadBuilder &b, mlir::Value value) {
    if (value.getType().isInteger() && !value.getType().isInteger(32))
      return {b, mlir::LLVM::ZExtOp::create(b, b.getI32Type(), value)};
    return {b, b.bitcast(value, b.getI32Type())};
  }
  /// `start`, with `stride` more for each count of the thread's `digit`.
  static Word byLane(ThreadBuilder &b, Factor digit, int64_t start,
                     int64_t stride) {
    return {b, b.add(b.mul(b.getIndex(digit), stride), start)};
  }

  mlir::Value as(mlir::Type type) const {
    if (type.isInteger() && !type.isInteger(32))
      return mlir::LLVM::TruncOp::create(b, type, value);
    return b.bitcast(value, type);
  }
  mlir::Value asFloat() const { return as(b.getF32Type()); }
  /// The two floats of `element` that the halves spell.
  mlir::Value asPair(mlir::Type element) const {
    return as(mlir::VectorType::get(2, element));
  }

  Word operator+(auto x) const { return apply<mlir::LLVM::AddOp>(x); }
  Word operator-(auto x) const { return apply<mlir::LLVM::SubOp>(x); }
  Word operator*(auto x) const { return apply<mlir::LLVM::MulOp>(x); }
  Word operator&(auto x) const { return apply<mlir::LLVM::AndOp>(x); }
  Word operator|(auto x) const { return apply<mlir::LLVM::OrOp>(x); }
  Word operator^(auto x) const { return apply<mlir::LLVM::XOrOp>(x); }
  Word operator<<(auto x) const { return apply<mlir::LLVM::ShlOp>(x); }
  Word operator>>(auto x) const { return apply<mlir::LLVM::LShrOp>(x); }
  Word rotateRight(uint32_t n) const {
    return {b, mlir::LLVM::FshrOp::create(b, value, value, get(n))};
  }
  /// Each of the four low digits of `selector` picks a byte; those of `high`
  /// are 4 to 7. With 8 more, a digit fills its place with that byte's sign.
  Word permute(auto high, auto selector) const {
    return {b, mlir::NVVM::PermuteOp::create(b, b.getI32Type(), value,
                                             get(high), get(selector),
                                             mlir::NVVM::PermuteMode::DEFAULT)};
  }
  /// The bits of `other` under `mask`, and these elsewhere, in one instruction.
  /// Of ordinary logic with constants, LLVM and ptxas would make two or three.
  Word merge(Word other, uint32_t mask) const {
    return {b, mlir::LLVM::InlineAsmOp::create(
                   b, value.getType(), {value, other.value, get(mask)},
                   "lop3.b32 $0, $1, $2, $3, 0xD8;", "=r,r,r,r",
                   /*has_side_effects=*/false, /*is_align_stack=*/false,
                   mlir::LLVM::TailCallKind::None, mlir::LLVM::AsmDialectAttr(),
                   mlir::ArrayAttr())
                   .getResult(0)};
  }

  template <typename Op>
  Word apply(auto other) const {
    return {b, Op::create(b, mlir::TypeRange(value.getType()),
                          mlir::ValueRange{value, get(other)})};
  }

private:
  static mlir::Value get(Word word) { return word.value; }
  mlir::Value get(uint32_t bits) const {
    return b.i32(static_cast<int32_t>(bits));
  }
};

} // namespace kiln::tile

#endif // KILN_CONVERSION_TILETONVVM_WORD_H
