//===- Places.h - Elements at places that an op works out -----------------===//
//
// Most tensors lie over a tile in blocks, and Body moves them. A table's row or
// a cache's slot depends on data, and the part of a concat on the column. For
// those, a formula computes a row and a column for each element.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_PLACES_H
#define KILN_CONVERSION_KERNELTOTILE_PLACES_H

#include "Body.h"

namespace kiln::lowering {

/// A tile of unsigned i32 or i64. The other operand of an operator is another
/// such tile, an Index of the same width, or a number.
class Integers {
public:
  Integers(Builder &b, mlir::Value tile) : b(&b), tile(b, tile) {}

  operator Tile() const { return tile; }
  /// A negative number becomes larger than any size.
  Integers toLong() const;

  Integers operator+(auto x) const { return apply<mlir::arith::AddIOp>(x); }
  Integers operator-(auto x) const { return apply<mlir::arith::SubIOp>(x); }
  Integers operator*(auto x) const { return apply<mlir::arith::MulIOp>(x); }
  Integers operator/(auto x) const { return apply<mlir::arith::DivUIOp>(x); }
  Integers operator%(auto x) const { return apply<mlir::arith::RemUIOp>(x); }
  Integers min(auto x) const { return apply<mlir::arith::MinUIOp>(x); }
  Tile operator<(auto x) const { return isBelow(like(x)); }
  /// These where `mask` holds, and elsewhere `otherwise`.
  Integers where(Tile mask, int64_t otherwise) const {
    return {*b, mask.select(tile, like(otherwise))};
  }

private:
  Tile like(int64_t number) const;
  Tile like(Index number) const;
  static Tile like(Integers other) { return other.tile; }
  Tile isBelow(Tile other) const;
  template <typename Op>
  Integers apply(auto x) const {
    return {*b, tile.apply<Op>(like(x))};
  }

  Builder *b;
  Tile tile;
};

/// The elements of a tile of one op, in that op's own rows and columns. They
/// are moved in runs of `run` columns, each of which has one place.
class Places {
public:
  Places(Body &body, mlir::Operation *op, Layout layout, int64_t run = 1);
  /// For a tile of a looked-up operand, in the widest runs that it allows.
  static Places of(Body &body, mlir::OpOperand &operand);
  static Places of(Body &body, mlir::OpOperand &operand, const Layout &layout);

  /// The dimension of the domain along which the op's columns run.
  int getColumnsDim() const { return across; }
  /// Where the tile starts along the op's rows (0) or columns (1), in i64.
  Index getOrigin(int dim) const;
  /// Counted from `first`, and of its width. A tile may reach past the domain.
  Integers count(int dim, Index first) const;
  Integers count(int dim) const { return count(dim, getOrigin(dim)); }
  Tile exists(int dim) const;
  /// Like `count`, but with a row or run that exists in place of any other.
  Integers countWithin(int dim) const;

  Tile gather(mlir::OpOperand &operand, Integers rows, Integers columns) const;
  /// The offsets are in elements. Negative ones, and points that do not exist,
  /// are skipped.
  void scatter(const kernel::Port &port, Tile tile, Integers rowOffsets,
               Integers columnOffsets) const;
  /// Elements from one row of `buffer` to the next, and from one column.
  std::array<Index, 2> getStrides(mlir::Value buffer) const;

private:
  int getDomainDim(int dim) const { return dim == 1 ? across : 1 - across; }
  Layout getLayout(int dim) const;
  std::array<mlir::Value, 2> orient(Integers rows, Integers columns) const;

  Body &body;
  Builder &b;
  Layout layout;
  int across;
  int64_t run;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_PLACES_H
