//===- Activations.cpp - Each activation and its derivative ---------------===//

#include "Activations.h"

#include <cfloat>
#include <cmath>
#include <numbers>

using namespace kiln;
using namespace kiln::lowering;
using kernel::ActivationKind;
using tile::Function;

static constexpr float kLog2E = std::numbers::log2e_v<float>;

namespace {
/// σ(k·t) and 1 − σ(k·t), neither of which cancels. tanh.approx would save one
/// special function, but loses all precision for negative t.
struct Sigmoid {
  Sigmoid(Tile t, float k) {
    Tile e = (t * (-k * kLog2E)).approximate(Function::Exp2);
    value = (e + 1.0F).approximate(Function::Reciprocal);
    complement = (e < 1.0F).select(e * value, t.like(1.0F) - value);
  }

  /// The slope of g·σ(k·t), where k·t grows at `rate`.
  Tile getGatedSlope(Tile g, Tile rate) const {
    return (g * (value * complement)).fma(rate, value);
  }

  Tile value, complement;
};
} // namespace

/// The standard normal distribution. Its tail is erfc(z)/2, from a Chebyshev
/// fit in t = 1/(1 + z/2) with a relative error of 1.2e-7 for every z ≥ 0
/// (Press et al., Numerical Recipes, section 6.2).
static Tile getNormalDistribution(Tile g) {
  constexpr std::array coefficients = {
      0.17087277F,  -0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F,
      -0.18628806F, 0.09678418F,  0.37409196F, 1.00002368F,  -1.26551223F};
  Tile t = g.abs()
               .fma(std::numbers::sqrt2_v<float> / 4, 1.0F)
               .approximate(Function::Reciprocal);
  Tile exponent = g.like(coefficients.front());
  for (float coefficient : llvm::drop_begin(coefficients))
    exponent = exponent.fma(t, coefficient);
  exponent = (g * -0.5F).fma(g, exponent);
  Tile tail = t * exponent.fma(kLog2E, -1.0F).approximate(Function::Exp2);
  return (g < 0.0F).select(tail, g.like(1.0F) - tail);
}

Tile lowering::indicate(Tile condition, Tile x) {
  return x.isNaN().select(x, condition.select(1.0F, 0.0F));
}

Activated lowering::activate(const kernel::Activation &activation, Tile g) {
  switch (activation.kind) {
  case ActivationKind::Silu: {
    Sigmoid s(g, activation.alpha);
    // The shorter form serves where k·g cannot overflow.
    return {{g * s.value},
            {std::abs(activation.alpha) <= 1
                 ? s.value * (g * activation.alpha).fma(s.complement, 1.0F)
                 : s.getGatedSlope(g, g.like(activation.alpha))}};
  }
  case ActivationKind::GeluTanh: {
    // (1 + tanh u)/2 is σ(2u).
    constexpr float cubic = 0.044715F, k = 1.5957691216057308F; // 2·√(2/π)
    Tile square = g * g;
    Sigmoid s(g * square.fma(cubic, 1.0F), k);
    // Long before the rate overflows, its factor is 0.
    Tile rate = square.fma(3 * cubic * k, k).min(FLT_MAX);
    return {{g * s.value}, {s.getGatedSlope(g, rate)}};
  }
  case ActivationKind::GeluErf: {
    constexpr float peak = 0.3989422804014327F; // 1/√(2π)
    Tile distribution = getNormalDistribution(g);
    Tile bell = (g * g * (-kLog2E / 2)).approximate(Function::Exp2);
    return {{g * distribution}, {(g * peak).fma(bell, distribution)}};
  }
  case ActivationKind::Relu:
    return {{g.max(0.0F)}, {indicate(g > 0.0F, g)}};
  case ActivationKind::ReluSquared: {
    Tile positive = g.max(0.0F);
    return {{positive, positive}, {positive, g.like(2.0F)}};
  }
  case ActivationKind::Sigmoid: {
    Sigmoid s(g, 1);
    return {{s.value}, {s.value * s.complement}};
  }
  }
  llvm_unreachable("unknown activation");
}
