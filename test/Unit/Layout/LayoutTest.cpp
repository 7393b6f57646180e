//===- LayoutTest.cpp - Who holds what, on worked cases -------------------===//

#include "kiln/Layout/Layout.h"

#include "gtest/gtest.h"

using namespace kiln;

namespace {

Factor reg(int64_t size) { return {Owner::Register, size}; }
Factor thread(int64_t size, int64_t by) { return {Owner::Thread, size, by}; }
Factor block(int64_t size, int64_t by) { return {Owner::Block, size, by}; }

Layout getRowOf5120() { return {{}, {reg(5), thread(128, 1), reg(8)}}; }

TEST(Layout, PlacesRegistersInRuns) {
  Layout row = getRowOf5120();
  EXPECT_EQ(row.getShape(), (Pair{1, 5120}));
  EXPECT_EQ(row.getNumRegisters(), 40);
  EXPECT_EQ(row.getRun(1), 8);
  EXPECT_EQ(row.getRegisterOffset(1, 7), 7);
  EXPECT_EQ(row.getRegisterOffset(1, 8), 1024);
  EXPECT_EQ(row.getMaxThreadOffset(1), 127 * 8);
}

TEST(Layout, JoinsDigitsThatCountOn) {
  EXPECT_EQ(Layout({}, {thread(4, 32), thread(32, 1), reg(1)}),
            Layout({}, {thread(128, 1)}));
  EXPECT_NE(Layout({}, {thread(4, 64), thread(32, 1)}),
            Layout({}, {thread(128, 1)}));
}

TEST(Layout, ReducesByDroppingDigits) {
  EXPECT_EQ(getRowOf5120().reduce({1, 128}),
            Layout({}, {reg(5), thread(8, 16)}));
  EXPECT_EQ(getRowOf5120().reduce({1, 5120}), Layout());
  EXPECT_EQ(getRowOf5120().reduce({1, 2048}), std::nullopt);
}

TEST(Layout, KnowsTheAccumulatorOfWgmma) {
  Layout sums = Layout::accumulator({128, 256}, 2);
  EXPECT_EQ(sums.getNumRegisters(), 128);
  EXPECT_EQ(sums.getRegisterOffset(0, 1), 8);
  EXPECT_EQ(sums.getRegisterOffset(1, 2), 8);
  EXPECT_EQ(sums.part(1, 2), Layout::accumulator({128, 128}, 2));
  EXPECT_EQ(sums.part(0, 2), std::nullopt);
}

TEST(Layout, WidensOnlyWhereThereAreRegistersToTrade) {
  Layout sums = Layout::accumulator({64, 32}, 1);
  EXPECT_EQ(sums.widen(1, 8),
            Layout(sums.getFactors(0), {thread(4, 1), reg(8)}));
  EXPECT_EQ(sums.widen(1, 16), std::nullopt);
}

TEST(Layout, ScattersRowsBeforeColumns) {
  EXPECT_EQ(Layout::accumulator({64, 32}, 1).scatter(4),
            Layout({thread(4, 32), block(2, 2), thread(8, 4)},
                   {block(2, 1), reg(2), thread(4, 1), reg(2)}));
  EXPECT_EQ(getRowOf5120().scatter(2), std::nullopt);
}

TEST(Layout, CutsThreadsAtTheWarp) {
  EXPECT_EQ(splitAtWarp(thread(160, 1)),
            std::pair(thread(5, 32), thread(32, 1)));
  EXPECT_EQ(splitAtWarp(thread(48, 1)), std::nullopt);
}

} // namespace
