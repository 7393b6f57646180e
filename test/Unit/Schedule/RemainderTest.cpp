//===- RemainderTest.cpp - How a launch's clusters are shared out ---------===//

#include "kiln/Schedule/Remainder.h"

#include "gtest/gtest.h"

using namespace kiln;

namespace {

/// Of gate and up in blockwise FP8.
Remainder getRemainder(int64_t rows) {
  Problem gated;
  gated.extents = {Extent{1, 1}, Extent{14336}};
  gated.blocks = {{1, 1}};
  gated.accesses = {{true, 2, {1, 1}, 1, {8, 8}}};
  Multiplicand weights = {{8, Scales{{128, 128}}}};
  gated.products =
      Products{{4096}, {{8, Scales{{1, 128}}}}, {weights, weights}, true};
  return {gated,
          {.warpgroups = 2, .remainder = rows},
          llvm::cantFail(findGpu("sm_90a"))};
}

// 448 whole tiles take four waves on 112 SMs as on 132, and the other 20 get
// through 112 short ones meanwhile.
TEST(Remainder, TakesTheSmsThatTheLastWaveLeaves) {
  Pair shares = getRemainder(16).share<int64_t>({448, 112}, 132);
  EXPECT_EQ(shares, (Pair{112, 19}));
}

TEST(Remainder, EachPartWithWorkGetsClustersWithinTheLimit) {
  for (int64_t rows : {8, 64}) {
    Remainder remainder = getRemainder(rows);
    for (int64_t clusters : {1, 2, 3, 7, 66, 132}) {
      for (int64_t bulk : {0, 1, 65, 66, 67, 448, 1 << 24}) {
        for (int64_t rest : {0, 1, 5, 112, 5000}) {
          Pair shares = remainder.share<int64_t>({bulk, rest}, clusters);
          SCOPED_TRACE(testing::Message()
                       << bulk << " and " << rest << " on " << clusters);
          EXPECT_EQ(shares[0] > 0, bulk > 0);
          EXPECT_EQ(shares[1] > 0, rest > 0);
          EXPECT_LE(shares[0] + shares[1], std::max<int64_t>(clusters, 2));
        }
      }
    }
  }
}

} // namespace
