//===- RoutingTest.cpp - Made-up choices of experts -----------------------===//

#include "kiln/Runtime/Routing.h"

#include "gtest/gtest.h"

#include <set>

using namespace kiln::runtime;
using Source = ExpertsInfo::Source;

static constexpr int64_t kExperts = 128, kSlots = 8;

static RandomRouting makeRouting(Source source, bool skewed) {
  ExpertsInfo info;
  info.count = info.choices = kExperts;
  info.slots = source == Source::Counts ? 0 : kSlots;
  info.source = source;
  return {info, skewed};
}

static std::vector<int64_t> countIds(const RandomRouting &routing,
                                     int64_t tokens, uint64_t seed) {
  Tensor ids =
      routing.makeSource(ElementType::I32, {tokens, kSlots}, tokens, seed);
  std::vector<int64_t> counts(kExperts);
  for (int64_t token = 0; token < tokens; ++token) {
    std::set<int64_t> own;
    for (int64_t slot = 0; slot < kSlots; ++slot)
      own.insert(ids.getInteger(token * kSlots + slot));
    EXPECT_EQ(own.size(), size_t(kSlots));
    for (int64_t id : own)
      ++counts.at(id);
  }
  return counts;
}

TEST(RandomRouting, SkewGivesTheBusiestExpertMostTokens) {
  EXPECT_NEAR(
      *llvm::max_element(countIds(makeRouting(Source::Ids, true), 1000, 1)),
      700, 50);
  EXPECT_LT(
      *llvm::max_element(countIds(makeRouting(Source::Ids, false), 1000, 1)),
      100);
}

TEST(RandomRouting, ExpectsAsManyExpertsAsCallsTouch) {
  for (bool skewed : {false, true}) {
    RandomRouting routing = makeRouting(Source::Ids, skewed);
    double touched = 0;
    for (uint64_t seed = 1; seed <= 50; ++seed)
      touched += kExperts - llvm::count(countIds(routing, 16, seed), 0);
    EXPECT_NEAR(touched / 50, routing.countTouched(16), 2) << skewed;
    EXPECT_NE(countIds(routing, 16, 1), countIds(routing, 16, 2));
  }
}

TEST(RandomRouting, CountsFitTheirSlabs) {
  RandomRouting routing = makeRouting(Source::Counts, true);
  Tensor counts = routing.makeSource(ElementType::I32, kExperts, 40, 1);
  int64_t rows = 0;
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    EXPECT_LE(counts.getInteger(expert), 40);
    rows += counts.getInteger(expert);
  }
  EXPECT_NEAR(rows, routing.countSlots(40), 0.5);
}
