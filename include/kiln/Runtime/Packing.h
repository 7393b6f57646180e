//===- Packing.h - Tensors to and from their declared layouts -------------===//

#ifndef KILN_RUNTIME_PACKING_H
#define KILN_RUNTIME_PACKING_H

#include "kiln/Runtime/Tensor.h"
#include "kiln/Support/Arranged.h"

namespace kiln::runtime {

/// A NaN in every element type that has one, so that padding which is read, or
/// a result which is not written, shows.
constexpr uint8_t kPoison = 0xFF;

/// A `kernel.layout`.
struct Layout {
  bool columnMajor = false;
  int64_t pad = 1;
  bool strided = false;
  bool swizzled = false;
  Arranged arranged = Arranged::No;

  bool operator==(const Layout &) const = default;
};

/// A tensor in memory: `lines` runs of `length` elements, `stride` elements
/// apart. A 3x5 tensor that is `col_major, pad = 4` has 5 lines of length 3,
/// with a stride of 4. A 2x3x5 tensor has 10 such lines. Elements of 4 bits
/// share a byte, the first in its low half, and every line starts on a byte.
struct Placement {
  ElementType type = ElementType::F32;
  Shape shape;
  bool columnMajor = false;
  int64_t lines = 0;
  int64_t length = 0;
  int64_t stride = 0;
  /// In tiles of 128 lines by 4, whose padding holds zeros.
  bool swizzled = false;
  Arranged arranged = Arranged::No;

  /// A strided layout gets `extraStride` more elements than it needs; the
  /// others ignore it.
  static Placement get(ElementType type, llvm::ArrayRef<int64_t> shape,
                       const Layout &layout, int64_t extraStride = 0);

  /// The same lines one after another, from which a weight is arranged.
  Placement getPlain() const;

  /// With the padding after the last line.
  int64_t getByteSize() const;
  /// From one line to the next, and of a line's elements.
  int64_t getPitch() const { return stride * getInfo(type).bits / 8; }
  int64_t getLineBytes() const { return (length * getInfo(type).bits + 7) / 8; }
};

/// The padding holds kPoison, or zeros in an arranged layout, which must be
/// able to hold the values.
std::vector<uint8_t> pack(const Tensor &tensor, const Placement &placement);

/// An error if the padding no longer holds kPoison.
llvm::Expected<Tensor> unpack(llvm::ArrayRef<uint8_t> bytes,
                              const Placement &placement);

// For an arranged `placement`. `plain` is a tensor as getPlain() places it.

int64_t countArrangedBytes(const Placement &placement);
/// The error names the first value that the layout cannot hold.
llvm::Error checkArrangeable(llvm::ArrayRef<uint8_t> plain,
                             const Placement &placement);
std::vector<uint8_t> arrange(llvm::ArrayRef<uint8_t> plain,
                             const Placement &placement);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_PACKING_H
