//===- Elementwise.cpp - The float ops of arith and math ------------------===//

#include "Ops.h"

#include "llvm/ADT/StringMap.h"

#include <array>
#include <functional>

namespace kiln::reference {

/// CUDA's math library is within 4 units in the last place for all of these,
/// and such a unit is up to two roundings.
constexpr Tolerance kLibrary{10};

/// `result` if `known`. Only an interval can leave a function's value open.
template <typename T>
static T onlyIf(bool known, T result) {
  if constexpr (std::is_same_v<T, Interval>)
    return known ? result : Interval::anything();
  return result;
}

static double widthOf(Interval x) {
  return x.isPoint() ? 0 : double(x.high) - x.low;
}

/// For sine and cosine, which move no faster than their argument.
template <typename T>
static T wave(T x, double (*f)(double)) {
  T ends = map(x, [&](float v) -> float { return f(v); });
  return allow(onlyIf(widthOf(x) < 2, ends), {0, widthOf(x) * widthOf(x)});
}

template <typename T>
static T tangent(T x) {
  Interval range = x;
  return onlyIf(range.isPoint() || (widthOf(x) < 1 && std::tan(range.low) <=
                                                          std::tan(range.high)),
                map(x, [](double v) -> float { return std::tan(v); }));
}

template <typename T>
static T power(T x, T y) {
  return onlyIf(
      Interval(y).isPoint() || Interval(x).low > 0,
      map(x, y, [](double a, double b) -> float { return std::pow(a, b); }));
}

template <typename T>
static T remainderOf(T x, T y) {
  Interval quotient =
      map(x, y, [](double a, double b) -> float { return std::trunc(a / b); });
  return onlyIf((Interval(x).isPoint() && Interval(y).isPoint()) ||
                    (quotient.isPoint() && std::fabs(quotient.low) < 0x1p23f),
                map(x, y, fmodf));
}

template <typename T>
static T copySign(T x, T y) {
  T result = map(x, y, copysignf);
  // Nothing fixes the sign of a NaN.
  if constexpr (std::is_same_v<T, Interval>)
    if (std::isnan(y.low))
      return hull(result, -result);
  return result;
}

/// The larger operand that is not a NaN.
template <typename T>
static T maxNumber(T x, T y) {
  return map(x, y, [](float a, float b) {
    return std::isnan(a) || precedes(a, b) ? b : a;
  });
}

/// `predicate` is one of cmpf's, such as "olt" or "une".
template <typename T>
static T compareBy(llvm::StringRef predicate, T x, T y) {
  bool unordered = predicate[0] == 'u' || predicate == "true";
  bool ordered = predicate == "ord" || predicate == "true";
  llvm::StringRef relation = predicate.drop_front();
  bool less = ordered || llvm::is_contained({"lt", "le", "ne"}, relation);
  bool equal = ordered || llvm::is_contained({"eq", "le", "ge"}, relation);
  bool greater = ordered || llvm::is_contained({"gt", "ge", "ne"}, relation);
  T result = map(x, y, [&](float a, float b) -> float {
    return a < b ? less : a > b ? greater : a == b ? equal : unordered;
  });
  if constexpr (std::is_same_v<T, Interval>)
    if (!x.isNaN() && !y.isNaN() && !(x.high < y.low) && !(y.high < x.low))
      return hull(result, float(equal));
  return result;
}

template <typename T>
static T choose(T condition, T x, T y) {
  return map(condition, [&](float c) { return c != 0 ? x : y; });
}

template <typename T>
using Function = std::function<T(T, T, T)>;

template <typename T>
static llvm::StringMap<Function<T>> listFunctions() {
  llvm::StringMap<Function<T>> all = {
      {"addf", [](T x, T y, T) { return x + y; }},
      {"subf", [](T x, T y, T) { return x - y; }},
      {"mulf", [](T x, T y, T) { return x * y; }},
      {"divf", [](T x, T y, T) { return x / y; }},
      {"remf", [](T x, T y, T) { return remainderOf(x, y); }},
      {"negf", [](T x, T, T) { return -x; }},
      {"maximumf", [](T x, T y, T) { return maximum(x, y); }},
      {"minimumf", [](T x, T y, T) { return minimum(x, y); }},
      {"maxnumf", [](T x, T y, T) { return maxNumber(x, y); }},
      {"minnumf", [](T x, T y, T) { return -maxNumber(-x, -y); }},
      {"extf", [](T x, T, T) { return x; }},
      {"truncf", [](T x, T, T) { return x; }},
      {"select", choose<T>},
      {"copysign", [](T x, T y, T) { return copySign(x, y); }},
      {"clampf",
       [](T x, T low, T high) { return maximum(minimum(x, high), low); }},
      {"fma", multiplyAdd<T>},
      {"sin", [](T x, T, T) { return allow(wave(x, sin), kLibrary); }},
      {"cos", [](T x, T, T) { return allow(wave(x, cos), kLibrary); }},
      {"tan", [](T x, T, T) { return allow(tangent(x), kLibrary); }},
      {"powf", [](T x, T y, T) { return allow(power(x, y), kLibrary); }},
      {"atan2", [](T x, T y, T) {
         auto angle = [](double a, double b) -> float { return atan2(a, b); };
         return allow(map(x, y, angle), kLibrary);
       }}};

  const std::pair<const char *, float (*)(float)> exact[] = {
      {"absf", fabsf},
      {"ceil", ceilf},
      {"floor", floorf},
      {"round", roundf},
      {"roundeven", nearbyintf},
      {"trunc", truncf},
      {"sqrt", sqrtf},
      {"isnan", [](float v) -> float { return std::isnan(v); }},
      {"isinf", [](float v) -> float { return std::isinf(v); }},
      {"isfinite", [](float v) -> float { return std::isfinite(v); }}};
  for (auto [name, f] : exact)
    all[name] = [f](T x, T, T) { return map(x, f); };

  const std::pair<const char *, double (*)(double)> approximate[] = {
      {"acos", acos},   {"acosh", acosh},
      {"asin", asin},   {"asinh", asinh},
      {"atan", atan},   {"atanh", atanh},
      {"cbrt", cbrt},   {"cosh", cosh},
      {"erf", erf},     {"erfc", erfc},
      {"exp", exp},     {"exp2", exp2},
      {"expm1", expm1}, {"log", log},
      {"log10", log10}, {"log1p", log1p},
      {"log2", log2},   {"sinh", sinh},
      {"tanh", tanh},   {"rsqrt", [](double v) { return 1 / std::sqrt(v); }}};
  for (auto [name, f] : approximate)
    all[name] = [f](T x, T, T) {
      return allow(map(x, [&](float v) -> float { return f(v); }), kLibrary);
    };

  for (const char *predicate :
       {"false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt",
        "uge", "ult", "ule", "une", "uno", "true"})
    all[predicate] = [=](T x, T y, T) { return compareBy(predicate, x, y); };
  return all;
}

template <typename T>
bool applyElementwise(llvm::StringRef name,
                      llvm::ArrayRef<const Matrix<T> *> operands,
                      Matrix<T> &y) {
  static const llvm::StringMap<Function<T>> kFunctions = listFunctions<T>();
  Function<T> f = kFunctions.lookup(name);
  if (name == "isnormal") {
    float least = operands[0]->type == ElementType::F16 ? 0x1p-14f : FLT_MIN;
    f = [=](T x, T, T) {
      T size = map(x, fabsf);
      return compareBy("oge", size, T(least)) *
             compareBy("olt", size, T(INFINITY));
    };
  }
  if (!f)
    return false;
  for (int64_t i = 0; i < y.size(); ++i) {
    std::array<T, 3> values = {};
    for (size_t operand = 0; operand < operands.size(); ++operand)
      values[operand] = (*operands[operand])[i];
    y.set(i, f(values[0], values[1], values[2]));
  }
  return true;
}

template bool applyElementwise(llvm::StringRef,
                               llvm::ArrayRef<const Matrix<float> *>,
                               Matrix<float> &);
template bool applyElementwise(llvm::StringRef,
                               llvm::ArrayRef<const Matrix<Interval> *>,
                               Matrix<Interval> &);

} // namespace kiln::reference
