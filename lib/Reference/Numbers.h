//===- Numbers.h - The two kinds of number that the reference runs on -----===//
//
// Each op is written once, for a number type T. With T = float it gives the
// specified result. With T = Interval it gives every result that the numerical
// promise allows: IEEE operations map an interval's ends to the new ends, so an
// interval stays one value until a formula calls `allow`.
//
// With x = 3 and r = allow(0.5, one step), x*r is [1.4999999, 1.5000002], and
// rounding it to bf16 makes it the single value 1.5 again.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_REFERENCE_NUMBERS_H
#define KILN_LIB_REFERENCE_NUMBERS_H

#include "kiln/Runtime/Tensor.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace kiln::reference {

using runtime::ElementType;

/// The relative error of one rounding to f32.
constexpr double kRounding = 0x1p-24;

struct Tolerance {
  /// In units of kRounding.
  double roundings;
  /// By default, what flushing a subnormal to zero loses.
  double absolute = FLT_MIN;
};

/// Orders -0 before +0.
inline bool precedes(float a, float b) {
  return a < b || (a == b && std::signbit(a) && !std::signbit(b));
}

/// The f32 values from `low` to `high`; or just NaN; or anything, NaN included.
struct Interval {
  float low, high;

  Interval(float value = 0) : low(value), high(value) {}
  Interval(float low, float high) : low(low), high(high) {}
  static Interval anything() { return {NAN, INFINITY}; }

  bool isNaN() const { return std::isnan(high); }
  bool isAnything() const { return std::isnan(low) && !isNaN(); }
  bool isPoint() const {
    return isNaN() ||
           std::bit_cast<uint32_t>(low) == std::bit_cast<uint32_t>(high);
  }
  bool isFinite() const { return std::isfinite(low) && std::isfinite(high); }
  bool contains(float value) const {
    if (std::isnan(low))
      return isAnything() || std::isnan(value);
    return !std::isnan(value) && !precedes(value, low) &&
           !precedes(high, value);
  }
};

inline Interval hull(Interval a, Interval b) {
  if (std::isnan(a.low) || std::isnan(b.low))
    return a.isNaN() && b.isNaN() ? a : Interval::anything();
  return {std::min(a.low, b.low, precedes), std::max(a.high, b.high, precedes)};
}

/// f(x), for an f that is monotonic on each side of zero.
template <typename F>
float map(float x, F f) {
  return f(x);
}

template <typename F>
Interval map(Interval x, F f) {
  if (x.isPoint())
    return f(x.high);
  Interval result = hull(f(x.low), f(x.high));
  if (x.isAnything())
    result = hull(result, f(-INFINITY));
  if (x.isAnything() || std::signbit(x.low) != std::signbit(x.high))
    result = hull(result, hull(f(-0.0f), f(0.0f)));
  return result;
}

/// f(x, y), for an f that is such in each argument.
template <typename T, typename F>
T map(T x, T y, F f) {
  return map(x,
             [&](float a) { return map(y, [&](float b) { return f(a, b); }); });
}

inline Interval operator+(Interval a, Interval b) {
  if (a.isFinite() && b.isFinite())
    return {a.low + b.low, a.high + b.high};
  return map(a, b, std::plus<float>());
}
inline Interval operator-(Interval a) {
  return std::isnan(a.low) ? a : Interval(-a.high, -a.low);
}
inline Interval operator-(Interval a, Interval b) { return a + -b; }
inline Interval operator*(Interval a, Interval b) {
  return map(a, b, std::multiplies<float>());
}
inline Interval operator/(Interval a, Interval b) {
  return map(a, b, std::divides<float>());
}

template <typename T>
T square(T x) {
  return map(x, [](float v) { return v * v; });
}

/// A NaN wins.
template <typename T>
T maximum(T x, T y) {
  return map(x, y, [](float a, float b) {
    return std::isnan(b) || precedes(a, b) ? b : a;
  });
}

template <typename T>
T minimum(T x, T y) {
  return -maximum(-x, -y);
}

/// To nearest even. Narrow types saturate, and the others overflow to infinity.
template <typename T>
T roundTo(ElementType type, T x) {
  if (type == ElementType::F32 || getInfo(type).isIndex())
    return x;
  return map(x, [&](float v) {
    return runtime::decode(type, runtime::encode(type, v));
  });
}

/// Marks a step in which a kernel may be off by `tolerance`.
inline float allow(float x, Tolerance) { return x; }

inline Interval allow(Interval x, Tolerance tolerance) {
  auto move = [&](float end, double direction) -> float {
    if (!std::isfinite(end))
      return end;
    double error =
        std::fabs(end) * kRounding * tolerance.roundings + tolerance.absolute;
    return error ? end + direction * error : end;
  };
  return {move(x.low, -1), move(x.high, 1)};
}

/// A product that a kernel may fuse with the next sum, and so need not
/// overflow.
inline float fusable(float a, float b) { return a * b; }

inline Interval fusable(Interval a, Interval b) {
  Interval product = a * b;
  return a.isFinite() && b.isFinite() && !product.isFinite()
             ? Interval::anything()
             : product;
}

/// A sum that a kernel may form in any order.
template <typename T>
class Sum;

template <>
class Sum<float> {
public:
  void add(float term) { total += term; }
  float get() const { return total; }

private:
  double total = 0;
};

template <>
class Sum<Interval> {
public:
  void add(Interval term) {
    ++count;
    if (term.isFinite()) {
      low += term.low;
      high += term.high;
      magnitude += std::max(-term.low, term.high);
    } else {
      nonFinite = nonFinite + (term.isPoint() ? term : Interval::anything());
    }
  }

  /// The worst order of n terms loses n roundings of their magnitude. A kernel
  /// spreads them over threads and adds those in a tree, so that no term passes
  /// through more than about sqrt(n) additions.
  Interval get() const {
    double roundings = std::min<double>(count, 16 + std::sqrt(count));
    double error = magnitude * kRounding * roundings;
    bool mixedSigns =
        std::max(-low, high) < magnitude || high * nonFinite.high < 0;
    if (magnitude > FLT_MAX && mixedSigns && !nonFinite.isNaN())
      return Interval::anything();
    return Interval(error ? low - error : -0.0, high + error) +
           (nonFinite.isFinite() ? Interval(-0.0f) : nonFinite);
  }

private:
  int64_t count = 0;
  double low = 0, high = 0, magnitude = 0;
  Interval nonFinite;
};

/// Rounds once.
template <typename T>
T multiplyAdd(T x, T y, T z) {
  return map(x, y, [&](float a, float b) {
    return map(z, [&](float c) { return std::fma(a, b, c); });
  });
}

/// Rows and columns of numbers that `type` can hold. A scalar is 1x1, a tensor
/// of rank 1 is one row, and a mask holds 0 and 1.
template <typename T>
class Matrix {
public:
  Matrix() = default;
  Matrix(ElementType type, int64_t rows, int64_t columns)
      : type(type), rows(rows), columns(columns), low(rows * columns) {}

  int64_t size() const { return low.size(); }
  bool isExact() const { return high.empty(); }

  T operator[](int64_t index) const {
    if constexpr (std::is_same_v<T, Interval>)
      if (!isExact())
        return {low[index], high[index]};
    return low[index];
  }
  T operator()(int64_t row, int64_t column) const {
    return (*this)[row * columns + column];
  }

  /// Rounds to the matrix's type.
  void set(int64_t index, T value) {
    Interval rounded = roundTo(type, value);
    if (isExact() && !rounded.isPoint())
      high = low;
    low[index] = rounded.low;
    if (!isExact())
      high[index] = rounded.high;
  }
  void set(int64_t row, int64_t column, T value) {
    set(row * columns + column, value);
  }

  /// A matrix of zeros, which a back end may hold anything in place of.
  static Matrix unspecified(ElementType type, int64_t rows, int64_t columns) {
    Matrix matrix(type, rows, columns);
    matrix.isUnspecified.assign(rows, true);
    if constexpr (std::is_same_v<T, Interval>) {
      matrix.low.assign(matrix.size(), Interval::anything().low);
      matrix.high.assign(matrix.size(), Interval::anything().high);
    }
    return matrix;
  }
  bool isSpecified(int64_t row) const {
    return isUnspecified.empty() || !isUnspecified[row];
  }

  /// Makes row `places[i]` the `i`th of `part`.
  void scatter(const Matrix &part, llvm::ArrayRef<int64_t> places) {
    for (int64_t row = 0; row < part.rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        set(places[row], column, part(row, column));
      if (!isUnspecified.empty())
        isUnspecified[places[row]] = false;
    }
  }

  /// The reverse. `element` takes an index into the whole.
  void gather(llvm::ArrayRef<int64_t> places, auto element) {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column)
        set(row, column, element(places[row] * columns + column));
  }

  /// The tensor has this matrix's type, and its size from element `first` on.
  void assign(const runtime::Tensor &tensor, int64_t first = 0) {
    high = std::vector<float>();
    for (int64_t index = 0; index < size(); ++index)
      low[index] = tensor.get(first + index);
  }

  ElementType type = ElementType::F32;
  int64_t rows = 0, columns = 0;

private:
  std::vector<float> low;
  /// Empty while every element is a single value.
  std::vector<float> high;
  /// For each row, or empty.
  std::vector<bool> isUnspecified;
};

} // namespace kiln::reference

#endif // KILN_LIB_REFERENCE_NUMBERS_H
