//===- Tile.h - Arithmetic on tiles, as expressions -----------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_TILE_H
#define KILN_CONVERSION_KERNELTOTILE_TILE_H

#include "Index.h"
#include "kiln/Dialect/Tile/IR/Tile.h"

namespace kiln::lowering {

/// `count` elements along `dim`, spread over one warp.
Layout spreadOverWarp(int dim, int64_t count);

/// A tile of the points of a fusion, or of blocks of them. Where an operator
/// meets tiles of different blocks, it broadcasts both to the finer one, so
/// each value is computed in as few registers as it can be.
class Tile {
public:
  Tile() = default;
  Tile(Builder &b, mlir::Value value) : b(&b), value(value) {}
  /// One element, which every thread has.
  static Tile constant(Builder &b, mlir::TypedAttr element);
  static Tile constant(Builder &b, float number) {
    return constant(b, b.getF32FloatAttr(number));
  }
  static Tile zeros(Builder &b, const Layout &layout);

  operator mlir::Value() const { return value; }
  explicit operator bool() const { return static_cast<bool>(value); }
  const Layout &getLayout() const { return tile::getLayout(value); }
  mlir::Type getElementType() const;

  Tile broadcast(const Layout &layout) const;
  /// The same elements, in runs of another length.
  Tile convert(const Layout &layout) const;
  /// The `index`th of `count` equal ranges, which must differ only in their
  /// registers.
  Tile getColumns(int64_t index, int64_t count) const;
  /// Broadcasts `tiles` to one layout.
  static Values align(llvm::ArrayRef<Tile> tiles);

  /// To f32, exactly. Masks, and integers that are no codes, stay as they are.
  Tile widen() const;
  /// From f32 to `element`, rounding to nearest even; to a code, as
  /// `tile.saturate` does.
  Tile narrow(mlir::Type element) const;
  Tile round(mlir::Type element) const { return narrow(element).widen(); }
  Tile bitcast(mlir::Type element) const;

  /// Whether two elements share a register, and `+`, `*` and negation take them
  /// at once. They then give what rounding the operation in f32 would.
  bool isPaired() const;

  // IEEE operations on f32, never contracted. The other operand is a Tile or a
  // number. `min` and `max` keep a NaN.
  Tile operator+(auto x) const { return apply<mlir::arith::AddFOp>(x); }
  Tile operator-(auto x) const { return apply<mlir::arith::SubFOp>(x); }
  Tile operator*(auto x) const { return apply<mlir::arith::MulFOp>(x); }
  Tile operator/(auto x) const { return apply<mlir::arith::DivFOp>(x); }
  Tile min(auto x) const { return apply<mlir::arith::MinimumFOp>(x); }
  Tile max(auto x) const { return apply<mlir::arith::MaximumFOp>(x); }
  Tile operator-() const { return apply<mlir::arith::NegFOp>(); }
  Tile abs() const;
  /// this·x + y, rounded once.
  Tile fma(auto x, auto y) const { return fusedMultiplyAdd(like(x), like(y)); }
  Tile infinityToNaN() const { return fma(0.0F, *this); }
  Tile approximate(tile::Function function) const {
    return {*b, tile::ApproximateOp::create(*b, function, value)};
  }

  Tile compare(mlir::arith::CmpFPredicate predicate, auto x) const {
    Values both = align({*this, like(x)});
    return {*b, mlir::arith::CmpFOp::create(*b, predicate, both[0], both[1])};
  }
  Tile operator<(auto x) const {
    return compare(mlir::arith::CmpFPredicate::OLT, x);
  }
  Tile operator>(auto x) const {
    return compare(mlir::arith::CmpFPredicate::OGT, x);
  }
  Tile isNaN() const { return compare(mlir::arith::CmpFPredicate::UNO, *this); }
  Tile select(auto then, auto otherwise) const {
    Values all = align({*this, like(then), like(otherwise)});
    return {*b, mlir::arith::SelectOp::create(*b, all[0], all[1], all[2])};
  }

  Tile like(Tile tile) const { return tile; }
  Tile like(float number) const { return constant(*b, number); }
  Tile bits(uint32_t pattern) const {
    return constant(*b, b->getI32IntegerAttr(static_cast<int32_t>(pattern)));
  }

  /// Any op whose result has the type of its operands.
  template <typename Op>
  Tile apply(auto... others) const {
    Values operands = align({*this, like(others)...});
    return {*b,
            Op::create(*b, mlir::TypeRange(operands[0].getType()), operands)};
  }

private:
  Tile fusedMultiplyAdd(Tile x, Tile y) const;

  Builder *b = nullptr;
  mlir::Value value;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_TILE_H
