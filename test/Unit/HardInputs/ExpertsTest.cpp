//===- ExpertsTest.cpp - Routings on which other kernels have failed ------===//

#include "Program.h"

using namespace kiln::hard;
using llvm::ArrayRef;
using llvm::formatv;
using enum kiln::ElementType;

namespace {

constexpr int64_t kWidth = 64, kExperts = 4;

/// `@f` maps a product over experts, and `@dense` is one such product.
std::string getExperts(int64_t slots, const char *options = "") {
  return formatv(R"(
    !x = tensor<?x64xbf16>
    !w = tensor<64x64xbf16>
    !ws = tensor<4x64x64xbf16>
    !ids = tensor<?x{0}xi64>
    !p = tensor<?x{0}xf32>
    func.func private @expert(%x: !x, %w: !w) -> !x {{
      %y = kernel.matmul %x, %w : (!x, !w) -> !x
      return %y : !x
    }
    func.func @f(%x: !x, %w: !ws {{kernel.layout = #kernel.layout<col_major>}, %ids: !ids, %p: !p) -> !x {{
      %y = kernel.experts @expert(%x, %w) ids(%ids) weights(%p) {1} : (!x, !ws, !ids, !p) -> !x
      return %y : !x
    })",
                 slots, options);
}

/// Expert e multiplies by `factors[e]`, and moves each column one to the right.
Tensor makeShifts(ArrayRef<float> factors) {
  Tensor w = makeMatrix(
      BF16, kExperts * kWidth, kWidth, [&](int64_t row, int64_t column) {
        return (row + 1) % kWidth == column ? factors[row / kWidth] : 0;
      });
  w.reshape({kExperts, kWidth, kWidth});
  return w;
}

float getX(int64_t row, int64_t column) {
  return static_cast<float>(1 + (row * 7 + column) % 23);
}

/// What those experts make of `getX`, given each row's total factor.
Tensor expectShifted(int64_t m, llvm::function_ref<float(int64_t)> factor) {
  return makeMatrix(BF16, m, kWidth, [&](int64_t row, int64_t column) {
    return factor(row) * getX(row, (column + kWidth - 1) % kWidth);
  });
}

TEST(Experts, SkippedSlotsAddNothingWhateverTheirWeights) {
  Program program(getExperts(2, "first(8)"));
  // The last two would be experts 1 and 2 if only 32 bits were read.
  const int64_t kIds[] = {
      8, -1, -1, -1, 7, 12, 11, 11, (1LL << 32) + 9, INT64_MIN + 10};
  Tensor ids(I64, {5, 2}), p(F32, {5, 2});
  for (auto [index, id] : llvm::enumerate(kIds)) {
    ids.setBits(index, id);
    p.set(index, id == 8 || id == 11 ? 1 : NAN);
  }
  RunResult run = program.runAndSave(
      {makeMatrix(BF16, 5, kWidth, getX), makeShifts({1, 2, 4, 8}), ids, p});
  const float kFactors[] = {1, 0, 0, 16, 0};
  EXPECT_TRUE(sameBits(run.results[0], expectShifted(5, [&](int64_t row) {
                         return kFactors[row];
                       })));
}

TEST(Experts, AllTokensMayGoToTheLastExpert) {
  Program program(getExperts(1));
  for (int64_t m : {17, 129, 513}) {
    auto fill = [&](kiln::ElementType type, float value) {
      return makeMatrix(type, m, 1, [=](int64_t, int64_t) { return value; });
    };
    RunResult run = program.runAndSave({makeMatrix(BF16, m, kWidth, getX),
                                        makeShifts({NAN, NAN, NAN, 2}),
                                        fill(I64, kExperts - 1), fill(F32, 1)});
    EXPECT_TRUE(
        sameBits(run.results[0], expectShifted(m, [](int64_t) { return 2; })));
  }
}

TEST(Experts, SlotsAddUpInF32) {
  Program program(getExperts(3));
  auto ones = [](int64_t, int64_t) { return 1.0F; };
  RunResult run = program.runAndSave(
      {makeMatrix(BF16, 1, kWidth, ones), makeShifts({256, 1, 1, 0}),
       makeRow(I64, {0, 1, 2}), makeRow(F32, {1, 1, 1})});
  EXPECT_TRUE(sameBits(
      run.results[0],
      makeMatrix(BF16, 1, kWidth, [](int64_t, int64_t) { return 258; })));
}

TEST(Experts, AGraphFollowsANewRouting) {
  Program program(getExperts(2));
  for (int64_t m : {3, 300}) {
    RunOptions options;
    options.replays = true;
    options.maxSms = 2;
    RunResult run = program.run(
        {makeMatrix(BF16, m, kWidth, getX), makeShifts({1, 2, 4, 8}),
         makeMatrix(I64, m, 2,
                    [](int64_t row, int64_t j) { return j ? 0 : 1 + row % 3; }),
         makeMatrix(F32, m, 2, [](int64_t, int64_t j) { return j ? 1 : 0.5; })},
        options);
    EXPECT_TRUE(sameBits(run.results[0], expectShifted(m, [](int64_t row) {
                           return 1 + (1 << row % 3);
                         })));
  }
}

TEST(Experts, CountsAreClampedAndLaterRowsMayHoldAnything) {
  Program program(R"(
    !x = tensor<?x64xbf16>
    !slabs = tensor<4x?x64xbf16>
    !ws = tensor<4x64x64xbf16>
    func.func private @expert(%x: !x, %w: tensor<64x64xbf16>) -> !x {
      %y = kernel.matmul %x, %w : (!x, tensor<64x64xbf16>) -> !x
      return %y : !x
    }
    func.func @f(%x: !slabs, %w: !ws, %n: tensor<4xi32>) -> !slabs {
      %y = kernel.experts @expert(%x, %w) counts(%n) : (!slabs, !ws, tensor<4xi32>) -> !slabs
      return %y : !slabs
    })");
  constexpr int64_t m = 70;
  const int64_t kFilled[] = {3, 0, m, 65};
  Tensor x =
      makeMatrix(BF16, kExperts * m, kWidth, [&](int64_t row, int64_t column) {
        return row % m < kFilled[row / m] ? getX(row % m, column) : NAN;
      });
  x.reshape({kExperts, m, kWidth});
  Tensor counts = makeRow(I32, {3, -5, 1e9, 65});
  counts.reshape({kExperts});
  Tensor y = program.run({x, makeShifts({1, 2, 4, 8}), counts}).results[0];
  y.reshape({kExperts * m, kWidth});
  for (int64_t e : {0, 2, 3})
    EXPECT_TRUE(
        sameBits(takeRows(y, e * m, kFilled[e]),
                 expectShifted(kFilled[e], [&](int64_t) { return 1 << e; })));
}

} // namespace
