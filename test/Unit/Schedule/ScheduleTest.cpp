//===- ScheduleTest.cpp - Legality and choice, without IR -----------------===//

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Wgmma.h"

#include "gtest/gtest.h"

#include <cmath>
#include <map>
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

/// The columns that each thread of a row adds up, in its order.
std::map<int64_t, std::vector<int64_t>> dealColumns(const Tiling &tiling) {
  int64_t vector = tiling.vector[1],
          threads = tiling.lanes[1] * tiling.warps[1];
  int64_t perBlock = vector * threads * tiling.repeat[1];
  std::map<int64_t, std::vector<int64_t>> columns;
  for (int64_t column = 0; column < tiling.getSide(1); ++column)
    columns[column / perBlock * kMaxThreadsPerBlock + column / vector % threads]
        .push_back(column);
  return columns;
}

// The limits are CUDA's, and do not come from the checker that listed the
// candidates.
TEST(Schedule, EveryWidthGetsVariantsThatCanLaunchAndSumAlike) {
  int pairs = 0;
  for (auto [target, mostInCluster] : {std::pair("sm_80", 1), {"sm_90a", 8}}) {
    for (int64_t width :
         {2, 33, 576, 769, 5120, 16384, 65536, 131072, 1000003}) {
      SCOPED_TRACE(std::string(target) + ", width " + std::to_string(width));
      Variants variants = chooseVariants(getNorm(width), getGpu(target));
      ASSERT_FALSE(variants.list.empty());
      EXPECT_EQ(variants.list.back().maxM, 0);
      const auto &first = std::get<Tiling>(variants.list.front().schedule);
      for (const Variant &variant : variants.list) {
        const auto &tiling = std::get<Tiling>(variant.schedule);
        int64_t threads = 32 * tiling.warps[0] * tiling.warps[1];
        int64_t blocks = tiling.cluster[0] * tiling.cluster[1];
        int64_t elements =
            tiling.getSide(0) * tiling.getSide(1) / threads / blocks;
        EXPECT_EQ(tiling.lanes[0] * tiling.lanes[1], 32);
        EXPECT_LE(threads, 1024);
        EXPECT_LE(blocks, mostInCluster);
        // In f32, within a thread's registers and within an SM's.
        EXPECT_LT(elements, 255);
        EXPECT_LT(elements * threads, 65536);
        // A vector never reaches past the end of a row.
        EXPECT_EQ(width % tiling.vector[1], 0);
        EXPECT_EQ(tiling.lanes[1], first.lanes[1]);
        EXPECT_TRUE(dealColumns(tiling) == dealColumns(first));
        pairs += tiling != first;
      }
    }
  }
  EXPECT_GT(pairs, 0);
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
  const auto &few = std::get<Pipeline>(variants.list.front().schedule);
  const auto &many = std::get<Pipeline>(variants.list.back().schedule);
  EXPECT_TRUE(few.swapped);
  EXPECT_GE(many.tile[0] * many.tile[1], 128 * 128);
}

// A GEMM's time is a staircase, so a range that ends a step too late loses a
// whole wave. That must not happen, whatever the constants are.
TEST(Schedule, VariantsChangeWhereATileStopsFitting) {
  Problem swiglu = getSwiglu(5120, 1536);
  llvm::SmallVector<int64_t> ms;
  for (int64_t m = 130; m < 4096; m += 37)
    ms.push_back(m);
  std::vector<Schedule> all = listSchedules(swiglu, getGpu(), true);
  llvm::erase_if(all, [&](const Schedule &one) { return isFine(swiglu, one); });
  CostConstants other = kFitted;
  other.stepCycles *= 2;
  other.copyCyclesPerLine /= 2;
  for (const CostConstants &k : {kFitted, other}) {
    std::vector<double> best(ms.size(), INFINITY);
    for (const Schedule &schedule : all)
      for (auto [least, time] :
           llvm::zip(best, estimate(swiglu, schedule, getGpu(), ms, k)))
        least = std::min(least, time);
    auto variants = chooseAmong(swiglu, getGpu(), all, k);
    for (auto [m, least] : llvm::zip(ms, best)) {
      const Variant &variant = *llvm::find_if(
          variants, [m = m](const Variant &one) { return one.serves(m); });
      EXPECT_LT(estimate(swiglu, variant.schedule, getGpu(), m, k)[0],
                1.08 * least)
          << m;
    }
  }
}

// Without the fine pipelines, the first of these steps is over a third.
TEST(Schedule, FinePipelinesLowerTheStepsWithAFewMoreKernels) {
  Problem swiglu = getSwiglu(4096, 14336);
  Variants variants = chooseVariants(swiglu, getGpu());
  auto predict = [&](llvm::ArrayRef<Variant> list, int64_t m) {
    auto serves = [&](const Variant &one) { return one.serves(m); };
    return estimate(swiglu, llvm::find_if(list, serves)->schedule, getGpu(), m);
  };
  std::vector<Schedule> usual = listSchedules(swiglu, getGpu(), true);
  llvm::erase_if(usual, [&](auto &one) { return isFine(swiglu, one); });
  auto coarse = chooseAmong(swiglu, getGpu(), usual, kFitted);
  double mostGain = 0;
  for (int64_t m = 8; m <= 4096; m += 8) {
    double gain = predict(coarse, m) / predict(variants.list, m);
    EXPECT_GT(gain, 0.999) << m;
    mostGain = std::max(mostGain, gain);
  }
  EXPECT_GT(mostGain, 1.05);
  auto countFine = [](const Problem &problem) {
    Variants chosen = chooseVariants(problem, getGpu());
    return llvm::count_if(groupBySchedule(chosen.list), [&](auto &group) {
      return isFine(problem, chosen.list[group.front()].schedule);
    });
  };
  EXPECT_LE(countFine(swiglu), 10);
  // A short call has little to gain, and its program compiles no slower.
  EXPECT_EQ(countFine(getSwiglu(256, 256)), 0);
}

TEST(Schedule, ManyWavesThatOverflowL2GetTheShortestRing) {
  auto getStages = [](int64_t k, int64_t n) {
    Problem gated = getBlockwiseProduct(k, n);
    Products &products = *gated.products;
    products.lhs.format.scales->alignment = LineAlignment::Always;
    products.rhs.push_back(Multiplicand(products.rhs.front()));
    Variants variants = chooseVariants(gated, getGpu());
    return std::get<Pipeline>(variants.list.back().schedule).stages;
  };
  EXPECT_EQ(getStages(8192, 28672), wgmma::kMinStages);
  EXPECT_EQ(getStages(4096, 28672), 0);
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
