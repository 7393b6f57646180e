//===- DriverTest.cpp - What the stand-in driver accepts and refuses ------===//

#include "DriverFixture.h"

#include <sys/resource.h>
#include <thread>

namespace kiln::sim {
namespace {

// From cuda.h.
enum Error {
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  InvalidHandle = 400,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchFailed = 719,
  CooperativeLaunchTooLarge = 720,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  InvalidClusterSize = 912,
  Unknown = 999,
};

/// Adds 1 to a word.
std::string getIncrement(const std::string &attributes = "") {
  return "llvm.func @k(%p: !llvm.ptr<1>) attributes {nvvm.kernel" + attributes +
         R"(} {
    %one = llvm.mlir.constant(1 : i32) : i32
    %old = llvm.atomicrmw add %p, %one monotonic : !llvm.ptr<1>, i32
    llvm.return
  })";
}

class Driver : public DriverFixture {
protected:
  int64_t count(const char *what) {
    return call<int64_t>("kilnSimCount", what);
  }
  int readWord(Handle address) { return download<int>(address, 1)[0]; }
  bool reported(const char *text) {
    return driver->getFault().find(text) != std::string::npos;
  }
};

TEST_F(Driver, PlaysSeveralDevices) {
  auto attribute = [&](int number, int device) {
    int value = 0;
    EXPECT_EQ(call("cuDeviceGetAttribute", &value, number, device), 0);
    return value;
  };
  EXPECT_EQ(attribute(16, 0), 6);
  EXPECT_EQ(attribute(75, 0) * 10 + attribute(76, 0), 90);
  EXPECT_EQ(attribute(75, 1) * 10 + attribute(76, 1), 89);
  int device = 0;
  EXPECT_EQ(call("cuDeviceGet", &device, 2), InvalidDevice);
}

TEST_F(Driver, RefusesBadSettings) {
  for (const char *devices : {"sm_91", "sm_90a:0", "sm_90a:many", ""}) {
    auto loaded = StandInDriver::load(devices, 0);
    EXPECT_TRUE(llvm::errorToBool(loaded.takeError())) << devices;
  }
}

TEST_F(Driver, ReusesContextHandlesButNotIds) {
  Handle first = create("cuCtxCreate_v2", 0U, 0);
  uint64_t firstId = 0, secondId = 0;
  ASSERT_EQ(call("cuCtxGetId", first, &firstId), 0);
  create("cuMemAlloc_v2", size_t{4});
  EXPECT_EQ(count("allocations"), 1);
  ASSERT_EQ(call("cuCtxDestroy_v2", first), 0);
  EXPECT_EQ(count("allocations"), 0);
  EXPECT_EQ(create("cuCtxGetCurrent"), context);

  Handle second = create("cuCtxCreate_v2", 0U, 0);
  ASSERT_EQ(call("cuCtxGetId", second, &secondId), 0);
  EXPECT_EQ(second, first);
  EXPECT_NE(secondId, firstId);
  ASSERT_EQ(call("cuCtxDestroy_v2", second), 0);
}

TEST_F(Driver, LaunchesInTheStreamsContextFromAnyThread) {
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  Handle stream = create("cuStreamCreate", 0U);
  std::thread([&] {
    EXPECT_EQ(launch(kernel, 1, 1, 0, 0, {&word}), InvalidContext);
    EXPECT_EQ(launch(kernel, 3, 1, 0, stream, {&word}), 0);
  }).join();
  EXPECT_EQ(readWord(word), 3);
  ASSERT_EQ(call("cuStreamDestroy_v2", stream), 0);
  EXPECT_EQ(launch(kernel, 1, 1, 0, stream, {&word}), InvalidHandle);
}

TEST_F(Driver, KeepsEachDeviceToItsOwnMemory) {
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  Handle other = create("cuCtxCreate_v2", 0U, 1);
  EXPECT_EQ(launch(kernel, 1, 1, 0, 0, {&word}), IllegalAddress);
  Map map;
  EXPECT_EQ(encode(&map, word, {16, 1}, {16, 1}, 0), NotSupported);
  ASSERT_EQ(call("cuCtxDestroy_v2", other), 0);
}

TEST_F(Driver, HugeAllocationsCostOnlyWhatIsTouched) {
  auto getPeakKiB = [] {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  Handle kernel = loadKernel(getIncrement());
  auto before = getPeakKiB();
  constexpr size_t bytes = size_t{12} << 30;
  Handle last = create("cuMemAlloc_v2", bytes) + bytes - 4;
  ASSERT_EQ(call("cuMemsetD32_v2", last, 41U, size_t{1}), 0);
  ASSERT_EQ(launch(kernel, 1, 1, 0, 0, {&last}), 0);
  EXPECT_EQ(readWord(last), 42);
  EXPECT_LT(getPeakKiB() - before, 100 << 10);
  EXPECT_EQ(call("cuMemsetD32_v2", last, 0U, size_t{2}), InvalidValue);
  EXPECT_EQ(call("cuMemAlloc_v2", &last, size_t{70} << 30), OutOfMemory);
}

TEST_F(Driver, AFaultSticksToItsContext) {
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  ASSERT_TRUE(driver->markUninitialized(word + 3, 1));
  EXPECT_FALSE(driver->markUninitialized(word + 3, 2));
  EXPECT_EQ(download<uint32_t>(word, 1)[0], 0xFF000000);
  EXPECT_EQ(launch(kernel, 1, 1, 0, 0, {&word}), 0);
  EXPECT_EQ(call("cuCtxSynchronize"), LaunchFailed);
  EXPECT_TRUE(reported("uninitialised read in kernel 'k'"));
  EXPECT_EQ(launch(kernel, 1, 1, 0, 0, {&word}), LaunchFailed);
}

TEST_F(Driver, FreedMemoryIsOutOfBounds) {
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  ASSERT_EQ(call("cuMemFree_v2", word), 0);
  EXPECT_EQ(call("cuMemFree_v2", word), InvalidValue);
  upload<int>({0});
  EXPECT_EQ(launch(kernel, 1, 1, 0, 0, {&word}), 0);
  EXPECT_EQ(call("cuCtxSynchronize"), IllegalAddress);
}

TEST_F(Driver, RefusesCubinsAndUnknownKernels) {
  Handle handle = 0;
  EXPECT_EQ(load("\177ELF", handle), InvalidImage);
  EXPECT_TRUE(reported("cannot run a cubin"));
  loadKernel(getIncrement());
  EXPECT_EQ(call("cuLibraryGetKernel", &handle, libraries[0], "j"), NotFound);
}

TEST_F(Driver, ChecksTheLimitsOfALaunch) {
  Handle word = upload<int>({0});
  Handle kernel = loadKernel(
      getIncrement(", nvvm.maxntid = array<i32: 64>, nvvm.cluster_dim = "
                   "array<i32: 2, 1, 1>"));
  int64_t launches = driver->getLaunchCount();
  EXPECT_EQ(launch(kernel, 0, 1, 0, 0, {&word}), InvalidValue);
  EXPECT_EQ(launch(kernel, 1U << 31, 1, 0, 0, {&word}), InvalidValue);
  EXPECT_EQ(launch(kernel, 2, 65, 0, 0, {&word}), InvalidValue);
  EXPECT_EQ(launch(kernel, 3, 1, 0, 0, {&word}), InvalidClusterSize);
  EXPECT_EQ(launch(kernel, 2, 1, 49153, 0, {&word}), InvalidValue);
  EXPECT_EQ(call("cuKernelSetAttribute", 8, 101377, kernel, 1), InvalidValue);
  EXPECT_EQ(call("cuKernelSetAttribute", 8, 101376, kernel, 1), 0);
  EXPECT_EQ(launch(kernel, 2, 1, 49153, 0, {&word}), InvalidValue);
  EXPECT_EQ(call("cuKernelSetAttribute", 8, 49153, kernel, 0), 0);
  EXPECT_EQ(launch(kernel, 2, 1, 49153, 0, {&word}), 0);
  EXPECT_EQ(driver->getLaunchCount(), launches + 1);
}

TEST_F(Driver, ACooperativeLaunchMustFit) {
  // CUlaunchAttribute and CUlaunchConfig.
  struct Attribute {
    int id = 2;
    alignas(8) std::array<int, 16> value{1};
  } cooperative;
  struct Config {
    std::array<unsigned, 7> sizes;
    Handle stream;
    Attribute *attributes;
    unsigned count;
  };
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  void *parameter = &word;
  auto launchTogether = [&](unsigned blocks) {
    Config config{{blocks, 1, 1, 1, 1, 1, 48 << 10}, 0, &cooperative, 1};
    return call("cuLaunchKernelEx", &config, kernel, &parameter, nullptr);
  };
  // Each of the 6 SMs has shared memory for 4 such blocks.
  EXPECT_EQ(launchTogether(25), CooperativeLaunchTooLarge);
  EXPECT_EQ(launchTogether(24), 0);
  EXPECT_EQ(readWord(word), 24);
}

TEST_F(Driver, ChecksTheLimitsOfATensorMap) {
  Handle data = create("cuMemAlloc_v2", size_t{4096});
  std::array<Map, 2> maps;
  void *map = maps.data();
  EXPECT_EQ(encode(map, data, {256, 16}, {128, 256}, 3), 0);
  EXPECT_EQ(encode(&maps[0].bytes[32], data, {256, 16}, {128, 8}, 3),
            InvalidValue);
  EXPECT_EQ(encode(map, data + 8, {256, 16}, {128, 8}, 3), InvalidValue);
  EXPECT_EQ(encode(map, data, {256, 0}, {128, 8}, 3), InvalidValue);
  EXPECT_EQ(encode(map, data, {248, 16}, {128, 8}, 3), InvalidValue);
  EXPECT_EQ(encode(map, data, {256, 16}, {128, 257}, 3), InvalidValue);
  EXPECT_EQ(encode(map, data, {256, 16}, {24, 8}, 0), InvalidValue);
  EXPECT_EQ(encode(map, data, {256, 16}, {128, 8}, 2), InvalidValue);
}

TEST_F(Driver, AGraphRunsOnlyWhenLaunched) {
  Handle kernel = loadKernel(getIncrement()), word = upload<int>({0});
  Handle stream = create("cuStreamCreate", 1U), graph = 0, parameter = word;
  ASSERT_EQ(call("cuStreamBeginCapture_v2", stream, 0), 0);
  ASSERT_EQ(launch(kernel, 2, 1, 0, stream, {&parameter}), 0);
  parameter = 0;
  ASSERT_EQ(call("cuStreamEndCapture", stream, &graph), 0);
  Handle executable = create("cuGraphInstantiateWithFlags", graph, uint64_t{0});
  ASSERT_EQ(call("cuGraphDestroy", graph), 0);
  EXPECT_EQ(readWord(word), 0);
  for (int expected : {2, 4}) {
    ASSERT_EQ(call("cuGraphLaunch", executable, stream), 0);
    EXPECT_EQ(readWord(word), expected);
  }
  ASSERT_EQ(call("cuGraphExecDestroy", executable), 0);
  EXPECT_EQ(count("graphs"), 0);
}

TEST_F(Driver, AllocatingOrWaitingEndsACapture) {
  Handle stream = create("cuStreamCreate", 1U), handle = 0;
  ASSERT_EQ(call("cuStreamBeginCapture_v2", stream, 0), 0);
  EXPECT_EQ(call("cuMemAlloc_v2", &handle, size_t{4}), CaptureUnsupported);
  EXPECT_EQ(call("cuStreamEndCapture", stream, &handle), CaptureInvalidated);
  ASSERT_EQ(call("cuStreamBeginCapture_v2", stream, 0), 0);
  EXPECT_EQ(call("cuStreamSynchronize", stream), CaptureUnsupported);
  EXPECT_EQ(call("cuStreamEndCapture", stream, &handle), CaptureInvalidated);
}

TEST_F(Driver, FailsOneCallOnRequest) {
  Handle address = 0;
  call<void>("kilnSimFailCall", "cuMemAlloc_v2", int64_t{2});
  for (int expected : {0, int{Unknown}, 0}) {
    EXPECT_EQ(call("cuCtxSynchronize"), 0);
    EXPECT_EQ(call("cuMemAlloc_v2", &address, size_t{4}), expected);
  }
  EXPECT_EQ(count("allocations"), 2);
  const char *name = nullptr;
  ASSERT_EQ(call("cuGetErrorName", int{Unknown}, &name), 0);
  EXPECT_STREQ(name, "CUDA_ERROR_UNKNOWN");
}

} // namespace
} // namespace kiln::sim
