//===- RoutersTest.cpp - Logits on which other routers have failed --------===//

#include "Program.h"

using namespace kiln::hard;
using llvm::formatv;
using enum kiln::ElementType;

namespace {

std::string getRouter(int64_t experts, llvm::StringRef type,
                      const char *options) {
  return formatv(R"(
    !logits = tensor<?x{0}x{1}>
    !ids = tensor<?x6xi32>
    !p = tensor<?x6xf32>
    func.func @f(%logits: !logits) -> (!ids, !p) {{
      %ids, %p = kernel.route %logits top(6) {2} : (!logits) -> (!ids, !p)
      return %ids, %p : !ids, !p
    })",
                 experts, type, options);
}

std::vector<int64_t> getIds(const Tensor &ids, int64_t row) {
  std::vector<int64_t> list;
  for (int64_t slots = ids.getShape()[1], j = 0; j < slots; ++j)
    list.push_back(ids.getInteger(row * slots + j));
  return list;
}

const std::vector<int64_t> kFirstSix = {0, 1, 2, 3, 4, 5};

struct Router {
  int64_t experts;
  kiln::ElementType type;
  const char *options;
};
constexpr Router kRouters[] = {{60, F16, "score(softmax)"},
                               {128, BF16, "score(softmax) normalize"},
                               {160, F32, "score(sqrt_softplus) groups(8, 3)"},
                               {896, F32, "score(sigmoid) normalize"}};

TEST(Routers, RowsOfNaNOrOfEqualLogitsTakeTheFirstExperts) {
  for (auto [experts, type, options] : kRouters) {
    Program program(getRouter(experts, kiln::getInfo(type).name, options));
    Tensor logits = kiln::runtime::makeRandom(type, {9, experts}, {});
    RunResult before = program.run({logits});
    const float kFills[] = {NAN, 1.5, -INFINITY, 0};
    for (auto [index, fill] : llvm::enumerate(kFills))
      for (int64_t e = 0; e < experts; ++e)
        logits.set((2 * index + 1) * experts + e,
                   fill == 0 && e < 3 ? -0.0F : fill);
    RunResult after = program.runAndSave({logits}, /*tolerance=*/1e-5);
    for (int64_t row = 0; row < 9; ++row) {
      if (row % 2)
        EXPECT_EQ(getIds(after.results[0], row), kFirstSix) << row << options;
      else
        for (int result : {0, 1})
          EXPECT_TRUE(sameBits(takeRows(after.results[result], row, 1),
                               takeRows(before.results[result], row, 1)));
    }
    for (int64_t m : {1, 300})
      EXPECT_EQ(
          getIds(program.run({Tensor(type, {m, experts})}).results[0], m - 1),
          kFirstSix);
  }
}

TEST(Routers, NaNRanksBelowMinusInfinity) {
  Program program(getRouter(7, "bf16", "score(sigmoid)"));
  RunResult run = program.runAndSave(
      {makeRow(BF16, {NAN, -INFINITY, 2, -NAN, INFINITY, 2, -1})}, 1e-6);
  EXPECT_EQ(getIds(run.results[0], 0),
            (std::vector<int64_t>{4, 2, 5, 6, 1, 0}));
  EXPECT_EQ(run.results[1].get(0), 1);
  EXPECT_EQ(run.results[1].get(4), 0);
}

/// The best expert of all is in a group that is dropped, and the bias changes
/// the order but not the weights.
TEST(Routers, GroupsCountTheirTwoBestAndWeightsHaveNoBias) {
  Program program(R"(
    !row = tensor<1x9xf32>
    func.func @f(%logits: !row, %b: tensor<9xf32>) -> (tensor<1x3xi32>, tensor<1x3xf32>) {
      %ids, %p = kernel.route %logits bias(%b) top(3) score(sqrt_softplus) groups(3, 2) normalize times(4.0)
          : (!row, tensor<9xf32>) -> (tensor<1x3xi32>, tensor<1x3xf32>)
      return %ids, %p : tensor<1x3xi32>, tensor<1x3xf32>
    })");
  // s is 20, 5, 5 | 13, 13, 5 | 6, 14, 5.
  Tensor logits = makeRow(F32, {400, 25, 25, 169, 169, 25, 36, 196, 25});
  Tensor bias = makeRow(F32, {0, 0, 0, 0, 0, 0, 9, -1, 0});
  bias.reshape({9});
  RunResult run = program.runAndSave({logits, bias});
  EXPECT_EQ(getIds(run.results[0], 0), (std::vector<int64_t>{6, 3, 4}));
  EXPECT_TRUE(sameBits(run.results[1], makeRow(F32, {0.75, 1.625, 1.625})));
}

} // namespace
