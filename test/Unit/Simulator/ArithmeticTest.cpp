//===- ArithmeticTest.cpp - The conversions against APFloat ---------------===//

#include "Simulator/Machine/Instructions.h"
#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <random>

using namespace kiln::sim;
using llvm::APFloat;

namespace {

constexpr auto kNearest = APFloat::rmNearestTiesToEven;

class Conversion : public testing::TestWithParam<Format> {
protected:
  static const llvm::fltSemantics &getSemantics() {
    const std::array all{&APFloat::IEEEhalf(), &APFloat::BFloat(),
                         &APFloat::Float8E4M3FN(), &APFloat::Float8E5M2()};
    return *all[static_cast<size_t>(GetParam())];
  }
  static unsigned getBits() { return APFloat::getSizeInBits(getSemantics()); }
  static APFloat decode(uint32_t code) {
    return {getSemantics(), llvm::APInt(getBits(), code)};
  }

  static uint32_t encode(const APFloat &value) {
    return value.isNaN() ? (1U << (getBits() - 1)) - 1
                         : value.bitcastToAPInt().getZExtValue();
  }

  static uint32_t round(float x) {
    float largest = APFloat::getLargest(getSemantics()).convertToFloat();
    APFloat value(getBits() == 8 ? std::clamp(x, -largest, largest) : x);
    bool inexact = false;
    value.convert(getSemantics(), kNearest, &inexact);
    return encode(value);
  }
};

TEST_P(Conversion, WidensEveryCode) {
  for (uint32_t code = 0; code < 1U << getBits(); ++code) {
    float value = ptx::widen(GetParam(), code);
    if (decode(code).isNaN())
      ASSERT_TRUE(std::isnan(value)) << code;
    else
      ASSERT_EQ(std::bit_cast<uint32_t>(value),
                std::bit_cast<uint32_t>(decode(code).convertToFloat()))
          << code;
  }
}

// Every value of the narrow formats, and every tie between two, has its low 12
// bits clear as an f32.
TEST_P(Conversion, RoundsEveryTieAndItsNeighbours) {
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (uint32_t bits : {(high << 12) - 1, high << 12, (high << 12) + 1}) {
      auto value = std::bit_cast<float>(bits);
      if (ptx::narrow(GetParam(), value) != round(value))
        FAIL() << std::hex << bits;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Conversion,
                         testing::Values(Format::F16, Format::BF16,
                                         Format::E4M3, Format::E5M2));

class HalfArithmetic : public Conversion {};

TEST_P(HalfArithmetic, FusedMultiplyAddRoundsOnce) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 200000; ++i) {
    uint16_t a = random(), b = random(), c = random();
    APFloat expected = decode(a);
    expected.fusedMultiplyAdd(decode(b), decode(c), kNearest);
    ASSERT_EQ(ptx::fusedMultiplyAdd16(GetParam(), a, b, c), encode(expected))
        << a << " " << b << " " << c;
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, HalfArithmetic,
                         testing::Values(Format::F16, Format::BF16));

} // namespace
