//===- ElementType.h - The one table of element types ---------------------===//
//
// Free of MLIR, so that every folder can use it. kiln/Dialect/ElementTypes.h
// finds the row of an MLIR type.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SUPPORT_ELEMENTTYPE_H
#define KILN_SUPPORT_ELEMENTTYPE_H

#include "llvm/ADT/StringRef.h"

#include <cassert>
#include <cstdint>
#include <string>

namespace kiln {

enum class ElementType {
  F32,
  F16,
  BF16,
  F8E4M3FN,
  F8E5M2,
  F4E2M1FN,
  F8E8M0FNU,
  I64,
  I32,
  I8,
  U8,
  U4
};

enum class ElementKind {
  /// Ops compute on it.
  Float,
  /// A narrow float that holds quantized data.
  FloatCode,
  /// A scale that is an exponent alone, with no sign and no zero.
  PowerOfTwo,
  SignedInteger,
  UnsignedInteger
};

/// What a format holds besides finite numbers.
enum class NonFinite { None, NaN, NaNAndInfinity };

struct ElementInfo {
  ElementType type;
  /// In MLIR and in manifests.
  llvm::StringLiteral name;
  /// In safetensors; empty if that format has no such type.
  llvm::StringLiteral storedName;
  /// What a pointer to it points at in C; void if C has no such type.
  llvm::StringLiteral cName;
  int bits;
  ElementKind kind;
  /// The largest finite value; for i64, the nearest double.
  double largest;
  /// Of a float, without the leading one.
  int mantissaBits = 0;
  int exponentBias = 0;
  NonFinite nonFinite = NonFinite::None;

  constexpr bool isFloat() const { return kind == ElementKind::Float; }
  constexpr bool isInteger() const {
    return kind == ElementKind::SignedInteger ||
           kind == ElementKind::UnsignedInteger;
  }
  constexpr bool isFP8() const {
    return kind == ElementKind::FloatCode && bits == 8;
  }
  /// Whether it holds ids, counts or positions.
  constexpr bool isIndex() const { return isInteger() && bits >= 32; }
  /// Whether it holds quantized data.
  constexpr bool isCode() const {
    return kind == ElementKind::FloatCode || type == ElementType::I8 ||
           type == ElementType::U4;
  }
  /// Whether only the quantize ops make it: a code, or an E8M0 scale.
  constexpr bool isNarrow() const {
    return isCode() || kind == ElementKind::PowerOfTwo;
  }
  /// Of an integer code: the one that stands for 0, unless a program says.
  constexpr int getDefaultZeroPoint() const {
    return kind == ElementKind::UnsignedInteger ? 1 << (bits - 1) : 0;
  }
  /// Whether a program's tensors may have it.
  constexpr bool isInPrograms() const {
    return isFloat() || isNarrow() || isIndex();
  }
  /// Of a float: the step from 1 to the next value.
  constexpr double getEpsilon() const { return 1.0 / (1 << mantissaBits); }
};

// clang-format off
/// In the order of ElementType.
inline constexpr ElementInfo kElementTypes[] = {
  {ElementType::F32,       "f32",       "F32",     "float",   32, ElementKind::Float,           0x1.FFFFFEp127, 23, 127, NonFinite::NaNAndInfinity},
  {ElementType::F16,       "f16",       "F16",     "void",    16, ElementKind::Float,           65504,          10, 15,  NonFinite::NaNAndInfinity},
  {ElementType::BF16,      "bf16",      "BF16",    "void",    16, ElementKind::Float,           0x1.FEp127,     7,  127, NonFinite::NaNAndInfinity},
  {ElementType::F8E4M3FN,  "f8E4M3FN",  "F8_E4M3", "void",    8,  ElementKind::FloatCode,       448,            3,  7,   NonFinite::NaN},
  {ElementType::F8E5M2,    "f8E5M2",    "F8_E5M2", "void",    8,  ElementKind::FloatCode,       57344,          2,  15,  NonFinite::NaNAndInfinity},
  {ElementType::F4E2M1FN,  "f4E2M1FN",  "F4",      "void",    4,  ElementKind::FloatCode,       6,              1,  1,   NonFinite::None},
  {ElementType::F8E8M0FNU, "f8E8M0FNU", "F8_E8M0", "void",    8,  ElementKind::PowerOfTwo,      0x1p127,        0,  127, NonFinite::NaN},
  {ElementType::I64,       "i64",       "I64",     "int64_t", 64, ElementKind::SignedInteger,   0x1p63},
  {ElementType::I32,       "i32",       "I32",     "int32_t", 32, ElementKind::SignedInteger,   INT32_MAX},
  {ElementType::I8,        "i8",        "I8",      "int8_t",  8,  ElementKind::SignedInteger,   INT8_MAX},
  {ElementType::U8,        "ui8",       "U8",      "uint8_t", 8,  ElementKind::UnsignedInteger, UINT8_MAX},
  {ElementType::U4,        "ui4",       "",        "void",    4,  ElementKind::UnsignedInteger, 15},
};
// clang-format on

constexpr const ElementInfo &getInfo(ElementType type) {
  return kElementTypes[static_cast<int>(type)];
}

/// The bytes of `count` adjacent elements of `bits` each. They must fill whole
/// bytes, so code that is not ready for a narrow type stops here.
constexpr int64_t toBytes(int64_t bits, int64_t count = 1) {
  assert(bits * count % 8 == 0 && "the elements end inside a byte");
  return bits * count / 8;
}

/// Every line of a buffer starts on a byte, so its leading dimension is a
/// multiple of this.
constexpr int64_t countPerByte(int64_t bits) { return bits < 8 ? 8 / bits : 1; }

/// A swizzled buffer of scales is made of tiles of this many lines, each of
/// this length.
constexpr int64_t kSwizzledLines = 128, kSwizzledLength = 4;

/// One of an element type's names, as in `&ElementInfo::storedName`.
using ElementName = llvm::StringLiteral ElementInfo::*;

/// Null if no type has that name.
inline const ElementInfo *
findElementInfo(llvm::StringRef name, ElementName column = &ElementInfo::name) {
  for (const ElementInfo &info : kElementTypes)
    if (!name.empty() && info.*column == name)
      return &info;
  return nullptr;
}

/// The types that programs may use, for a message: "f32, f16, ...".
inline std::string listElementTypes(ElementName column = &ElementInfo::name) {
  std::string list;
  for (const ElementInfo &info : kElementTypes)
    if (info.isInPrograms() && !(info.*column).empty())
      list += (list.empty() ? "" : ", ") + (info.*column).str();
  return list;
}

} // namespace kiln

#endif // KILN_SUPPORT_ELEMENTTYPE_H
