//===- TensorTest.cpp - Numbers, layouts, random data and comparison ------===//

#include "Expect.h"

#include "kiln/Runtime/Case.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>

using namespace llvm;
using namespace kiln::runtime;
using enum ElementType;

namespace {

const std::pair<ElementType, const fltSemantics &> kNarrowTypes[] = {
    {F16, APFloat::IEEEhalf()},
    {BF16, APFloat::BFloat()},
    {F8E4M3FN, APFloat::Float8E4M3FN()},
    {F8E5M2, APFloat::Float8E5M2()}};

Tensor makeTensor(ArrayRef<int64_t> shape, ArrayRef<float> values,
                  ElementType type = F32) {
  Tensor tensor(type, shape);
  for (auto [index, value] : enumerate(values))
    tensor.set(index, value);
  return tensor;
}

TEST(Numbers, EveryCodeDecodesAsAPFloatDoes) {
  for (auto [type, semantics] : kNarrowTypes) {
    unsigned bits = 8 * getByteWidth(type);
    for (uint32_t code = 0; code < 1u << bits; ++code) {
      float wanted = APFloat(semantics, APInt(bits, code)).convertToFloat();
      float value = decode(type, code);
      ASSERT_TRUE(std::isnan(wanted)
                      ? std::isnan(value)
                      : bit_cast<uint32_t>(value) == bit_cast<uint32_t>(wanted))
          << kiln::getInfo(type).name.str() << ' ' << code;
    }
  }
}

TEST(Numbers, EveryTieRoundsToEven) {
  for (auto [type, semantics] : kNarrowTypes)
    for (uint32_t code = 0; std::isfinite(decode(type, code + 1)); ++code) {
      float low = decode(type, code), high = decode(type, code + 1);
      float tie = low + (high - low) / 2;
      ASSERT_EQ(encode(type, low), code);
      ASSERT_EQ(encode(type, std::nextafter(tie, low)), code);
      ASSERT_EQ(encode(type, tie), code + code % 2);
      ASSERT_EQ(encode(type, std::nextafter(tie, high)), code + 1);
    }
}

TEST(Numbers, OnlyFp8Saturates) {
  EXPECT_EQ(decode(F8E4M3FN, encode(F8E4M3FN, 500)), 448);
  EXPECT_EQ(decode(F8E5M2, encode(F8E5M2, -INFINITY)), -57344);
  EXPECT_EQ(decode(F16, encode(F16, 1e6)), INFINITY);
  EXPECT_EQ(encode(F8E4M3FN, NAN), 0x7Fu);
  EXPECT_EQ(encode(BF16, -0.0f), 0x8000u);
}

TEST(Tensor, RefusesSizesThatCannotExist) {
  EXPECT_TRUE(failsWith(Tensor::create(F32, {-1}), "negative"));
  EXPECT_TRUE(failsWith(Tensor::create(F32, {1ll << 40, 1ll << 40}), "2^48"));
  EXPECT_TRUE(failsWith(Tensor::create(F32, {1ll << 45}), "this machine's"));
}

TEST(Packing, ColumnsArePaddedWithPoison) {
  Tensor tensor = makeTensor({3, 2}, {1, 2, 3, 4, 6, 8}, F8E4M3FN);
  Placement placement =
      Placement::get(F8E4M3FN, {3, 2}, {.columnMajor = true, .pad = 4});
  std::vector<uint8_t> bytes = pack(tensor, placement);
  EXPECT_EQ(bytes, (std::vector<uint8_t>{0x38, 0x44, 0x4C, 0xFF, //
                                         0x40, 0x48, 0x50, 0xFF}));
  bytes[7] = 0;
  EXPECT_TRUE(failsWith(unpack(bytes, placement), "padding after column 1"));
}

TEST(Packing, EveryLayoutRoundTrips) {
  for (ElementType type : {F32, BF16, F8E5M2})
    for (int64_t rows : {0, 1, 131})
      for (Layout layout : {Layout{}, Layout{true}, Layout{false, 16},
                            Layout{false, 1, true}, Layout{true, 4, true}}) {
        Tensor tensor = makeRandom(type, {rows, 67}, {});
        Placement placement = Placement::get(type, {rows, 67}, layout, 5);
        EXPECT_EQ(must(unpack(pack(tensor, placement), placement)), tensor);
      }
  EXPECT_EQ(Placement::get(F32, {2, 67}, {false, 1, true}, 5).stride, 72);
  EXPECT_EQ(Placement::get(F32, {2, 67}, {}, 5).stride, 67);
}

TEST(Random, HasTheStatedDistributions) {
  constexpr int64_t kCount = 20000;
  Tensor normal = makeRandom(F32, {kCount}, {.magnitude = 2});
  Tensor scales = makeRandom(BF16, {kCount}, {.positive = true});
  Tensor codes = makeRandom(F8E4M3FN, {kCount}, {.halfZeros = true});
  double sum = 0, squares = 0, zeros = 0;
  for (int64_t index = 0; index < kCount; ++index) {
    sum += normal.get(index);
    squares += normal.get(index) * normal.get(index);
    zeros += codes.get(index) == 0;
    ASSERT_TRUE(scales.get(index) >= 0.5 && scales.get(index) <= 1.5);
    ASSERT_TRUE(std::isfinite(codes.get(index)));
  }
  EXPECT_NEAR(sum / kCount, 0, 0.05);
  EXPECT_NEAR(squares / kCount, 4, 0.15);
  EXPECT_NEAR(zeros / kCount, 0.5, 0.015);
}

TEST(Random, DependsOnSeedAndIndexAlone) {
  Tensor few = makeRandom(BF16, {2, 8}, {.seed = 7});
  Tensor many = makeRandom(BF16, {9, 8}, {.seed = 7});
  EXPECT_TRUE(few.getBytes() == many.getBytes().take_front(32));
  EXPECT_NE(few, makeRandom(BF16, {2, 8}, {.seed = 8}));
}

TEST(Comparison, TellsNaNsAndZerosApartRightly) {
  Tensor expected = makeTensor({2, 2}, {NAN, 0, 1, 1});
  Tensor bound = makeTensor({1}, {0.25});
  auto check = [&](ArrayRef<float> values, const Tensor *allowed) {
    return checkTensor(makeTensor({2, 2}, values), expected, allowed);
  };
  must(check({-NAN, 0, 1, 1}, nullptr));
  must(check({NAN, -0.0f, 1.25, 1}, &bound));
  EXPECT_TRUE(failsWith(check({NAN, -0.0f, 1, 1}, nullptr), "row 0, column 1"));
  EXPECT_TRUE(failsWith(check({NAN, 0, 1.5, NAN}, &bound), "2 of 4 elements"));
  EXPECT_TRUE(failsWith(check({0, 0, 1, 1}, &bound), "row 0, column 0"));
}

} // namespace
