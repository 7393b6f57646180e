//===- Index.h - Integer arithmetic and control flow, as expressions ------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_INDEX_H
#define KILN_CONVERSION_KERNELTOTILE_INDEX_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

namespace kiln::lowering {

using Builder = mlir::ImplicitLocOpBuilder;
using Values = llvm::SmallVector<mlir::Value>;

/// An i1, i32 or i64 that is never negative. Its operators build `arith` ops
/// where the builder stands, and fold what is constant, so that a size known at
/// compile time costs nothing further down.
class Index {
public:
  Index() = default;
  Index(Builder &b, mlir::Value value) : b(&b), value(value) {}
  static Index get(Builder &b, int64_t number, unsigned width = 32) {
    return {b, mlir::arith::ConstantIntOp::create(b, number, width)};
  }
  static Index always(Builder &b) { return get(b, 1, 1); }

  operator mlir::Value() const { return value; }
  Index like(int64_t number) const { return get(*b, number, getWidth()); }
  std::optional<int64_t> getConstant() const {
    llvm::APInt number;
    if (!mlir::matchPattern(value, mlir::m_ConstantInt(&number)))
      return std::nullopt;
    return number.getZExtValue();
  }

  Index to(unsigned width) const {
    if (width == getWidth())
      return *this;
    mlir::Type type = b->getIntegerType(width);
    return width > getWidth() ? make<mlir::arith::ExtUIOp>(type, value)
                              : make<mlir::arith::TruncIOp>(type, value);
  }

  // The other operand is an Index of the same width, or a number.
  Index operator+(auto x) const { return apply<mlir::arith::AddIOp>(x); }
  Index operator-(auto x) const { return apply<mlir::arith::SubIOp>(x); }
  Index operator*(auto x) const { return apply<mlir::arith::MulIOp>(x); }
  Index operator/(auto x) const { return apply<mlir::arith::DivUIOp>(x); }
  Index operator%(auto x) const { return apply<mlir::arith::RemUIOp>(x); }
  Index operator&(auto x) const { return apply<mlir::arith::AndIOp>(x); }
  Index min(auto x) const { return apply<mlir::arith::MinUIOp>(x); }
  Index max(auto x) const { return apply<mlir::arith::MaxUIOp>(x); }
  friend Index min(Index a, Index b) { return a.min(b); }
  friend Index max(Index a, Index b) { return a.max(b); }
  Index ceilDiv(auto x) const { return (*this + (x - 1)) / x; }
  Index operator<(auto x) const { return compare(Predicate::ult, x); }
  Index operator<=(auto x) const { return compare(Predicate::ule, x); }
  Index operator>=(auto x) const { return compare(Predicate::uge, x); }
  Index equals(auto x) const { return compare(Predicate::eq, x); }
  Index select(Index then, Index otherwise) const {
    return make<mlir::arith::SelectOp>(value, then, otherwise);
  }

  /// Builds `then` under this condition, and `otherwise` under its negation.
  void branch(llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = nullptr) const {
    if (std::optional<int64_t> known = getConstant()) {
      if (llvm::function_ref<void()> taken = *known ? then : otherwise)
        taken();
      return;
    }
    auto op = mlir::scf::IfOp::create(*b, value, static_cast<bool>(otherwise));
    Builder::InsertionGuard guard(*b);
    b->setInsertionPointToStart(op.thenBlock());
    then();
    if (otherwise) {
      b->setInsertionPointToStart(op.elseBlock());
      otherwise();
    }
  }

  /// The same, with results.
  Values choose(llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise) const {
    if (std::optional<int64_t> known = getConstant())
      return *known ? then() : otherwise();
    auto yield = [this](llvm::function_ref<Values()> body) {
      return [this, body](mlir::OpBuilder &, mlir::Location) {
        mlir::scf::YieldOp::create(*b, body());
      };
    };
    return mlir::scf::IfOp::create(*b, b->getLoc(), value, yield(then),
                                   yield(otherwise))
        .getResults();
  }

  /// Counts from this index up to `end`. `body` returns the next `carried`.
  Values loop(Index end, Index step, const Values &carried,
              llvm::function_ref<Values(Index, const Values &)> body) const {
    auto op = mlir::scf::ForOp::create(
        *b, b->getLoc(), value, end, step, carried,
        [&](mlir::OpBuilder &, mlir::Location, mlir::Value i,
            mlir::ValueRange values) {
          mlir::scf::YieldOp::create(*b, body({*b, i}, Values(values)));
        });
    return op.getResults();
  }

private:
  using Predicate = mlir::arith::CmpIPredicate;

  unsigned getWidth() const { return value.getType().getIntOrFloatBitWidth(); }
  mlir::Value operand(int64_t number) const { return like(number); }
  mlir::Value operand(Index other) const { return other; }
  template <typename Op, typename... Arguments>
  Index make(Arguments... arguments) const {
    return {*b, b->createOrFold<Op>(arguments...)};
  }
  template <typename Op>
  Index apply(auto x) const {
    return make<Op>(value, operand(x));
  }
  Index compare(Predicate predicate, auto x) const {
    return make<mlir::arith::CmpIOp>(predicate, value, operand(x));
  }

  Builder *b = nullptr;
  mlir::Value value;
};

/// Runs `body` while `condition` holds of the values that it returns.
inline Values repeat(Builder &b, const Values &initial,
                     llvm::function_ref<Index(const Values &)> condition,
                     llvm::function_ref<Values(const Values &)> body) {
  using namespace mlir;
  auto op = scf::WhileOp::create(
      b, b.getLoc(), ValueRange(initial).getTypes(), initial,
      [&](OpBuilder &, Location, ValueRange values) {
        scf::ConditionOp::create(b, condition(Values(values)), values);
      },
      [&](OpBuilder &, Location, ValueRange values) {
        scf::YieldOp::create(b, body(Values(values)));
      });
  return op.getResults();
}

/// The row and column of the `number`th of `counts` tiles, if they go down a
/// band of rows before they go across.
inline std::array<Index, 2>
locateInBands(Index number, std::array<Index, 2> counts, Index band) {
  if (band.getConstant() == 1)
    return {number / counts[1], number % counts[1]};
  // A few rows that are left over join the last band: in one of their own, they
  // would share nothing.
  Index lastRow = (((counts[0] + band / 2) / band).max(1) - 1) * band;
  Index firstRow = (number / (counts[1] * band) * band).min(lastRow);
  Index within = number - firstRow * counts[1];
  Index height = firstRow.equals(lastRow).select(counts[0] - firstRow, band);
  return {firstRow + within % height, within / height};
}

/// How many of the `side` elements from `first` lie within `extent`, in i32.
inline Index countWithin(Index extent, Index first, int64_t side) {
  std::optional<int64_t> known = extent.getConstant();
  return (known && *known % side == 0 ? first.like(side)
                                      : (extent - first).min(side))
      .to(32);
}

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_INDEX_H
