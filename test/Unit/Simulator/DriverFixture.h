//===- DriverFixture.h - Calls the stand-in as a C program would ----------===//

#ifndef KILN_TEST_UNIT_SIMULATOR_DRIVERFIXTURE_H
#define KILN_TEST_UNIT_SIMULATOR_DRIVERFIXTURE_H

#include "kiln/Simulator/StandInDriver.h"

#include <array>
#include <gtest/gtest.h>
#include <optional>
#include <vector>

namespace kiln::sim {

/// Each test has a fresh context on device 0 of two.
class DriverFixture : public testing::Test {
protected:
  using Handle = uint64_t;
  struct alignas(64) Map {
    std::array<uint8_t, 128> bytes;
  };

  void SetUp() override {
    driver = llvm::cantFail(StandInDriver::load("sm_90a:6,sm_89", 0));
    ASSERT_EQ(call("cuInit", 0U), 0);
    context = create("cuCtxCreate_v2", 0U, 0);
  }
  void TearDown() override {
    for (Handle library : libraries)
      EXPECT_EQ(call("cuLibraryUnload", library), 0);
    EXPECT_EQ(call("cuCtxDestroy_v2", context), 0);
  }

  template <typename Result = int, typename... Arguments>
  Result call(const char *function, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(driver->find(function))(
        arguments...);
  }

  template <typename... Arguments>
  Handle create(const char *function, Arguments... arguments) {
    Handle handle = 0;
    EXPECT_EQ(call(function, &handle, arguments...), 0) << function;
    return handle;
  }

  int load(const std::string &image, Handle &library) {
    return call("cuLibraryLoadData", &library, image.c_str(), nullptr, nullptr,
                0U, nullptr, nullptr, 0U);
  }

  /// The kernel `@k` of a module given as text.
  Handle loadKernel(const std::string &text) {
    uint64_t size = text.size();
    std::string length(reinterpret_cast<char *>(&size), sizeof size);
    EXPECT_EQ(load("KILNSIM1" + length + text, libraries.emplace_back()), 0);
    return create("cuLibraryGetKernel", libraries.back(), "k");
  }

  int launch(Handle kernel, unsigned blocks, unsigned threads, unsigned shared,
             Handle stream, std::vector<void *> parameters) {
    return call("cuLaunchKernel", kernel, blocks, 1U, 1U, threads, 1U, 1U,
                shared, stream, parameters.data(), nullptr);
  }

  template <typename T>
  Handle upload(const std::vector<T> &values) {
    size_t bytes = values.size() * sizeof(T);
    Handle address = create("cuMemAlloc_v2", bytes);
    EXPECT_EQ(call("cuMemcpyHtoD_v2", address, values.data(), bytes), 0);
    return address;
  }

  template <typename T>
  std::vector<T> download(Handle address, size_t count) {
    std::vector<T> values(count);
    EXPECT_EQ(
        call("cuMemcpyDtoH_v2", values.data(), address, count * sizeof(T)), 0);
    return values;
  }

  /// A map of packed rows of bytes. `swizzle` is a CUtensorMapSwizzle.
  int encode(void *map, Handle address, std::array<uint64_t, 2> sizes,
             std::array<uint32_t, 2> box, unsigned swizzle) {
    std::array<uint32_t, 2> steps{1, 1};
    return call("cuTensorMapEncodeTiled", map, 0U, 2U, address, sizes.data(),
                sizes.data(), box.data(), steps.data(), 0U, swizzle, 0U, 0U);
  }

  std::optional<StandInDriver> driver;
  Handle context = 0;
  std::vector<Handle> libraries;
};

} // namespace kiln::sim

#endif // KILN_TEST_UNIT_SIMULATOR_DRIVERFIXTURE_H
