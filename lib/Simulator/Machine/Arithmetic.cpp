//===- Arithmetic.cpp - Conversions and arithmetic as PTX defines them ----===//

#include "Instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

using namespace kiln::sim;

namespace {
struct Encoding {
  int bits;
  int fractionBits;
  int bias;
  uint32_t largestFinite;
  bool hasInfinity;

  constexpr uint32_t getSign() const { return 1U << (bits - 1); }
};
} // namespace

/// In the order of `Format`.
constexpr std::array<Encoding, 4> kEncodings{{{16, 10, 15, 0x7BFF, true},
                                              {16, 7, 127, 0x7F7F, true},
                                              {8, 3, 7, 0x7E, false},
                                              {8, 2, 15, 0x7B, true}}};

static float getNaN() { return std::bit_cast<float>(0x7FFFFFFF); }

static double getPowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

float ptx::widen(Format format, uint32_t bits) {
  if (format == Format::BF16)
    return std::bit_cast<float>(bits << 16);
  const Encoding &encoding = kEncodings[static_cast<size_t>(format)];
  uint32_t magnitude = bits & (encoding.getSign() - 1);
  float value = INFINITY;
  if (magnitude <= encoding.largestFinite) {
    // A subnormal number has the exponent of the smallest normal one.
    int exponent = std::max<int>(magnitude >> encoding.fractionBits, 1);
    uint32_t significand =
        magnitude - ((exponent - 1) << encoding.fractionBits);
    value = significand *
            getPowerOfTwo(exponent - encoding.bias - encoding.fractionBits);
  } else if (!encoding.hasInfinity || magnitude > encoding.largestFinite + 1) {
    return getNaN();
  }
  return bits & encoding.getSign() ? -value : value;
}

template <Format To, typename Real>
static uint32_t roundTo(Real value) {
  using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  constexpr Encoding to = kEncodings[static_cast<size_t>(To)];
  constexpr int fractionBits = std::numeric_limits<Real>::digits - 1;
  constexpr int dropped = fractionBits - to.fractionBits;
  constexpr Bits rebias = std::numeric_limits<Real>::max_exponent - 1 - to.bias;
  if (std::isnan(value))
    return to.getSign() - 1;

  Bits bits = std::bit_cast<Bits>(std::fabs(value)), magnitude;
  if (bits >> fractionBits > rebias) {
    // A carry out of the significand lands in the exponent.
    bits -= rebias << fractionBits;
    magnitude =
        (bits + (Bits{1} << (dropped - 1)) - 1 + (bits >> dropped & 1)) >>
        dropped;
  } else {
    // The last place of this power of two is the smallest subnormal number.
    constexpr Bits shift = (rebias + 1 + dropped) << fractionBits;
    magnitude =
        std::bit_cast<Bits>(std::fabs(value) + std::bit_cast<Real>(shift)) -
        shift;
  }
  return std::signbit(value) * to.getSign() |
         std::min<Bits>(magnitude, to.largestFinite + (to.bits == 16));
}

template <typename Real>
static uint32_t roundTo(Format format, Real value) {
  if (format == Format::BF16)
    return roundTo<Format::BF16>(value);
  if (format == Format::F16)
    return roundTo<Format::F16>(value);
  return format == Format::E4M3 ? roundTo<Format::E4M3>(value)
                                : roundTo<Format::E5M2>(value);
}

uint32_t ptx::narrow(Format format, float value) {
  return roundTo(format, value);
}

uint32_t ptx::fusedMultiplyAdd16(Format format, uint32_t a, uint32_t b,
                                 uint32_t c) {
  // The product is exact. If the sum is not, its last bit is made odd, so that
  // the second rounding sees on which side of a tie the true sum lies.
  double product = double{widen(format, a)} * widen(format, b);
  double addend = widen(format, c);
  double sum = product + addend;
  double fromAddend = sum - product;
  double error = (product - (sum - fromAddend)) + (addend - fromAddend);
  if (std::isfinite(sum) && error != 0 && !(std::bit_cast<uint64_t>(sum) & 1))
    sum = std::nextafter(sum, error > 0 ? HUGE_VAL : -HUGE_VAL);
  return roundTo(format, sum);
}

float ptx::canonicalize(float value) {
  return std::isnan(value) ? getNaN() : value;
}

float ptx::maximum(float a, float b) {
  if (std::isnan(a) || std::isnan(b))
    return getNaN();
  return a > b || (a == b && !std::signbit(a)) ? a : b;
}

float ptx::minimum(float a, float b) { return canonicalize(-maximum(-a, -b)); }

float ptx::maxNumber(float a, float b) {
  return maximum(std::isnan(a) ? b : a, std::isnan(b) ? a : b);
}

float ptx::minNumber(float a, float b) {
  return minimum(std::isnan(a) ? b : a, std::isnan(b) ? a : b);
}

float ptx::maxMagnitude(float a, float b) {
  // As integers, magnitudes have the same order, and NaN is above them all.
  constexpr uint32_t sign = 1U << 31;
  auto x = std::bit_cast<uint32_t>(a), y = std::bit_cast<uint32_t>(b);
  return canonicalize(
      std::bit_cast<float>(std::max(x & ~sign, y & ~sign) | ((x ^ y) & sign)));
}

float ptx::flushToZero(float value) {
  return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

float ptx::reciprocal(float value) { return 1 / value; }

float ptx::reciprocalRoot(float value) { return 1 / std::sqrt(double{value}); }

uint32_t ptx::permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    uint32_t byte = bytes >> (selector & 7) * 8 & 0xFF;
    if (selector & 8)
      byte = byte & 0x80 ? 0xFF : 0;
    result |= byte << 8 * i;
  }
  return result;
}
