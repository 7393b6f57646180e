//===- Comparison.cpp - One result against the reference ------------------===//

#include "kiln/Reference/Comparison.h"

#include "Ops.h"
#include "kiln/Reference/Reference.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/raw_ostream.h"

namespace kiln::reference {

using runtime::Tensor;

template <typename T>
void copy(const Tensor &from, Matrix<T> &to) {
  to.assign(from);
}
template void copy(const Tensor &, Matrix<float> &);
template void copy(const Tensor &, Matrix<Interval> &);

void copy(const Matrix<float> &from, Tensor &to) {
  for (int64_t i = 0; i < from.size(); ++i)
    to.set(i, from[i]);
}

static double distance(float a, float b) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) && std::isnan(b) ? 0 : INFINITY;
  return a == b ? 0 : std::fabs(double(a) - b);
}

static double boundOf(float expected, Interval allowed) {
  if (allowed.isAnything())
    return INFINITY;
  return std::max(distance(expected, allowed.low),
                  distance(expected, allowed.high));
}

/// The root mean square of the finite elements.
static double getTypicalSize(const Matrix<float> &x) {
  double squares = 0;
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i)
    if (std::isfinite(x[i])) {
      squares += double(x[i]) * x[i];
      ++count;
    }
  return count ? std::sqrt(squares / count) : 0;
}

Comparison compare(const Tensor &actual, const Matrix<float> &expected,
                   const Matrix<Interval> &allowed, bool isCodes) {
  constexpr uint32_t kNaNCode = 0x7F;
  Comparison result;
  result.elements = expected.size();
  int64_t worst = 0;
  double largestError = 0, values = 0, errors = 0, bounds = 0;
  double typical = getTypicalSize(expected);
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (!allowed.isSpecified(i / allowed.columns)) {
      --result.elements;
      continue;
    }
    float value = actual.get(i);
    result.exact += allowed[i].isPoint();
    result.differing += !Interval(expected[i]).contains(value);
    if (allowed[i].isAnything()) {
      ++result.unbounded;
      continue;
    }
    double error = distance(value, expected[i]);
    bool wrong = !allowed[i].contains(value) || (isCodes && std::isnan(value) &&
                                                 actual.getBits(i) != kNaNCode);
    if (result.passed() && (wrong || error > largestError)) {
      worst = i;
      largestError = error;
    }
    result.wrong += wrong;
    double bound = boundOf(expected[i], allowed[i]);
    // Where all values are 0, there is nothing to measure a bound against.
    double size = std::max<double>(typical, std::fabs(expected[i]));
    result.loose += !allowed[i].isPoint() &&
                    (std::isinf(bound) || (size > 0 && bound > size / 2));
    if (std::isfinite(expected[i] + error + bound)) {
      values += double(expected[i]) * expected[i];
      errors += error * error;
      bounds += bound * bound;
    }
  }
  if (values > 0) {
    result.relativeError = std::sqrt(errors / values);
    result.relativeBound = std::sqrt(bounds / values);
  }
  if (result.elements == 0)
    return result;

  result.worst = {{},
                  actual.get(worst),
                  expected[worst],
                  allowed[worst].low,
                  allowed[worst].high};
  for (int64_t size : llvm::reverse(actual.getShape())) {
    result.worst.index.insert(result.worst.index.begin(), worst % size);
    worst /= size;
  }
  return result;
}

Comparison compare(const Tensor &actual, const Expectation &expected) {
  int64_t size = actual.getNumElements();
  Matrix<float> values(ElementType::F32, 1, size);
  Matrix<Interval> allowed(ElementType::F32, 1, size);
  values.assign(expected.value);
  for (int64_t i = 0; i < size; ++i) {
    float value = values[i],
          bound = expected.bound ? expected.bound->get(i) : 0;
    if (std::isinf(bound))
      allowed.set(i, Interval::anything());
    else
      allowed.set(i, bound ? Interval(value - bound, value + bound) : value);
  }
  return compare(actual, values, allowed, /*isCodes=*/false);
}

std::optional<Tensor> getBound(const Tensor &expected,
                               const Matrix<Interval> &allowed) {
  if (allowed.isExact())
    return std::nullopt;
  Tensor bound(ElementType::F32, expected.getShape());
  for (int64_t i = 0; i < allowed.size(); ++i) {
    double exact = boundOf(expected.get(i), allowed[i]);
    float rounded = exact;
    bound.set(i, rounded < exact ? std::nextafter(rounded, INFINITY) : rounded);
  }
  return bound;
}

Outcome Comparison::getOutcome() const {
  int64_t unchecked = unbounded + loose;
  return std::max(inherited, !passed()                  ? Outcome::Failed
                             : 2 * unchecked > elements ? Outcome::NotChecked
                             : unchecked                ? Outcome::PartlyChecked
                                                        : Outcome::Ok);
}

std::string Comparison::format() const {
  constexpr const char *kOutcomes[] = {"ok", "partly checked", "NOT CHECKED",
                                       "FAILED"};
  std::string text;
  llvm::raw_string_ostream out(text);
  out << name << ": " << kOutcomes[int(getOutcome())] << ": ";
  if (!passed()) {
    out << wrong << " of " << elements
        << " elements are out of bounds; the first, [";
    llvm::interleaveComma(worst.index, out);
    out << llvm::format("], is %.9g and not %.9g", worst.actual,
                        worst.expected);
    if (!Interval(worst.low, worst.high).isPoint())
      out << llvm::format(" (allowed: %.9g to %.9g)", worst.low, worst.high);
    out << llvm::format("; relative error %.2g", relativeError);
  } else if (inherited == Outcome::Failed) {
    return text + "it was computed from a tensor that is out of bounds";
  } else if (exact == elements) {
    out << "error 0, bound 0; all " << elements << " elements are exact";
  } else {
    if (unbounded < elements)
      out << llvm::format(
          "error %.3g, bound %.3g; relative error %.2g, bound %.2g; ",
          distance(worst.actual, worst.expected),
          boundOf(worst.expected, {worst.low, worst.high}), relativeError,
          relativeBound);
    out << differing << " of " << elements << " elements differ";
  }
  if (unbounded)
    out << "; " << unbounded << " have no bound";
  if (loose)
    out << "; " << loose << " have a bound above half of their value";
  if (inherited != Outcome::Ok && inherited != Outcome::Failed)
    out << "; it was computed from a tensor that could not be checked in full";
  return text;
}

} // namespace kiln::reference
