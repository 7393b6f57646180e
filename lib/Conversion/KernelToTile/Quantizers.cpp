//===- Quantizers.cpp - From a block's range to its scale and codes -------===//

#include "Quantizers.h"

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using namespace kiln::kernel;

Tile lowering::divideForCode(lowering::Builder &b, Tile x, Tile s,
                             bool bounded) {
  Values both = Tile::align({x, s});
  return {b, tile::QuotientOp::create(b, both[0], both[1], /*exact=*/false,
                                      bounded)};
}

namespace {

struct Scale {
  Tile stored;
  /// Elements are multiplied by the one, or divided by the other.
  Tile multiplier = {}, divisor = {};
};

class Quantizer {
public:
  Quantizer(lowering::Builder &b, Tile x, const Reach &reach,
            const Recipe &recipe, TypeRange results)
      : b(b), x(x), reach(reach), recipe(recipe), results(results),
        code(getInfo(results[0])), scaleType(getElementTypeOrSelf(results[1])),
        largestCode(code.isInteger() ? (std::ldexp(1.0F, code.bits) - 1) /
                                           (reach.below ? 1.0F : 2.0F)
                                     : static_cast<float>(code.largest)) {}

  /// x is widened last, so that it waits for its scale in half the registers.
  SmallVector<Tile> run() {
    Tile largest = x.like(largestCode);
    Tile a = reach.below ? step(reach.above + reach.below) : reach.above;
    if (recipe.floor != 0)
      a = a.max(recipe.floor);
    if (recipe.cap != kUnbounded)
      a = a.min(recipe.cap);

    Scale scale;
    if (isa<Float8E8M0FNUType>(scaleType) || recipe.powerRule != PowerRule::Up)
      scale = getExponent(a);
    else if (scaleType.isF32())
      scale = getSingle(a, largest);
    else
      scale = getRounded(a, largest);

    if (recipe.pow2 && code.bits == 4 && x.getElementType().isBF16()) {
      Values both = Tile::align({x, scale.multiplier.narrow(b.getBF16Type())});
      Type type = tile::getTileType(tile::getLayout(both[0]),
                                    getElementTypeOrSelf(results[0]));
      return {{b, tile::SaturateOp::create(b, type, both[0], both[1])},
              scale.stored};
    }
    Tile q = apply(scale, x.widen());
    if (!reach.below)
      return {q, scale.stored};

    float lowest = -std::ldexp(1.0F, code.bits - 1);
    Tile z = step(apply(scale, reach.below) + lowest)
                 .apply<arith::MaxNumFOp>(lowest)
                 .apply<arith::MinNumFOp>(-lowest - 1)
                 .apply<math::RoundEvenOp>();
    int bias =
        code.getDefaultZeroPoint() - getInfo(results[2]).getDefaultZeroPoint();
    return {step(q + z), scale.stored, z + static_cast<float>(bias)};
  }

private:
  Tile step(Tile value) const {
    return recipe.roundSteps ? value.round(x.getElementType()) : value;
  }

  Tile apply(const Scale &scale, Tile value) const {
    if (scale.multiplier)
      return step(value * scale.multiplier);
    bool bounded = recipe.cap == kUnbounded && !reach.global &&
                   !getInfo(scaleType).isFP8();
    return step(divideForCode(b, value, scale.divisor, bounded));
  }

  Tile divide(Tile dividend, Tile divisor) const {
    Values both = Tile::align({dividend, divisor});
    return {b, tile::QuotientOp::create(b, both[0], both[1], /*exact=*/true)};
  }
  Tile invert(Tile value) const { return divide(x.like(1.0F), value); }

  /// Any mantissa bit carries into the exponent.
  Tile roundUpToPowerOfTwo(Tile s) const {
    Tile bits = s.bitcast(b.getI32Type());
    bits = bits.apply<arith::AddIOp>(bits.bits(0x007F'FFFF))
               .apply<arith::AndIOp>(bits.bits(0xFF80'0000));
    return s.isNaN().select(s, bits.bitcast(b.getF32Type()));
  }

  Scale getSingle(Tile a, Tile largest) const {
    if (recipe.formula == Formula::Multiply) {
      Tile m = divide(largest, a);
      return {recipe.inverseMax ? a * (1 / largestCode) : invert(m), m};
    }
    Tile s = recipe.inverseMax ? a * (1 / largestCode) : divide(a, largest);
    if (recipe.pow2)
      s = roundUpToPowerOfTwo(s);
    if (recipe.roundScaleToBF16)
      s = s.round(b.getBF16Type());
    // The reciprocal of a power of two is exact.
    if (recipe.formula == Formula::Reciprocal || recipe.pow2)
      return {s, invert(s)};
    return {s, {}, s};
  }

  Scale getRounded(Tile a, Tile largest) const {
    Tile g = reach.global;
    Tile s = recipe.inverseMax ? a * (1 / largestCode) : divide(a, largest);
    if (recipe.roundScaleToBF16)
      s = s.round(b.getBF16Type());
    if (g)
      s = recipe.inverseGlobal ? s * g : divide(s, g);
    if (g || recipe.minScale != 0)
      s = s.max(recipe.minScale);
    Tile stored = s.narrow(scaleType);
    s = stored.widen();
    s = s.compare(arith::CmpFPredicate::OEQ, 0.0F).select(kUnbounded, s);

    if (recipe.formula == Formula::Divide)
      return {stored, {}, !g ? s : recipe.inverseGlobal ? divide(s, g) : s * g};
    if (!g)
      return {stored, invert(s)};
    if (recipe.formula == Formula::Multiply)
      return {stored, divide(recipe.inverseGlobal ? g : invert(g), s)};
    return {stored, invert(s * (recipe.inverseGlobal ? invert(g) : g))};
  }

  /// Every rule is the exponent of a, less that of F, plus 1 if a's mantissa
  /// passes a threshold. Adding what that lacks of 2 carries into the exponent,
  /// so nothing is divided.
  Scale getExponent(Tile a) const {
    constexpr uint32_t kMantissa = 0x007F'FFFF, kHalf = 0x0040'0000;
    float top = recipe.inverseMax ? 1 : largestCode;
    if (recipe.inverseMax)
      a = a * (1 / largestCode);
    uint32_t carry = 0;
    if (recipe.powerRule == PowerRule::Up)
      carry = ~std::bit_cast<uint32_t>(top) & kMantissa;
    else if (recipe.powerRule != PowerRule::Floor)
      carry = kHalf >>
              (recipe.powerRule == PowerRule::Even ? code.mantissaBits : 1);

    Tile e = a.bitcast(b.getI32Type())
                 .apply<arith::AddIOp>(a.bits(carry))
                 .apply<arith::ShRUIOp>(a.bits(23))
                 .apply<arith::SubIOp>(a.bits(std::ilogb(top)))
                 .apply<arith::MaxSIOp>(a.bits(0));
    if (recipe.inverseMax)
      e = (a > 0x1p-127F).select(e, a.bits(0));
    Tile m = a.bits(254)
                 .apply<arith::SubIOp>(e)
                 .apply<arith::ShLIOp>(a.bits(23))
                 .bitcast(b.getF32Type());
    if (recipe.powerRule == PowerRule::Up) {
      Tile isFinite = a < kUnbounded;
      e = isFinite.select(e, a.bits(254));
      m = isFinite.select(m, 0x1p-127F);
    }
    Tile isNaN = a.isNaN();
    e = isNaN.select(a.bits(255), e);
    Tile byte(b, arith::TruncIOp::create(
                     b, tile::getTileType(e.getLayout(), b.getI8Type()), e));
    Tile s = byte.bitcast(b.getType<Float8E8M0FNUType>());
    return {scaleType.isF32() ? s.widen() : s, isNaN.select(a, m)};
  }

  lowering::Builder &b;
  Tile x;
  const Reach &reach;
  const Recipe &recipe;
  TypeRange results;
  const ElementInfo &code;
  Type scaleType;
  float largestCode;
};

} // namespace

SmallVector<Tile> lowering::quantize(lowering::Builder &b, Tile x,
                                     const Reach &reach, const Recipe &recipe,
                                     TypeRange results) {
  return Quantizer(b, x, reach, recipe, results).run();
}
