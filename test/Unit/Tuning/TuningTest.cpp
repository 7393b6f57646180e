//===- TuningTest.cpp - The tuning file, the choice and the check ---------===//

#include "kiln/Tuner/Measure.h"
#include "kiln/Tuner/Search.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace kiln::runtime;
using namespace kiln::tuning;

namespace {

/// The model runs "small" up to 64 rows and "large" above. Candidates "a" and
/// "b" sum as it does, and "other" does not.
Contest makeContest() {
  Contest contest;
  contest.candidates = {{"small"}, {"large"}, {"a"}, {"b"}, {"other", 1}};
  contest.model = {{0, 64}, {1, 0}};
  return contest;
}

/// The model takes 100.
Point measured(int64_t m, double a, double b, double other = 0) {
  return {m, true, 100, 0, {0, 0, a, b, other}};
}

std::string describe(const Contest &contest) {
  std::string text;
  for (const TunedVariant &variant : choose(contest).variants)
    text += variant.schedule +
            (variant.maxM ? " " + std::to_string(variant.maxM) + " " : "");
  return text;
}

TEST(Choice, KeepsTheModelWithinTheNoise) {
  Contest contest = makeContest();
  EXPECT_EQ(describe(contest), "small 64 large");
  contest.points = {measured(16, 99.5, 120), measured(512, 96, 0)};
  contest.points[1].noise = 0.05;
  EXPECT_EQ(describe(contest), "small 64 large");
}

TEST(Choice, ReplacesOnlyTheVariantThatWasBeaten) {
  Contest contest = makeContest();
  contest.points = {measured(512, 80, 90)};
  EXPECT_EQ(describe(contest), "small 64 a");
  EXPECT_DOUBLE_EQ(choose(contest).speedups[0], 1.25);
  contest.points = {measured(16, 95, 90)};
  EXPECT_EQ(describe(contest), "b 64 large");
}

TEST(Choice, SplitsARangeAtItsPoints) {
  Contest contest = makeContest();
  contest.points = {measured(128, 80, 90), measured(256, 110, 120),
                    measured(512, 95, 90), Point{1024}};
  EXPECT_EQ(describe(contest), "small 64 a 128 large 256 b 512 large");
}

TEST(Choice, AddsNoKernelForATinyGain) {
  Contest contest = makeContest();
  contest.points = {measured(128, 80, 90), measured(256, 80, 79.9)};
  EXPECT_EQ(describe(contest), "small 64 a");
}

TEST(Choice, NeverTakesACandidateThatFailedAnywhere) {
  Contest contest = makeContest();
  contest.points = {measured(128, 50, 90)};
  contest.candidates[2].failure = "it faulted at another m";
  EXPECT_EQ(describe(contest), "small 64 b");
}

TEST(Choice, ChangesTheOrderOfSumsEverywhereOrNowhere) {
  Contest contest = makeContest();
  contest.points = {measured(16, 0, 0, 130), measured(512, 95, 0, 80)};
  EXPECT_EQ(describe(contest), "small 64 a");
  contest.points = {measured(16, 0, 0, 102), measured(512, 95, 0, 80)};
  EXPECT_EQ(describe(contest), "other");
  contest.points = {measured(16, 0, 0, 80)};
  EXPECT_EQ(describe(contest), "other");
  contest.points.push_back({512});
  EXPECT_EQ(describe(contest), "small 64 large");
}

Tensor makeWave(ElementType type, float factor = 1) {
  Tensor tensor(type, {4096});
  for (int i = 0; i < 4096; ++i)
    tensor.set(i, factor * 64 * std::sin(float(i)));
  return tensor;
}

TEST(Check, AllowsRoundingAndNothingMore) {
  Tensor expected = makeWave(ElementType::BF16);
  EXPECT_TRUE(isClose(makeWave(ElementType::BF16, 1.004F), expected));
  EXPECT_FALSE(isClose(makeWave(ElementType::BF16, 1.05F), expected));
  for (float wrong : {0.0F, NAN, INFINITY}) {
    Tensor got = expected;
    got.set(1, wrong);
    EXPECT_FALSE(isClose(got, expected));
    EXPECT_FALSE(isClose(expected, got));
  }

  Tensor codes = makeWave(ElementType::F8E4M3FN), stepped = codes;
  stepped.setBits(1, codes.getBits(1) + 1);
  EXPECT_TRUE(isClose(stepped, codes));
  stepped.setBits(1, codes.getBits(1) + 8);
  EXPECT_FALSE(isClose(stepped, codes));
}

constexpr llvm::StringLiteral kFile = R"({"version": 1, "tunings": [
  {"fusion": "00ff", "target": "sm_90a", "entry": "f", "launch": 1, "variants": [
    {"max_m": 16, "schedule": "#kernel.tiling<>"},
    {"schedule": "#kernel.tiling<warps = [1, 2]>"}]}]})";

std::string getComplaint(llvm::StringRef from, llvm::StringRef to) {
  std::string text = kFile.str();
  text.replace(text.find(from), from.size(), to);
  return toString(TuningFile::parse(text).takeError());
}

TEST(TuningFile, NamesWhatIsWrong) {
  auto expect = [](const std::string &complaint, llvm::StringRef part) {
    EXPECT_NE(complaint.find(part), std::string::npos) << complaint;
  };
  EXPECT_EQ(getComplaint("{", "\xEF\xBB\xBF\r\n\t{"), "");
  expect(getComplaint("\"version\": 1", "\"version\": 2"), "has version 2");
  expect(getComplaint("tunings", "entries"), "make one with kernel-tune");
  expect(getComplaint("max_m", "maxm"), "tunings[0].variants[0].maxm");
  expect(getComplaint("16", "\"16\""), "tunings[0].variants[0].max_m");
  expect(getComplaint("16", "16, \"max_m\": 32"), "each key once");
  expect(getComplaint("16", "-1"), "expected a rising max_m");
  expect(getComplaint("#kernel.tiling<>", "[[[["), "expected a #kernel.tiling");
  expect(getComplaint("\"fusion\": \"00ff\",", ""), "tunings[0].fusion");
  expect(getComplaint("}]}]}", R"(}]}, {"fusion": "00ff", "target": "sm_90a",
             "variants": [{"schedule": "#kernel.tiling<>"}]}]})"),
         "tunings[1] repeats");
}

} // namespace
