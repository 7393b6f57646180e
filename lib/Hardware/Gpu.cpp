//===- Gpu.cpp - Each GPU's features and limits, as data ------------------===//

#include "kiln/Hardware/Gpu.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kiln;

llvm::ArrayRef<Gpu> kiln::getKnownGpus() {
  constexpr int64_t mib = 1 << 20;
  // Limits agree with ptxas and with CUDA's cuda_occupancy.h. From 11.0 on, the
  // GPUs have clusters that Kiln leaves unused. Rates are those of the A100,
  // A10, AGX Orin, L40S, H100 SXM, B200, B300, AGX Thor, RTX 5090 and DGX
  // Spark; 8.8 borrows the Orin's.
  // clang-format off
  static const Gpu gpus[] = {
  // name       version exact  fp8    pdl    wgmma  cluster shared  threads blocks sms  l2         clock memory  mma   cuda
    {"sm_80",   8,  0,  false, false, false, false, 1,      166912, 2048,   32,    108, 40 * mib,  1410, 1.75e6, 1024},
    {"sm_86",   8,  6,  false, false, false, false, 1,      101376, 1536,   16,    72,  6 * mib,   1695, 0.52e6, 512},
    {"sm_87",   8,  7,  true,  false, false, false, 1,      166912, 1536,   16,    16,  4 * mib,   1300, 0.18e6, 1024},
    {"sm_88",   8,  8,  true,  false, false, false, 1,      101376, 1536,   16,    16,  4 * mib,   1300, 0.18e6, 1024, 13},
    {"sm_89",   8,  9,  false, true,  false, false, 1,      101376, 1536,   24,    142, 96 * mib,  2520, 0.75e6, 512},
    {"sm_90",   9,  0,  false, true,  true,  false, 8,      232448, 2048,   32,    132, 50 * mib,  1755, 3.0e6,  1280},
    {"sm_90a",  9,  0,  true,  true,  true,  true,  8,      232448, 2048,   32,    132, 50 * mib,  1755, 3.0e6,  2048},
    {"sm_100",  10, 0,  false, true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_100f", 10, 0,  false, true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_100a", 10, 0,  true,  true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_103",  10, 3,  false, true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_103f", 10, 3,  false, true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_103a", 10, 3,  true,  true,  true,  false, 8,      232448, 2048,   32,    148, 126 * mib, 1965, 7.0e6,  1024},
    {"sm_110",  11, 0,  false, true,  true,  false, 1,      232448, 1536,   24,    20,  32 * mib,  1575, 0.24e6, 1024, 13},
    {"sm_110f", 11, 0,  false, true,  true,  false, 1,      232448, 1536,   24,    20,  32 * mib,  1575, 0.24e6, 1024, 13},
    {"sm_110a", 11, 0,  true,  true,  true,  false, 1,      232448, 1536,   24,    20,  32 * mib,  1575, 0.24e6, 1024, 13},
    {"sm_120",  12, 0,  false, true,  true,  false, 1,      101376, 1536,   24,    170, 96 * mib,  2410, 1.6e6,  512},
    {"sm_120f", 12, 0,  false, true,  true,  false, 1,      101376, 1536,   24,    170, 96 * mib,  2410, 1.6e6,  512},
    {"sm_120a", 12, 0,  true,  true,  true,  false, 1,      101376, 1536,   24,    170, 96 * mib,  2410, 1.6e6,  512},
    {"sm_121",  12, 1,  false, true,  true,  false, 1,      101376, 1536,   24,    48,  24 * mib,  2410, 0.24e6, 512},
    {"sm_121f", 12, 1,  false, true,  true,  false, 1,      101376, 1536,   24,    48,  24 * mib,  2410, 0.24e6, 512},
    {"sm_121a", 12, 1,  true,  true,  true,  false, 1,      101376, 1536,   24,    48,  24 * mib,  2410, 0.24e6, 512},
  };
  // clang-format on
  return gpus;
}

llvm::Expected<const Gpu &> kiln::findGpu(llvm::StringRef name) {
  for (const Gpu &gpu : getKnownGpus())
    if (gpu.name == name)
      return gpu;
  auto names =
      llvm::map_range(getKnownGpus(), [](const Gpu &gpu) { return gpu.name; });
  return llvm::createStringError("unknown target '" + name +
                                 "'; the targets are " +
                                 llvm::join(names, ", "));
}
