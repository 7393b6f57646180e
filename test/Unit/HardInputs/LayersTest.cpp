//===- LayersTest.cpp - Positions, slots and samples that go astray -------===//

#include "Program.h"

using namespace kiln::hard;
using llvm::formatv;
using enum kiln::ElementType;

namespace {

Tensor makeIntegers(llvm::ArrayRef<int64_t> values) {
  Tensor tensor(I64, std::ssize(values));
  for (auto [i, value] : llvm::enumerate(values))
    tensor.setBits(static_cast<int64_t>(i), value);
  return tensor;
}

Tensor makeFilled(llvm::ArrayRef<int64_t> shape, float value) {
  Tensor tensor(BF16, shape);
  for (int64_t i = 0; i < tensor.getNumElements(); ++i)
    tensor.set(i, value);
  return tensor;
}

/// Both give `%k` the value of `%x`, where `%w` is the identity.
constexpr const char *kSources[] = {
    "arith.maximumf %x, %x : !x",
    "kernel.matmul %x, %w : (!x, tensor<64x64xbf16>) -> !x"};

Tensor makeIdentity() {
  return makeMatrix(BF16, 64, 64, [](int64_t r, int64_t c) { return r == c; });
}

/// Places 0 and 3 are the ends of four. The last would be 1 in 32 bits.
const std::vector<int64_t> kPlaces = {
    0, -1, 3, 4, INT64_MIN, INT64_MAX, (int64_t(1) << 32) + 1};

TEST(Layers, APositionOutsideTheTableGivesNaN) {
  for (const char *source : kSources) {
    Program program(formatv(R"(
      !x = tensor<?x64xbf16>
      !table = tensor<4x32xbf16>
      func.func @f(%x: !x, %w: tensor<64x64xbf16>, %table: !table,
                   %positions: tensor<?xi64>) -> !x {{
        %k = {0}
        %y = kernel.rope %k, %table, %positions head(64)
            : (!x, !table, tensor<?xi64>) -> !x
        return %y : !x
      })",
                            source));
    Tensor table = makeMatrix(BF16, 4, 32, [](int64_t position, int64_t i) {
      return i < 16 ? static_cast<float>(position) : 1;
    });
    Tensor y = program
                   .runAndSave({makeFilled({7, 64}, 2), makeIdentity(), table,
                                makeIntegers(kPlaces)})
                   .results[0];
    for (int64_t i = 0; i < y.getNumElements(); ++i) {
      int64_t position = kPlaces[i / 64], column = i % 64;
      if (column >= 32)
        ASSERT_EQ(y.get(i), 2) << i;
      else if (position == 0 || position == 3)
        ASSERT_EQ(y.get(i), 2 * position + (column < 16 ? -2 : 2)) << i;
      else
        ASSERT_TRUE(std::isnan(y.get(i))) << i;
    }
  }
}

TEST(Layers, ASlotOutsideTheCacheIsSkipped) {
  for (const char *source : kSources) {
    Program program(formatv(R"(
      !x = tensor<?x64xbf16>
      !cache = tensor<2x2x1x64xbf16>
      func.func @f(%x: !x, %w: tensor<64x64xbf16>, %cache: !cache,
                   %slots: tensor<?xi64>) -> !cache {{
        %k = {0}
        %new = kernel.cache_write %k, %cache, %slots
            : (!x, !cache, tensor<?xi64>) -> !cache
        return %new : !cache
      })",
                            source));
    Tensor x = makeMatrix(BF16, 7, 64, [](int64_t r, int64_t) { return r; });
    Tensor cache =
        program
            .runAndSave({x, makeIdentity(), makeFilled({2, 2, 1, 64}, -5),
                         makeIntegers(kPlaces)})
            .results[0];
    const float kSlots[] = {0, -5, -5, 2};
    for (int64_t i = 0; i < cache.getNumElements(); ++i)
      ASSERT_EQ(cache.get(i), kSlots[i / 64]) << i;
  }
}

// (1 + 2^-7)^2 is 1 + 2^-6 + 2^-14, and bf16 drops the last term.
TEST(Layers, RoundedProductsCancel) {
  for (auto [option, expected] :
       {std::pair("round_products", 0.0F), std::pair("", 0x1p-14F)}) {
    Program program(formatv(R"(
      !x = tensor<?x2xbf16>
      func.func @f(%x: !x, %table: tensor<1x2xbf16>,
                   %positions: tensor<?xi64>) -> !x {{
        %y = kernel.rope %x, %table, %positions head(2) {0}
            : (!x, tensor<1x2xbf16>, tensor<?xi64>) -> !x
        return %y : !x
      })",
                            option));
    RunResult result =
        program.runAndSave({makeRow(BF16, {1 + 0x1p-7, 1 + 0x1p-6}),
                            makeRow(BF16, {1 + 0x1p-7, 1}), makeIntegers({0})});
    EXPECT_EQ(result.results[0].get(0), expected) << option;
  }
}

// 2^127 times 2 is beyond f32, and the sums are 2^127 and 3·2^127.
TEST(Layers, TheCosinesProductIsExactIn16Bits) {
  Program program(R"(
    !x = tensor<?x2xbf16>
    func.func @f(%x: !x, %table: tensor<1x2xbf16>,
                 %positions: tensor<?xi64>) -> !x {
      %y = kernel.rope %x, %table, %positions head(2)
          : (!x, tensor<1x2xbf16>, tensor<?xi64>) -> !x
      return %y : !x
    })");
  RunResult result =
      program.runAndSave({makeRow(BF16, {0x1p127, 0x1p127}),
                          makeRow(BF16, {2, 1}), makeIntegers({0})});
  EXPECT_EQ(result.results[0].get(0), 0x1p127F);
  EXPECT_EQ(result.results[0].get(1), INFINITY);
}

TEST(Layers, EachSampleHasItsOwnScaleAndShift) {
  Program program(R"(
    !x = tensor<2x?x64xbf16>
    !sample = tensor<2x1x64xbf16>
    func.func @f(%x: !x, %scale: !sample, %shift: !sample) -> !x {
      %n = kernel.layer_norm %x eps(1.0e-12) : (!x) -> !x
      %scales = kernel.broadcast %scale : (!sample) -> !x
      %shifts = kernel.broadcast %shift : (!sample) -> !x
      %y = math.fma %n, %scales, %shifts : !x
      return %y : !x
    })");
  Tensor x(BF16, {2, 3, 64}), scale(BF16, {2, 1, 64}), shift = scale;
  for (int64_t i = 0; i < x.getNumElements(); ++i)
    x.set(i, i % 2 ? 1 : -1);
  for (int64_t i = 0; i < 128; ++i) {
    scale.set(i, i < 64 ? 2 : 3);
    shift.set(i, i < 64 ? 10 : 20);
  }
  Tensor y = program.runAndSave({x, scale, shift}).results[0];
  const float kValues[2][2] = {{8, 12}, {17, 23}};
  for (int64_t i = 0; i < y.getNumElements(); ++i)
    ASSERT_EQ(y.get(i), kValues[i / 192][i % 2]) << i;
}

} // namespace
