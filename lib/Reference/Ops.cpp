//===- Ops.cpp - The kernel dialect's formulas ----------------------------===//
//
// This file is the specification, and is written to be read beside the ops'
// descriptions. Each `allow` is a freedom of the numerical promise; where there
// is none, a kernel must give the same bits.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include <numbers>

namespace kiln::reference {

using kernel::Activation;
using kernel::ActivationKind;

/// A few products in any order, which may be fused with the next sum.
constexpr Tolerance kAnyOrder{4};
/// The same for a term of a sum of squares, which is never negative.
constexpr Tolerance kSquare{2, 0};
/// The hardware's approximate root, exponential and reciprocal.
constexpr Tolerance kRoot{6, 0};
constexpr Tolerance kSigmoid{10, 2 * FLT_MIN};
constexpr Tolerance kExponential{8};
constexpr Tolerance kNormalCdf{24, 2 * FLT_MIN};

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

template <typename T, typename Term>
static T meanOf(int64_t first, int64_t count, Term term) {
  Sum<T> sum;
  for (int64_t index = first; index < first + count; ++index)
    sum.add(term(index));
  return allow(sum.get() / T(count), {3, 0});
}

template <typename T>
static T plusOffset(T x, float offset) {
  return offset == 0 ? x : x + T(offset);
}

/// Groups lie one after the other in memory, and weights repeat along them.
template <typename T>
void Ops<T>::norm(NormOptions options, In x, MaybeIn w, MaybeIn b, Out y,
                  MaybeOut mean, MaybeOut rstd) {
  int64_t n = options.group;
  for (int64_t group = 0; group < (n ? x.size() / n : x.rows); ++group) {
    int64_t first = group * n;
    T mu = 0;
    if (options.centred)
      mu = meanOf<T>(first, n, [&](int64_t i) { return x[i]; });
    auto centred = [&](int64_t i) {
      return options.centred ? x[i] - mu : x[i];
    };
    T variance = meanOf<T>(first, n, [&](int64_t i) {
      return allow(square(centred(i)), kSquare);
    });
    T r = allow(map(variance + T(options.eps),
                    [](double v) -> float { return 1 / std::sqrt(v); }),
                kRoot);

    for (int64_t i = first; i < first + n; ++i) {
      T value = allow(centred(i) * r, kAnyOrder);
      if (options.roundBeforeWeight)
        value = roundTo(x.type, value);
      if (w) {
        T weight = plusOffset((*w)[i % w->size()], options.offset);
        value = b ? fusable(value, weight) : value * weight;
      }
      if (b)
        value = allow(value, kAnyOrder) + (*b)[i % b->size()];
      y.set(i, value);
    }
    if (mean)
      mean->set(group, mu);
    if (rstd)
      rstd->set(group, r);
  }
}

template <typename T>
void Ops<T>::normBackward(NormOptions options, In dy, In x, MaybeIn w,
                          MaybeIn mean, In rstd, Out dx, MaybeOut dw) {
  int64_t n = options.group;
  std::vector<Sum<T>> weightSums(dw ? dw->size() : 0);
  for (int64_t group = 0; group < rstd.size(); ++group) {
    int64_t first = group * n;
    T r = rstd[group];
    auto h = [&](int64_t i) {
      return allow((mean ? x[i] - (*mean)[group] : x[i]) * r, kAnyOrder);
    };
    auto g = [&](int64_t i) {
      T weight = w ? plusOffset((*w)[i % w->size()], options.offset) : T(1);
      return allow(dy[i] * weight, kAnyOrder);
    };
    T meanG = mean ? meanOf<T>(first, n, g) : T(0);
    T meanGH =
        meanOf<T>(first, n, [&](int64_t i) { return fusable(g(i), h(i)); });
    for (int64_t i = first; i < first + n; ++i) {
      dx.set(i, allow(r * (g(i) - meanG - fusable(h(i), meanGH)), kAnyOrder));
      if (dw)
        weightSums[i % dw->size()].add(fusable(dy[i], h(i)));
    }
  }
  for (auto [column, sum] : llvm::enumerate(weightSums))
    dw->set(column, sum.get());
}

//===----------------------------------------------------------------------===//
// Gated activations
//===----------------------------------------------------------------------===//

/// For a function that falls to zero. Once it has, it is exact, so that a huge
/// factor does not multiply the allowance for a subnormal.
template <typename T>
static T allowInTail(T x, Tolerance tolerance) {
  return Interval(x).high == 0 ? x : allow(x, tolerance);
}

template <typename T>
static T sigmoid(T t) {
  return allowInTail(
      map(allow(t, kAnyOrder),
          [](double v) -> float { return 1 / (1 + std::exp(-v)); }),
      kSigmoid);
}

template <typename T>
static T normalCdf(T g) {
  auto cdf = [](double v) -> float {
    return std::erfc(-v / std::numbers::sqrt2) / 2;
  };
  return allowInTail(map(allow(g, kAnyOrder), cdf), kNormalCdf);
}

template <typename T>
static T normalDensity(T g) {
  auto density = [](double squared) -> float {
    return std::exp(-squared / 2) / std::sqrt(2 * std::numbers::pi);
  };
  return allowInTail(map(allow(square(g), kAnyOrder), density), kExponential);
}

/// (1 + tanh z)/2 is sigmoid(2z), which does not cancel for negative z.
constexpr float kGeluLinear = 2 * 0.7978845608028654;
constexpr float kGeluCubic = 2 * 0.7978845608028654 * 0.044715;

template <typename T>
static T geluArgument(T g) {
  return allow(g * (T(kGeluLinear) + T(kGeluCubic) * square(g)), {6});
}

/// The slope of g·σ(t), where t grows at `rate`. 1 − σ(t) is σ(−t), which does
/// not cancel.
template <typename T>
static T gatedSlope(T g, T t, T rate) {
  T s = sigmoid(t);
  return s + allow(g * s * sigmoid(-t) * rate, {8});
}

/// 1 where `holds` and otherwise 0, but a NaN stays a NaN.
template <typename T, typename Predicate>
static T indicator(T x, Predicate holds) {
  return map(x, [&](float v) { return std::isnan(v) ? v : float(holds(v)); });
}

template <typename T>
static T activate(Activation activation, T g) {
  switch (activation.kind) {
  case ActivationKind::Silu:
    return g * sigmoid(T(activation.alpha) * g);
  case ActivationKind::GeluTanh:
    return g * sigmoid(geluArgument(g));
  case ActivationKind::GeluErf:
    return g * normalCdf(g);
  case ActivationKind::Relu:
    return maximum(g, T(0));
  case ActivationKind::ReluSquared:
    return square(maximum(g, T(0)));
  case ActivationKind::Sigmoid:
    return sigmoid(g);
  }
  return NAN;
}

/// x·act(g). A square may overflow where this product does not.
template <typename T>
static T timesActivation(T x, Activation activation, T g) {
  if (activation.kind == ActivationKind::ReluSquared)
    return x * maximum(g, T(0)) * maximum(g, T(0));
  return x * activate(activation, g);
}

/// x·act′(g).
template <typename T>
static T timesSlope(T x, Activation activation, T g) {
  switch (activation.kind) {
  case ActivationKind::Silu:
    return x * gatedSlope(g, T(activation.alpha) * g, T(activation.alpha));
  case ActivationKind::GeluTanh: {
    // Long before the rate overflows, its factor is 0.
    T rate = T(kGeluLinear) + T(3 * kGeluCubic) * square(g);
    return x * gatedSlope(g, geluArgument(g), minimum(rate, T(FLT_MAX)));
  }
  case ActivationKind::GeluErf:
    return x * (normalCdf(g) + allow(g * normalDensity(g), kAnyOrder));
  case ActivationKind::Relu:
    return x * indicator(g, [](float v) { return v > 0; });
  case ActivationKind::ReluSquared:
    return x * maximum(g, T(0)) * T(2);
  case ActivationKind::Sigmoid:
    return x * (sigmoid(g) * sigmoid(-g));
  }
  return NAN;
}

template <typename T>
void Ops<T>::activation(Activation activation, In x, Out y) {
  for (int64_t i = 0; i < y.size(); ++i)
    y.set(i, activate(activation, x[i]));
}

template <typename T>
void Ops<T>::activationBackward(Activation activation, In dy, In x, Out dx) {
  for (int64_t i = 0; i < dx.size(); ++i)
    dx.set(i, allow(timesSlope(dy[i], activation, x[i]), kAnyOrder));
}

template <typename T>
static T limitGate(Activation activation, T g) {
  return activation.hasLimit() ? minimum(g, T(activation.limit)) : g;
}

template <typename T>
static T limitUp(Activation activation, T u) {
  T limit = activation.limit;
  return plusOffset(activation.hasLimit() ? maximum(minimum(u, limit), -limit)
                                          : u,
                    activation.upOffset);
}

template <typename T>
void Ops<T>::gatedAct(Activation activation, In gate, In up, Out y) {
  for (int64_t i = 0; i < y.size(); ++i) {
    T g = limitGate(activation, gate[i]), u = limitUp(activation, up[i]);
    y.set(i, activation.roundActivation
                 ? u * roundTo(y.type, activate(activation, g))
                 : timesActivation(u, activation, g));
  }
}

template <typename T>
void Ops<T>::gatedActBackward(Activation activation, In dy, In gate, In up,
                              Out dgate, Out dup) {
  float limit = activation.limit;
  for (int64_t i = 0; i < dy.size(); ++i) {
    T g = limitGate(activation, gate[i]);
    T byGate = timesSlope(dy[i] * limitUp(activation, up[i]), activation, g);
    T byUp = timesActivation(dy[i], activation, g);
    if (activation.hasLimit()) {
      byGate = byGate * indicator(gate[i], [&](float v) { return v <= limit; });
      byUp = byUp *
             indicator(up[i], [&](float v) { return std::fabs(v) <= limit; });
    }
    dgate.set(i, allow(byGate, kAnyOrder));
    dup.set(i, allow(byUp, kAnyOrder));
  }
}

//===----------------------------------------------------------------------===//
// Shapes and sums
//===----------------------------------------------------------------------===//

template <typename T>
void Ops<T>::transpose(In x, Out y) {
  for (int64_t row = 0; row < x.rows; ++row)
    for (int64_t column = 0; column < x.columns; ++column)
      y.set(column, row, x(row, column));
}

template <typename T>
void Ops<T>::broadcast(In v, Out y) {
  for (int64_t row = 0; row < y.rows; ++row)
    for (int64_t column = 0; column < y.columns; ++column)
      y.set(row, column, v(v.rows == 1 ? 0 : row, v.columns == 1 ? 0 : column));
}

/// y is as wide as a row, or as a group.
template <typename T>
void Ops<T>::sumRows(In x, Out y) {
  std::vector<Sum<T>> sums(y.size());
  for (int64_t i = 0; i < x.size(); ++i)
    sums[i % y.size()].add(x[i]);
  for (int64_t column = 0; column < y.size(); ++column)
    y.set(column, sums[column].get());
}

template struct Ops<float>;
template struct Ops<Interval>;

} // namespace kiln::reference
