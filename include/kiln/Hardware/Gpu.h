//===- Gpu.h - Each GPU's features and limits, as data --------------------===//

#ifndef KILN_HARDWARE_GPU_H
#define KILN_HARDWARE_GPU_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace kiln {

constexpr int64_t kWarpSize = 32;
constexpr int64_t kMaxThreadsPerBlock = 1024;
constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMaxRegistersPerThread = 255;
/// The widest load or store of one thread.
constexpr int64_t kMaxAccessBytes = 16;

/// A compilation target. Limits hold for every card of the target; rates are
/// those of its most common card, and only rank schedules.
struct Gpu {
  /// As ptxas spells it: "sm_90a".
  llvm::StringRef name;
  int major;
  int minor;
  /// Whether the cubin needs exactly this compute capability. Otherwise it
  /// also runs on later minor versions. One for an embedded GPU never does.
  bool exactVersion;

  bool hasFp8;
  bool hasDependentLaunch;
  /// wgmma, and with it the matmul skeleton that is fed by TMA.
  bool hasWarpgroupMma;
  /// 1 where there are no clusters.
  int64_t maxClusterSize;
  int64_t maxSharedBytesPerBlock;
  int64_t maxThreadsPerSm;
  int64_t maxBlocksPerSm;

  int64_t sms;
  int64_t l2Bytes;
  double cyclesPerMicrosecond;
  /// Sustained, not the data sheet's.
  double memoryBytesPerMicrosecond;
  /// Multiply-adds of 16-bit operands per SM and cycle; FP8 has twice as many.
  double mmaPerCycle;

  /// The major version of CUDA from which on ptxas knows the target.
  int firstCuda = 12;
};

llvm::ArrayRef<Gpu> getKnownGpus();

/// The error lists the known targets.
llvm::Expected<const Gpu &> findGpu(llvm::StringRef name);

} // namespace kiln

#endif // KILN_HARDWARE_GPU_H
