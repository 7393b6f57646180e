//===- SharedBuffer.h - A matrix in shared memory -------------------------===//

#ifndef KILN_LAYOUT_SHAREDBUFFER_H
#define KILN_LAYOUT_SHAREDBUFFER_H

#include "kiln/Support/ElementType.h"

#include <algorithm>
#include <cstdint>

namespace kiln {

constexpr int64_t kBarrierBytes = 8;
/// Of what TMA writes.
constexpr int64_t kCopyAlignment = 128;
/// The 128-byte swizzle repeats after eight rows.
constexpr int64_t kSwizzleAlignment = 1024;

/// What a buffer takes of shared memory, for those who plan it and for those
/// who allocate it.
struct SharedBuffer {
  int64_t rows, columns, bits;
  bool isSwizzled;

  int64_t getRowBytes() const { return toBytes(bits, columns); }
  int64_t getBytes() const { return rows * getRowBytes(); }
  int64_t getAlignment() const {
    return isSwizzled ? kSwizzleAlignment
                      : std::min(kCopyAlignment, getBytes());
  }
};

} // namespace kiln

#endif // KILN_LAYOUT_SHAREDBUFFER_H
