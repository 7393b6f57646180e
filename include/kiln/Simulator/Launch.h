//===- Launch.h - Runs a compiled kernel on the simulated device ----------===//

#ifndef KILN_SIMULATOR_LAUNCH_H
#define KILN_SIMULATOR_LAUNCH_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Simulator/GlobalMemory.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kiln::sim {

/// A kernel as host code: what one GPU thread does.
struct HostKernel {
  std::string name;
  void (*run)(const uint8_t *parameters) = nullptr;
  size_t stackBytes = 0;
  /// Whether it has strong accesses to global memory, by which one cluster may
  /// wait for another.
  bool communicates = false;
};

struct Launch {
  /// Sets `residentBlocks` from the threads and shared memory of a block.
  /// Registers might allow fewer, but only ptxas knows how many a kernel has.
  void placeOn(const Gpu &gpu, int64_t sms) {
    constexpr int64_t reservedBytes = 1024;
    int64_t warps = (threadsPerBlock + kWarpSize - 1) / kWarpSize;
    residentBlocks =
        sms *
        std::min({gpu.maxBlocksPerSm, gpu.maxThreadsPerSm / (warps * kWarpSize),
                  (gpu.maxSharedBytesPerBlock + reservedBytes) /
                      (sharedBytes + reservedBytes)});
  }

  uint32_t blocks = 1;
  uint32_t threadsPerBlock = 1;
  uint32_t blocksPerCluster = 1;
  uint32_t sharedBytes = 0;
  /// Laid out as the kernel's signature says.
  std::vector<uint8_t> parameters;
  /// Whether it may start before the stream's previous kernel has finished.
  bool dependent = false;
  /// How many blocks the GPU holds at once, when it does nothing else.
  uint64_t residentBlocks = 1;
  /// Whether all its blocks are resident together, for which they must fit.
  bool cooperative = false;
  /// Decides the order of clusters and threads, when copies complete, and how
  /// many blocks are resident.
  uint64_t seed = 0;
};

/// The launches of a stream that may still be running when a dependent launch
/// starts. Whatever else the stream does waits for them, and clears this.
using RunningLaunches = std::vector<std::shared_ptr<const Footprint>>;

enum class FaultKind {
  OutOfBounds,
  Misaligned,
  Uninitialized,
  Race,
  Divergence,
  Deadlock,
  AbsentBlock,
  DependentLaunch,
  IllegalInstruction,
};

struct Fault {
  FaultKind kind;
  /// A diagnostic of one or more lines, each starting with a source location.
  std::string message;
};

/// Runs the whole grid, or stops at the first fault. One launch runs at a time
/// in a process; others wait.
std::optional<Fault> runKernel(const HostKernel &kernel, const Launch &launch,
                               GlobalMemory &memory, RunningLaunches &running);

} // namespace kiln::sim

#endif // KILN_SIMULATOR_LAUNCH_H
