//===- Arranged.h - The layouts that are arranged for a GEMM --------------===//
//
// They are formats: once released, a name and a version keep their meaning.
// docs/formats.md defines them, and Arrange.inc produces them.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SUPPORT_ARRANGED_H
#define KILN_SUPPORT_ARRANGED_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln {

enum class Arranged : uint8_t {
  No,
  /// A weight's codes, in the order in which the tensor cores' threads take
  /// them.
  Codes,
  /// Its scales or zero points.
  Scales
};

/// In programs and in manifests.
inline constexpr std::array kArrangedNames = {"", "arranged_codes",
                                              "arranged_scales"};
constexpr const char *getName(Arranged arranged) {
  return kArrangedNames[static_cast<size_t>(arranged)];
}
/// Arranged::No for any other name.
constexpr Arranged findArranged(std::string_view name) {
  return name == getName(Arranged::Codes)    ? Arranged::Codes
         : name == getName(Arranged::Scales) ? Arranged::Scales
                                             : Arranged::No;
}
constexpr int64_t kArrangedVersion = 1;

/// A slab has this many lines of a weight. An arranged buffer holds whole
/// slabs, and lines of codes are padded to a multiple of it as well.
constexpr int64_t kSlabLines = 64;

/// Arranged scales are so bounded that a decoder may give the tensor cores the
/// weights divided by 2 to this power.
constexpr int kHeadroom = 16;

} // namespace kiln

#endif // KILN_SUPPORT_ARRANGED_H
