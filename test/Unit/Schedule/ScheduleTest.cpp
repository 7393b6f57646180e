//===- ScheduleTest.cpp - Legality and choice, without IR -----------------===//

#include "kiln/Schedule/Variants.h"
#include "kiln/Schedule/Wgmma.h"

#include "gtest/gtest.h"

#include <cmath>
#include <numeric>

using namespace kiln;

namespace {

const Gpu &getGpu(llvm::StringRef name = "sm_90a") {
  return llvm::cantFail(findGpu(name));
}

Problem getNorm(int64_t width) {
  int64_t vector = std::gcd(width, int64_t{8});
  Problem norm;
  norm.extents = {Extent{1, 1}, Extent{width}};
  norm.blocks = {{1, 1}, {1, kAll}};
  norm.reductions = {{{1, kAll}, true}};
  for (bool isStore : {false, true})
    norm.accesses.push_back({isStore, 2, {1, 1}, 1, {vector, vector}});
  norm.work = 5;
  return norm;
}

Problem getBlockwiseProduct(int64_t k, int64_t n) {
  Problem product;
  product.extents = {Extent{1, 1}, Extent{n}};
  product.blocks = {{1, 1}};
  product.accesses = {{true, 2, {1, 1}, 1, {8, 8}}};
  product.products =
      Products{{k}, {{8, Scales{{1, 128}}}}, {{{8, Scales{{128, 128}}}}}, true};
  return product;
}

Problem getSwiglu(int64_t k, int64_t n) {
  Problem swiglu = getBlockwiseProduct(k, n);
  Multiplicand weight = {{16}, /*isKMajor=*/false};
  swiglu.products = Products{{k}, {{16}}, {weight, weight}, false};
  return swiglu;
}

TEST(Schedule, EveryWidthGetsLegalVariantsThatSumAlike) {
  for (const char *target : {"sm_80", "sm_90a"}) {
    for (int64_t width : {2, 33, 576, 769, 5120, 65536, 131072, 1000003}) {
      Problem norm = getNorm(width);
      Variants variants = chooseVariants(norm, getGpu(target));
      ASSERT_FALSE(variants.list.empty()) << width;
      EXPECT_EQ(variants.list.back().maxM, 0);
      for (const Variant &variant : variants.list) {
        EXPECT_EQ(check(norm, variant.schedule, getGpu(target)), std::nullopt);
        EXPECT_EQ(
            checkSameSums(norm, variant.schedule, variants.list[0].schedule),
            std::nullopt);
      }
    }
  }
}

TEST(Schedule, ALongRowTakesAClusterOrElseALoop) {
  Problem norm = getNorm(65536);
  auto choose = [&](llvm::StringRef target) {
    return std::get<Tiling>(
        chooseVariants(norm, getGpu(target)).list.back().schedule);
  };
  EXPECT_GT(choose("sm_90a").getClusterSize(), 1);
  EXPECT_FALSE(loopsAlong(norm, choose("sm_90a"), 1));
  EXPECT_EQ(choose("sm_89").getClusterSize(), 1);
  EXPECT_TRUE(loopsAlong(norm, choose("sm_89"), 1));
}

TEST(Schedule, RowsAndSquareBlocksShareATileOnlyIfItIsSmall) {
  for (auto [width, fits] : {std::pair(128, true), std::pair(4096, false)}) {
    Problem both = getNorm(width);
    both.reductions.push_back({{128, 128}, false});
    EXPECT_EQ(!findObstacle(both), fits) << width;
  }
}

/// Reads rows, reduces `blocks` of them, and writes bytes in both orientations.
Problem getTransposer(Extent rows, int64_t width, llvm::ArrayRef<Pair> blocks) {
  Problem problem = getNorm(width);
  problem.extents[0] = rows;
  problem.blocks = {{1, 1}};
  problem.reductions.clear();
  for (Pair block : blocks) {
    for (auto [side, extent] : llvm::zip(block, problem.extents))
      if (!extent.isDynamic() && side >= extent.size)
        side = kAll;
    problem.blocks.push_back(block);
    problem.reductions.push_back({block, block[1] == kAll});
  }
  problem.accesses.push_back({true, 1, {1, 1}, 0, {16, 1}});
  return problem;
}

TEST(Schedule, WhateverMayFuseHasATiling) {
  const Pair blocks[] = {{1, kAll}, {1, 128},   {1, 48},  {128, 1},
                         {32, 32},  {128, 128}, {kAll, 1}};
  int accepted = 0;
  auto expectTilings = [&](const Problem &problem) {
    if (findObstacle(problem))
      return;
    ++accepted;
    for (const char *target : {"sm_90a", "sm_120a"})
      EXPECT_FALSE(listTilings(problem, getGpu(target), true).empty())
          << target << ": " << problem.extents[0].size << " by "
          << problem.extents[1].size << " in " << toString(problem.blocks[1])
          << " and " << toString(problem.blocks[2]) << ", parts "
          << problem.parts << " of " << toString(problem.partialBlock);
  };
  for (Extent rows : {Extent{1, 1}, Extent{100}, Extent{9001}})
    for (int64_t width : {3, 127, 500, 1000, 9001, 16383, 16384, 40000})
      for (auto [i, first] : llvm::enumerate(blocks))
        for (Pair second : llvm::drop_begin(blocks, i)) {
          Problem problem = getTransposer(rows, width, {first, second});
          expectTilings(problem);
          problem.parts = 256;
          for (Pair whole : {Pair{kAll, 1}, Pair{kAll, kAll}}) {
            problem.partialBlock = whole;
            expectTilings(problem);
          }
        }
  EXPECT_GT(accepted, 100);
}

TEST(Schedule, FewRowsStreamWeightsAndManyTakeLargeTiles) {
  Variants variants =
      chooseVariants(getBlockwiseProduct(14336, 4096), getGpu());
  EXPECT_TRUE(std::get<Pipeline>(variants.list.front().schedule).swapped);
  EXPECT_EQ(std::get<Pipeline>(variants.list.back().schedule).tile,
            (Pair{128, 256}));
}

TEST(Schedule, VariantsChangeWhereATileStopsFitting) {
  Problem swiglu = getSwiglu(5120, 1536);
  Variants variants = chooseVariants(swiglu, getGpu());
  // Each of these fills the SMs once, with tiles of 64, 80 and 96 rows.
  for (int64_t m : {11 * 64, 11 * 80, 11 * 96}) {
    const Variant &variant = *llvm::find_if(
        variants.list, [&](const Variant &one) { return one.serves(m); });
    EXPECT_EQ(std::get<Pipeline>(variant.schedule).tile, (Pair{m / 11, 128}));
  }
}

TEST(Schedule, StreamedWeightsGetAShortRing) {
  Problem swiglu = getSwiglu(12288, 5632);
  auto chosen = std::get<Pipeline>(
      chooseVariants(swiglu, getGpu()).list.front().schedule);
  Pipeline longest = chosen;
  longest.stages = 0;
  EXPECT_LT(wgmma::plan(swiglu, chosen, getGpu()).stages,
            wgmma::plan(swiglu, longest, getGpu()).stages);
}

TEST(Schedule, PredictionsAreFiniteAtTheLargestSizes) {
  for (const Problem &problem :
       {getNorm(INT32_MAX), getBlockwiseProduct(1 << 20, 1 << 20)})
    for (const Variant &variant : chooseVariants(problem, getGpu()).list)
      for (int64_t m : {0, 1, INT32_MAX}) {
        double time = estimate(problem, variant.schedule, getGpu(), m);
        EXPECT_TRUE(time > 0 && std::isfinite(time)) << m;
      }
}

TEST(Schedule, TooManyStagesAreRefusedWithTheMostThatFit) {
  Pipeline pipeline = {.tile = {128, 256}, .warpgroups = 2, .stages = 6};
  std::optional<std::string> why =
      check(getBlockwiseProduct(4096, 4096), pipeline, getGpu());
  ASSERT_TRUE(why);
  EXPECT_NE(why->find("at most 4 fit"), std::string::npos) << *why;
}

} // namespace
