//===- BundleTest.cpp - Calls on the stand-in driver, with planted faults -===//

#include "Expect.h"
#include "RepeatedRows.h"

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Simulator/StandInDriver.h"

#include <csignal>
#include <unistd.h>

using namespace llvm;
using namespace kiln::runtime;

namespace {

Device openStandIn() {
  must(kiln::sim::StandInDriver::load("sm_90a", 0));
  return must(Device::open());
}

class Calls : public testing::Test {
protected:
  Calls() {
    for (int64_t index = 0; index < x.getNumElements(); ++index)
      doubled.set(index, 2 * x.get(index));
  }

  Expected<RunResult> run(StringRef name, ArrayRef<Tensor> arguments) {
    return must(bundle.getEntry(name)).run(device, arguments, options);
  }

  Error repeat(StringRef name, const kiln::suite::RepeatedRows &plan,
               float bound = 0) {
    Case base;
    base.seeded["x"] = {};
    base.expected["y"] = doubled;
    base.bounds["y"] = Tensor(ElementType::F32, x.getShape());
    for (int64_t index = 0; index < x.getNumElements(); ++index)
      base.bounds["y"].set(index, bound);
    return checkRepeatedRows(device, must(bundle.getEntry(name)), base, plan);
  }

  Device device = openStandIn();
  Bundle bundle = must(Bundle::load(DOUBLING_MANIFEST));
  RunOptions options;
  Tensor x = makeRandom(ElementType::F32, {3, 64}, {}), doubled = x;
};

TEST_F(Calls, GiveTheSameInEveryMode) {
  options.keepRaw = true;
  for (int64_t extraStride : {0, 5})
    for (bool inPlace : {false, true}) {
      options.extraStride = extraStride;
      options.inPlace = inPlace;
      RunResult result = must(run("twice__right", x));
      EXPECT_EQ(result.results[0], doubled);
      EXPECT_EQ(result.raw[0].size(), size_t(3 * (64 + extraStride) * 4));
    }
  Tensor empty(ElementType::F32, {0, 64});
  EXPECT_EQ(must(run("twice__right", empty)).results[0], empty);
}

TEST_F(Calls, RefuseWrongArguments) {
  EXPECT_TRUE(failsWith(run("twice__right", {}), "takes 1 arguments, not 0"));
  EXPECT_TRUE(failsWith(run("twice__right", Tensor(ElementType::BF16, {3, 64})),
                        "argument 'x' is 3x64xbf16 but must be 3x64xf32"));
  options.flags = 1 << 20;
  EXPECT_TRUE(failsWith(run("twice__right", x), "flags"));
}

TEST_F(Calls, NoticeStrayWrites) {
  EXPECT_TRUE(failsWith(run("shifted", x), "buffer 'y': byte 768 was written"));
  EXPECT_TRUE(failsWith(run("clobbers", x), "the argument was written to"));
  options.extraStride = 4;
  EXPECT_TRUE(failsWith(run("shifted", x), "the padding after row 0"));
}

TEST_F(Calls, LeaveUnwrittenResultsNaN) {
  Tensor nine = makeRandom(ElementType::F32, {9, 64}, {});
  Tensor y = must(run("twice__stops", nine)).results[0];
  EXPECT_EQ(y.get(8 * 64 - 1), 2 * nine.get(8 * 64 - 1));
  EXPECT_EQ(y.getBits(8 * 64), UINT32_MAX);
}

TEST_F(Calls, RepeatedRowsShowFaultsThatOnlyLargeCallsHave) {
  must(repeat("twice__right", {3, 0, 0, {1, 3, 50}}));
  must(repeat("twice__right", {3, 1e-6, 7, {2, 50}}));
  must(repeat("twice__stops", {3, 0, 0, {8}}));
  EXPECT_TRUE(failsWith(repeat("twice__stops", {3, 0, 0, {8, 10}}),
                        "m = 10: result 'y': from line 6"));
  EXPECT_TRUE(failsWith(repeat("twice__triples", {3, 0.1, 0, {5}}),
                        "elements are wrong"));
  EXPECT_TRUE(failsWith(repeat("twice__triples", {3, 0.1, 0, {5}}, 100),
                        "relative error is 5.00e-01"));
}

TEST(Isolation, TheParentOutlivesAnyEnd) {
  int64_t sum = 0;
  auto isolate = [&](function_ref<Error()> end) {
    return runIsolated(
        [&](Send send) {
          send(json::Object{{"n", 7}}, 1);
          return end();
        },
        [&](const json::Object &message) { sum += *message.getInteger("n"); });
  };
  must(isolate([] { return Error::success(); }));
  EXPECT_TRUE(failsWith(isolate([] { return makeError("why"); }), "why"));
  EXPECT_TRUE(failsWith(
      isolate([] { return makeError("{0}", raise(SIGKILL)); }), "it crashed"));
  EXPECT_TRUE(failsWith(isolate([] { return makeError("{0}", pause()); }),
                        "time limit"));
  EXPECT_EQ(sum, 28);
}

} // namespace
