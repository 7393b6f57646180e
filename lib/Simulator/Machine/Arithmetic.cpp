//===- Arithmetic.cpp - Conversions and arithmetic as PTX defines them ----===//

#include "Instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

using namespace kiln::sim;

namespace {
struct Encoding {
  int bits;
  int fractionBits;
  int bias;
  uint32_t largestFinite;
  bool hasInfinity;

  uint32_t getSign() const { return 1U << (bits - 1); }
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

static uint32_t roundTo(Format format, double value) {
  const Encoding &encoding = kEncodings[static_cast<size_t>(format)];
  if (std::isnan(value))
    return encoding.getSign() - 1;
  uint32_t limit = encoding.largestFinite + (encoding.bits == 16);
  uint32_t sign = std::signbit(value) ? encoding.getSign() : 0;
  if (std::isinf(value))
    return sign | limit;

  int exponent = (std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023;
  exponent = std::max(exponent, 1 - encoding.bias);
  // In units of the last place. Adding 2^52 rounds to the nearest even integer,
  // and a carry out of the significand lands in the exponent.
  double units =
      std::fabs(value) * getPowerOfTwo(encoding.fractionBits - exponent);
  auto significand = static_cast<uint32_t>(units + 0x1p52 - 0x1p52);
  uint32_t magnitude =
      ((exponent + encoding.bias - 1) << encoding.fractionBits) + significand;
  return sign | std::min(magnitude, limit);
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
  float magnitude = maximum(std::fabs(a), std::fabs(b));
  return canonicalize(std::signbit(a) != std::signbit(b) ? -magnitude
                                                         : magnitude);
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
