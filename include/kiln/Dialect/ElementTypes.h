//===- ElementTypes.h - MLIR's types in the table of element types --------===//
//
// Each function takes a scalar type, or a shaped type for its elements.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_ELEMENTTYPES_H
#define KILN_DIALECT_ELEMENTTYPES_H

#include "kiln/Support/ElementType.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"

namespace kiln {

/// Whether a scalar type is the one that `info` describes.
inline bool isDescribedBy(mlir::Type type, const ElementInfo &info) {
  switch (info.type) {
  case ElementType::F32:
    return type.isF32();
  case ElementType::F16:
    return type.isF16();
  case ElementType::BF16:
    return type.isBF16();
  case ElementType::F8E4M3FN:
    return mlir::isa<mlir::Float8E4M3FNType>(type);
  case ElementType::F8E5M2:
    return mlir::isa<mlir::Float8E5M2Type>(type);
  case ElementType::F4E2M1FN:
    return mlir::isa<mlir::Float4E2M1FNType>(type);
  case ElementType::F8E8M0FNU:
    return mlir::isa<mlir::Float8E8M0FNUType>(type);
  default:
    return info.kind == ElementKind::SignedInteger
               ? type.isSignlessInteger(info.bits)
               : type.isUnsignedInteger(info.bits);
  }
}

/// Null if the table has no such type.
inline const ElementInfo *findElementInfo(mlir::Type type) {
  type = mlir::getElementTypeOrSelf(type);
  for (const ElementInfo &info : kElementTypes)
    if (isDescribedBy(type, info))
      return &info;
  return nullptr;
}

/// Of a type that is known to be in the table.
inline const ElementInfo &getInfo(mlir::Type type) {
  const ElementInfo *info = findElementInfo(type);
  assert(info && "the table has no such element type");
  return *info;
}

/// Whether the table has the type, and it passes a test such as
/// `&ElementInfo::isFP8`.
inline bool hasElements(mlir::Type type, bool (ElementInfo::*test)() const) {
  const ElementInfo *info = findElementInfo(type);
  return info && (info->*test)();
}

/// The bytes of `count` adjacent elements, which must fill whole bytes.
inline int64_t toBytes(mlir::Type type, int64_t count = 1) {
  return toBytes(mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth(),
                 count);
}

} // namespace kiln

#endif // KILN_DIALECT_ELEMENTTYPES_H
