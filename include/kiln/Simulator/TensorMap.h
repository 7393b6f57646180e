//===- TensorMap.h - The simulator's form of a CUtensorMap ----------------===//

#ifndef KILN_SIMULATOR_TENSORMAP_H
#define KILN_SIMULATOR_TENSORMAP_H

#include <array>
#include <cstdint>

namespace kiln::sim {

/// A tiled view of global memory. Dimension 0 is the fastest.
struct TensorMap {
  static constexpr uint64_t kMagic = 0x50414D544E4C494B; // "KILNTMAP"
  static constexpr unsigned kMaxRank = 5;

  uint64_t magic = kMagic;
  uint64_t address = 0;
  std::array<uint64_t, kMaxRank> sizes{};
  /// In bytes; the first is the size of an element.
  std::array<uint64_t, kMaxRank> strides{};
  std::array<uint16_t, kMaxRank> box{};
  uint16_t rank = 0;
  /// 0, 32, 64 or 128.
  uint16_t swizzleBytes = 0;
  std::array<uint16_t, 9> unused{};
};
static_assert(sizeof(TensorMap) == 128);

} // namespace kiln::sim

#endif // KILN_SIMULATOR_TENSORMAP_H
