//===- StageTest.cpp - A GEMM's stage and its order of sums ---------------===//

#include "kiln/Schedule/SumOrder.h"
#include "kiln/Schedule/Wgmma.h"

#include "gtest/gtest.h"

using namespace kiln;

namespace {

const Gpu &getGpu() { return llvm::cantFail(findGpu("sm_90a")); }

/// Gate and up in blockwise FP8, with scales that lie as TMA wants them.
Problem getGateAndUp(LineAlignment alignment = LineAlignment::Always) {
  Multiplicand lhs = {{8, Scales{{1, 128}, 32, /*isKMajor=*/false, alignment}}};
  Multiplicand rhs = {{8, Scales{{128, 128}, 32, /*isKMajor=*/true}}};
  Problem problem;
  problem.extents = {Extent{1, 1}, Extent{14336}};
  problem.blocks = {{1, 1}};
  problem.products = Products{{4096}, lhs, {rhs, rhs}, /*promotes=*/true};
  return problem;
}

std::vector<int64_t> listBytes(const Stage &stage) {
  std::vector<int64_t> bytes;
  for (unsigned buffer : stage.listAll())
    bytes.push_back(stage.buffers[buffer].getBytes());
  return bytes;
}

const Pipeline kLarge = {.tile = {128, 128}, .warpgroups = 2};

TEST(Stage, CopiedScalesLieAsTheyDoInMemory) {
  GemmPlan plan = wgmma::plan(getGateAndUp(), kLarge, getGpu());
  EXPECT_EQ(plan.stage.shape.route, ScaleRoute::Copied);
  EXPECT_EQ(listBytes(plan.stage),
            (std::vector<int64_t>{16384, 32768, 512, 4, 4}));
  EXPECT_EQ(plan.stage.operands[2].buffer, 1U);
  EXPECT_EQ(plan.stage.operands[2].firstRow, 128);
  EXPECT_EQ(plan.stages, 4);
}

TEST(Stage, ScalesThatTmaCannotReadAreFedAndMultipliedOut) {
  Problem problem = getGateAndUp(LineAlignment::InAlignedCalls);
  EXPECT_EQ(wgmma::plan(problem, kLarge, getGpu()).stage.shape.route,
            ScaleRoute::Copied);
  GemmPlan plan = wgmma::plan(problem, kLarge, getGpu(), /*aligned=*/false);
  EXPECT_EQ(plan.stage.shape.route, ScaleRoute::Fed);
  EXPECT_EQ(listBytes(plan.stage),
            (std::vector<int64_t>{16384, 32768, 512, 512}));
}

TEST(Stage, TheCodesOfAllBlocksComeBeforeTheirScales) {
  Stage stage(
      *getGateAndUp().products,
      {.tile = {16, 64}, .depth = 2, .strip = 64, .route = ScaleRoute::Fed});
  EXPECT_EQ(listBytes(stage),
            (std::vector<int64_t>{2048, 8192, 8192, 2048, 8192, 8192, 64, 64,
                                  64, 64}));
  EXPECT_EQ(stage.getBytes(3, /*hasBarriers=*/true), 3 * (37120 + 16));
}

TEST(Stage, EachOperandTakesTheBitsOfItsOwnFormat) {
  Multiplicand narrow = {{4}};
  Products products = {{4096}, {{16}}, {narrow, narrow, narrow}};
  Stage stage(products, {.tile = {16, 128}, .joinsWeights = true});
  EXPECT_EQ(stage.getCodeBytes(/*side=*/0), 16 * 128);
  EXPECT_EQ(stage.getCodeBytes(/*side=*/1), 3 * 128 * 32);
  EXPECT_EQ(stage.operands[3].firstRow, 256);
}

TEST(SumOrder, OnlyTheCutsOfKChangeIt) {
  Problem problem = getGateAndUp();
  problem.products->k = {12 * 128};
  auto getOrder = [&](const Pipeline &p) { return getSumOrder(problem, p); };
  EXPECT_EQ(getOrder(kLarge),
            getOrder({.tile = {8, 64}, .swapped = true, .depth = 4}));
  EXPECT_NE(getOrder({.split = 2}), getOrder({}));
  // Three steps of four blocks are cut after the eighth block, not the sixth.
  EXPECT_EQ(getOrder({.split = 2}), getOrder({.depth = 2, .split = 2}));
  EXPECT_NE(getOrder({.split = 2}), getOrder({.depth = 4, .split = 2}));

  EXPECT_FALSE(getOrder({.split = 2}).dependsOnPlace);
  EXPECT_TRUE(getOrder({.split = 4}).dependsOnPlace);
  EXPECT_TRUE(
      getOrder({.multicast = {2, 1}, .splitTail = true}).dependsOnPlace);

  problem.isBatchInvariant = true;
  EXPECT_FALSE(getOrder({.split = 4}).dependsOnPlace);
}

} // namespace
