//===- Tensor.h - Tensors in host memory ----------------------------------===//

#ifndef KILN_RUNTIME_TENSOR_H
#define KILN_RUNTIME_TENSOR_H

#include "kiln/Support/ElementType.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln::runtime {

using kiln::ElementType;

/// In host memory, where an element of fewer than 8 bits has a byte to itself.
constexpr int64_t getByteWidth(ElementType type) {
  return (getInfo(type).bits + 7) / 8;
}

/// Exact, but for integers beyond 2^24.
float decode(ElementType type, uint64_t bits);
/// Rounds to nearest even. bf16 and f16 overflow to infinity, and the other
/// types saturate. A code without NaN takes its largest float, or its lowest
/// integer.
uint64_t encode(ElementType type, float value);

using Shape = llvm::SmallVector<int64_t, 4>;

/// "4x128xbf16".
std::string formatType(llvm::ArrayRef<int64_t> shape, ElementType type);

/// The size of a packed tensor; an error if a dimension is negative or the
/// size passes 2^48 bytes.
llvm::Expected<int64_t> getByteSize(llvm::ArrayRef<int64_t> shape,
                                    ElementType type);

/// Elements in logical row-major order, whatever layout a program declares.
class Tensor {
public:
  Tensor() : Tensor(ElementType::F32, {0}) {}
  /// All zeros.
  Tensor(ElementType type, llvm::ArrayRef<int64_t> shape);
  /// The same for a shape that a user chose: refuses what this machine's
  /// memory cannot hold.
  static llvm::Expected<Tensor> create(ElementType type,
                                       llvm::ArrayRef<int64_t> shape);

  ElementType getElementType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getNumElements() const { return bytes.size() / getByteWidth(type); }
  llvm::ArrayRef<uint8_t> getBytes() const { return bytes; }
  llvm::MutableArrayRef<uint8_t> getBytes() { return bytes; }
  /// "4x128xbf16".
  std::string formatType() const { return runtime::formatType(shape, type); }

  uint64_t getBits(int64_t index) const;
  void setBits(int64_t index, uint64_t bits);
  /// Of i32 or i64.
  int64_t getInteger(int64_t index) const;
  float get(int64_t index) const { return decode(type, getBits(index)); }
  void set(int64_t index, float value) { setBits(index, encode(type, value)); }

  /// Files hold 4-bit codes and E8M0 scales as U8, one to a byte. Gives such a
  /// tensor the type `wanted`, and leaves any other as it is. An error if a
  /// byte is no code.
  llvm::Error takeAsCodes(ElementType wanted);

  /// The number of elements must stay the same.
  void reshape(llvm::ArrayRef<int64_t> newShape);
  /// Of rank 2.
  Tensor transposed() const;

  /// Bit for bit.
  bool operator==(const Tensor &) const = default;

private:
  ElementType type;
  Shape shape;
  std::vector<uint8_t> bytes;
};

/// Writes the transpose of a `rows` by `columns` matrix. The strides are in
/// elements of `width` bytes.
void copyTransposed(uint8_t *to, int64_t toStride, const uint8_t *from,
                    int64_t fromStride, int64_t rows, int64_t columns,
                    int64_t width);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_TENSOR_H
