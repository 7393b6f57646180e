//===- LaunchDialect.h - The host side of a compiled program --------------===//

#ifndef KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H
#define KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Support/Arranged.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <cstdint>
#include <limits>

#include "kiln/Dialect/Launch/IR/LaunchDialect.h.inc"
#include "kiln/Dialect/Launch/IR/LaunchEnums.h.inc"

#include <numeric>

namespace kiln::launch {

/// The workspace and every buffer in it are aligned to this many bytes.
constexpr int64_t kWorkspaceAlignment = 256;

/// On an entry: a dictionary for each `kernel.experts`, as the manifest has it.
constexpr llvm::StringLiteral kExpertsAttrName = "launch.experts";
/// On an entry whose function had `kernel.batch_invariant`.
constexpr llvm::StringLiteral kBatchInvariantAttrName =
    "launch.batch_invariant";

/// The contents of `#launch.buffer`, whose description says what each means.
struct Buffer {
  Role role = Role::Argument;
  mlir::StringAttr name = {};
  mlir::RankedTensorType type = {};
  int64_t divisor = 1;
  bool colMajor = false;
  int64_t pad = 1;
  bool strided = false;
  bool swizzled = false;
  Arranged arranged = Arranged::No;
  int64_t align = 16;
  int64_t leadingAlign = 1;
  mlir::StringAttr overwrites = {};
  bool updates = false;
  int64_t minM = 0;
  int64_t maxM = std::numeric_limits<int64_t>::max();

  bool operator==(const Buffer &) const = default;
  /// Whether both are in the workspace, and have the same size at any m.
  bool canTakePlaceOf(const Buffer &other) const;
  int64_t getElementBits() const { return type.getElementTypeBitWidth(); }
  /// The pad, and what makes every line start on a byte.
  int64_t getLeadingMultiple() const {
    return std::lcm(pad, countPerByte(getElementBits()));
  }
  /// Rounded up.
  int64_t getElementBytes() const { return (getElementBits() + 7) / 8; }
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM's hashing looks it up.
llvm::hash_code hash_value(const Buffer &buffer);

} // namespace kiln::launch

#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchTypes.h.inc"
#define GET_OP_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchOps.h.inc"

#endif // KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_H
