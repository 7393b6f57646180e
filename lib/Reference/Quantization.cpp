//===- Quantization.cpp - The formulas of codes and scales ----------------===//
//
// Written to be read beside the descriptions of `quantize` and `dequantize`.
// No step here may be inexact.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

namespace kiln::reference {

using kernel::Block;
using kernel::Formula;
using kernel::PowerRule;
using kernel::Recipe;

/// Calls `visit` with the index of each element of `x`, and that of its scale.
template <typename T, typename Visitor>
static void forEachElement(Block block, const Matrix<T> &x,
                           const Matrix<T> &scales, Visitor visit) {
  auto index = [](int64_t position, int64_t side) {
    return side == Block::kAll ? 0 : position / side;
  };
  for (int64_t row = 0; row < x.rows; ++row)
    for (int64_t column = 0; column < x.columns; ++column)
      visit(row * x.columns + column, index(row, block.rows) * scales.columns +
                                          index(column, block.columns));
}

/// The exponent of the least power of two that is not below `value`.
static int ceilLog2(double value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5 ? exponent - 1 : exponent;
}

static float getPowerOfTwo(float a, Recipe recipe, const ElementInfo &code) {
  auto largest = float(code.largest);
  if (std::isnan(a))
    return a;
  int exponent = 0;
  if (recipe.powerRule == PowerRule::Up) {
    double quotient =
        recipe.inverseMax ? a * (1 / largest) : double(a) / largest;
    if (std::isinf(quotient))
      return INFINITY;
    exponent = quotient == 0 ? -127 : ceilLog2(quotient);
  } else {
    double rounded = std::clamp<double>(a, FLT_MIN, 0x1p128);
    if (recipe.powerRule != PowerRule::Floor) {
      int bits = recipe.powerRule == PowerRule::Even ? code.mantissaBits : 1;
      double step = std::ldexp(1.0, std::ilogb(rounded) - bits);
      rounded = std::round(rounded / step) * step;
    }
    exponent = std::ilogb(rounded) - std::ilogb(largest);
  }
  return std::ldexp(1.0f, std::max(exponent, -127));
}

namespace {
/// A block's scale, and how its elements are divided by it.
template <typename T>
struct Scale {
  T stored;
  /// The divisor under `formula(divide)`, and otherwise the multiplier.
  T applied;
};
} // namespace

template <typename T>
static Scale<T> getSingleScale(Recipe recipe, T a, T largest) {
  bool multiplies = recipe.formula == Formula::Multiply;
  T s = recipe.inverseMax ? a * (T(1) / largest)
        : multiplies      ? T(1) / (largest / a)
                          : a / largest;
  if (recipe.roundScaleToBF16)
    s = roundTo(ElementType::BF16, s);
  if (recipe.formula == Formula::Divide)
    return {s, s};
  return {s, multiplies ? largest / a : T(1) / s};
}

template <typename T>
static Scale<T> getRoundedScale(Recipe recipe, T a, T largest, T global,
                                ElementType type) {
  T s = recipe.inverseMax ? a * (T(1) / largest) : a / largest;
  if (recipe.roundScaleToBF16)
    s = roundTo(ElementType::BF16, s);
  s = recipe.inverseGlobal ? s * global : s / global;
  s = roundTo(type, maximum(s, T(recipe.minScale)));

  // Dividing by Inf gives the code of 0. This step is not monotonic, so a range
  // of scales from 0 reaches down to the least that any type holds.
  T divisor = map(s, [](float v) { return v == 0 ? INFINITY : v; });
  if constexpr (std::is_same_v<T, Interval>)
    if (!s.isPoint() && s.low == 0)
      divisor = {FLT_TRUE_MIN, INFINITY};
  T inverse = T(1) / global;
  switch (recipe.formula) {
  case Formula::Multiply:
    return {s, (recipe.inverseGlobal ? global : inverse) / divisor};
  case Formula::Divide:
    return {s, recipe.inverseGlobal ? divisor / global : divisor * global};
  case Formula::Reciprocal:
    return {s, T(1) / (divisor * (recipe.inverseGlobal ? inverse : global))};
  }
  llvm_unreachable("unknown formula");
}

template <typename T>
void Quantization<T>::quantize(Block block, Recipe recipe, In x, MaybeIn global,
                               Out q, Out scales, MaybeOut zeros) {
  const ElementInfo &code = getInfo(q.type);
  auto step = [&](T value) {
    return recipe.roundSteps ? roundTo(x.type, value) : value;
  };
  std::vector<T> below(scales.size(), T(0)), above(scales.size(), T(0));
  forEachElement(block, x, scales, [&](int64_t i, int64_t j) {
    below[j] = maximum(below[j], -x[i]);
    above[j] = maximum(above[j], x[i]);
  });

  // Integers are computed with a sign, and those of ui4 then get 8 added.
  auto lowest = float(-(1 << (code.bits - 1)));
  auto bias = float(code.getDefaultZeroPoint());
  auto toInteger = [&](T value) {
    return map(value, [&](float v) {
      return std::rint(std::fmin(std::fmax(v, lowest), -lowest - 1));
    });
  };
  auto largest = float(code.isInteger() ? -lowest - 0.5 : code.largest);

  std::vector<T> applied(scales.size()), offsets(scales.size(), T(0));
  auto divide = [&](T value, int64_t j) {
    return step(recipe.formula == Formula::Divide ? value / applied[j]
                                                  : value * applied[j]);
  };
  for (int64_t j = 0; j < scales.size(); ++j) {
    T amax = zeros ? step(above[j] + below[j]) : maximum(above[j], below[j]);
    T a = minimum(maximum(amax, T(recipe.floor)), T(recipe.cap));
    T range = zeros ? 2 * largest : largest;
    Scale<T> scale;
    if (recipe.pow2)
      scale.stored = scale.applied = roundTo(
          scales.type,
          map(a, [&](float v) { return getPowerOfTwo(v, recipe, code); }));
    else if (scales.type == ElementType::F32)
      scale = getSingleScale(recipe, a, range);
    else
      scale = getRoundedScale(recipe, a, range, global ? (*global)[0] : T(1),
                              scales.type);
    scales.set(j, scale.stored);
    applied[j] = scale.applied;
    if (zeros) {
      offsets[j] = toInteger(step(T(lowest) + divide(below[j], j)));
      zeros->set(j, offsets[j] + T(bias));
    }
  }

  forEachElement(block, x, scales, [&](int64_t i, int64_t j) {
    T quotient = divide(x[i], j);
    q.set(i, code.isInteger() ? toInteger(step(quotient + offsets[j])) + T(bias)
                              : quotient);
  });
}

template <typename T>
void Quantization<T>::quantizeStatic(bool reciprocal, In x, In scale, Out q) {
  for (int64_t i = 0; i < x.size(); ++i)
    q.set(i, reciprocal ? x[i] * (T(1) / scale[0]) : x[i] / scale[0]);
}

template <typename T>
void Quantization<T>::dequantize(Block block, In q, In scales, MaybeIn zeros,
                                 MaybeIn global, Out x) {
  auto usual = float(getInfo(q.type).getDefaultZeroPoint());
  forEachElement(block, q, scales, [&](int64_t i, int64_t j) {
    T scale = global ? scales[j] * (*global)[0] : scales[j];
    if (getInfo(x.type).isFP8())
      scale = map(scale, [](float v) { return std::isinf(v) ? NAN : v; });
    x.set(i, (q[i] - (zeros ? (*zeros)[j] : T(usual))) * scale);
  });
}

template struct Quantization<float>;
template struct Quantization<Interval>;

} // namespace kiln::reference
