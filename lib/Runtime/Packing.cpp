//===- Packing.cpp - Tensors to and from their declared layouts -----------===//

#include "kiln/Runtime/Packing.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <numeric>

using namespace llvm;

namespace kiln::runtime {

Placement Placement::get(ElementType type, ArrayRef<int64_t> shape,
                         const Layout &layout, int64_t extraStride) {
  Placement placement{type, Shape(shape), layout.columnMajor, 1, 1, 1};
  if (!shape.empty()) {
    placement.lines = product_of(shape.drop_back());
    placement.length = shape.back();
  }
  if (layout.columnMajor) {
    placement.lines = product_of(shape.drop_back(2)) * shape.back();
    placement.length = shape.end()[-2];
  }
  placement.stride =
      alignTo(placement.length + (layout.strided ? extraStride : 0),
              std::lcm(layout.pad, countPerByte(getInfo(type).bits)));
  placement.swizzled = layout.swizzled;
  placement.arranged = layout.arranged;
  return placement;
}

int64_t Placement::getByteSize() const {
  if (arranged != Arranged::No)
    return countArrangedBytes(*this);
  return alignTo(lines, swizzled ? kSwizzledLines : 1) * getPitch();
}

/// Whether elements lie otherwise than as the bytes of whole lines.
static bool isScattered(const Placement &placement) {
  return placement.swizzled || getInfo(placement.type).bits < 8;
}

/// Calls `visit` with each element's index in its tensor, its byte, its first
/// bit there, and the mask of a code.
template <typename Visitor>
static void forEachScattered(const Placement &placement, Visitor visit) {
  int64_t length = placement.length;
  // The lines of one matrix, if they are its columns.
  int64_t step = placement.columnMajor ? placement.shape.back() : 1;
  for (int64_t line = 0; line < placement.lines; ++line) {
    int64_t first = line / step * step * length + line % step;
    for (int64_t i = 0; i < length; ++i)
      if (placement.swizzled)
        visit(first + i * step,
              line / 128 * 128 * placement.stride + i / 4 * 512 +
                  line % 32 * 16 + line % 128 / 32 * 4 + i % 4,
              0, 0xFF);
      else
        visit(first + i * step, (line * placement.stride + i) / 2, i % 2 * 4,
              0xF);
  }
}

static void copyLines(uint8_t *to, int64_t toStride, const uint8_t *from,
                      int64_t fromStride, const Placement &placement) {
  int64_t width = getByteWidth(placement.type);
  for (int64_t line = 0; line < placement.lines && placement.length; ++line)
    std::memcpy(to + line * toStride * width, from + line * fromStride * width,
                placement.length * width);
}

std::vector<uint8_t> pack(const Tensor &tensor, const Placement &placement) {
  if (placement.arranged != Arranged::No)
    return arrange(pack(tensor, placement.getPlain()), placement);
  std::vector<uint8_t> bytes(placement.getByteSize(),
                             placement.swizzled ? 0 : kPoison);
  const uint8_t *from = tensor.getBytes().data();
  if (isScattered(placement)) {
    forEachScattered(placement,
                     [&](int64_t index, int64_t byte, int bit, int mask) {
                       bytes[byte] &= ~(mask << bit);
                       bytes[byte] |= (from[index] & mask) << bit;
                     });
    return bytes;
  }
  if (!placement.columnMajor) {
    copyLines(bytes.data(), placement.stride, from, placement.length,
              placement);
    return bytes;
  }
  int64_t width = getByteWidth(placement.type);
  int64_t rows = placement.length, columns = placement.shape.back();
  for (int64_t line = 0; line < placement.lines; line += columns)
    copyTransposed(bytes.data() + line * placement.stride * width,
                   placement.stride, from + line * rows * width, columns, rows,
                   columns, width);
  return bytes;
}

Expected<Tensor> unpack(ArrayRef<uint8_t> bytes, const Placement &placement) {
  int64_t width = getByteWidth(placement.type);
  int64_t padding =
      placement.swizzled ? 0 : placement.getPitch() - placement.getLineBytes();
  for (int64_t line = 0; line < placement.lines && padding; ++line)
    for (int64_t end = (line + 1) * placement.getPitch(),
                 offset = end - padding;
         offset < end; ++offset)
      if (bytes[offset] != kPoison)
        return makeError("the padding after {0} {1} was written, at byte {2}",
                         placement.columnMajor ? "column" : "row", line,
                         offset);

  Tensor tensor(placement.type, placement.shape);
  uint8_t *to = tensor.getBytes().data();
  if (isScattered(placement)) {
    forEachScattered(placement,
                     [&](int64_t index, int64_t byte, int bit, int mask) {
                       to[index] = bytes[byte] >> bit & mask;
                     });
    if (placement.swizzled && ArrayRef(pack(tensor, placement)) != bytes)
      return makeError("the padding of its swizzled tiles is not all zeros");
    return tensor;
  }
  if (!placement.columnMajor) {
    copyLines(to, placement.length, bytes.data(), placement.stride, placement);
    return tensor;
  }
  int64_t rows = placement.length, columns = placement.shape.back();
  for (int64_t line = 0; line < placement.lines; line += columns)
    copyTransposed(to + line * rows * width, columns,
                   bytes.data() + line * placement.stride * width,
                   placement.stride, columns, rows, width);
  return tensor;
}

} // namespace kiln::runtime
