//===- Tile.cpp - Arithmetic on tiles, as expressions ---------------------===//

#include "Tile.h"

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

Layout lowering::spreadOverWarp(int dim, int64_t count) {
  int64_t lanes = std::gcd(count, kWarpSize);
  Layout rows({{Owner::Register, count / lanes}, {Owner::Thread, lanes}}, {});
  return dim == 0 ? rows : rows.transpose();
}

Tile Tile::constant(lowering::Builder &b, TypedAttr element) {
  auto type = tile::getTileType({}, element.getType());
  return {b,
          arith::ConstantOp::create(b, DenseElementsAttr::get(type, element))};
}

Tile Tile::zeros(lowering::Builder &b, const Layout &layout) {
  return constant(b, 0.0F).broadcast(layout);
}

Type Tile::getElementType() const { return getElementTypeOrSelf(value); }

Tile Tile::broadcast(const Layout &layout) const {
  if (layout == getLayout())
    return *this;
  return {*b, tile::BroadcastOp::create(
                  *b, tile::getTileType(layout, getElementType()), value)};
}

Tile Tile::convert(const Layout &layout) const {
  if (layout == getLayout())
    return *this;
  return {*b, tile::ConvertLayoutOp::create(
                  *b, tile::getTileType(layout, getElementType()), value)};
}

bool Tile::isPaired() const {
  return isa<BFloat16Type, Float16Type>(getElementType());
}

Tile Tile::getColumns(int64_t index, int64_t count) const {
  if (count == 1)
    return *this;
  Type type = tile::getTileType(*getLayout().part(1, count), getElementType());
  return {*b, tile::ExtractOp::create(*b, type, value, index)};
}

Values Tile::align(ArrayRef<Tile> tiles) {
  auto getFinest = [&](int dim) {
    return llvm::max_element(tiles,
                             [&](const Tile &x, const Tile &y) {
                               return x.getLayout().getShape()[dim] <
                                      y.getLayout().getShape()[dim];
                             })
        ->getLayout()
        .getFactors(dim);
  };
  Layout layout(getFinest(0), getFinest(1));
  return llvm::map_to_vector(
      tiles, [&](const Tile &tile) -> Value { return tile.broadcast(layout); });
}

Tile Tile::widen() const {
  Type element = getElementType();
  Type type = tile::getTileType(getLayout(), b->getF32Type());
  if (element.isInteger() && hasElements(element, &ElementInfo::isCode))
    return {*b, tile::WidenOp::create(*b, type, value)};
  if (element.isF32() || element.isInteger())
    return *this;
  return {*b, arith::ExtFOp::create(*b, type, value)};
}

Tile Tile::narrow(Type element) const {
  if (element == getElementType())
    return *this;
  Type type = tile::getTileType(getLayout(), element);
  if (hasElements(element, &ElementInfo::isCode))
    return {*b, tile::SaturateOp::create(*b, type, value)};
  return {*b, arith::TruncFOp::create(*b, type, value)};
}

Tile Tile::bitcast(Type element) const {
  return {*b, arith::BitcastOp::create(
                  *b, tile::getTileType(getLayout(), element), value)};
}

Tile Tile::abs() const { return apply<math::AbsFOp>(); }

Tile Tile::fusedMultiplyAdd(Tile x, Tile y) const {
  return apply<math::FmaOp>(x, y);
}
