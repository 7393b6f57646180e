//===- Packing.cpp - Tensors to and from their declared layouts -----------===//

#include "kiln/Runtime/Packing.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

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
  placement.stride = alignTo(
      placement.length + (layout.strided ? extraStride : 0), layout.pad);
  return placement;
}

static void copyLines(uint8_t *to, int64_t toStride, const uint8_t *from,
                      int64_t fromStride, const Placement &placement) {
  int64_t width = getByteWidth(placement.type);
  for (int64_t line = 0; line < placement.lines && placement.length; ++line)
    std::memcpy(to + line * toStride * width, from + line * fromStride * width,
                placement.length * width);
}

std::vector<uint8_t> pack(const Tensor &tensor, const Placement &placement) {
  std::vector<uint8_t> bytes(placement.getByteSize(), kPoison);
  const uint8_t *from = tensor.getBytes().data();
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
  int64_t padding = (placement.stride - placement.length) * width;
  for (int64_t line = 0; line < placement.lines && padding; ++line)
    for (int64_t end = (line + 1) * placement.stride * width,
                 offset = end - padding;
         offset < end; ++offset)
      if (bytes[offset] != kPoison)
        return makeError("the padding after {0} {1} was written, at byte {2}",
                         placement.columnMajor ? "column" : "row", line,
                         offset);

  Tensor tensor(placement.type, placement.shape);
  uint8_t *to = tensor.getBytes().data();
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
