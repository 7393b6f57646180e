//===- Footprint.h - The part that each op plays in a fusion --------------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H
#define KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H

#include "kiln/Dialect/Kernel/IR/KernelInterfaces.h"
#include "kiln/Schedule/Problem.h"
#include "mlir/IR/Operation.h"

namespace kiln::kernel {

/// Reports an op that is neither a view nor states a footprint.
mlir::LogicalResult checkFootprint(mlir::Operation *op);

Footprint getFootprint(mlir::Operation *op);

/// Whether `op` is repeated in each fusion that uses it, and never gives it a
/// buffer: it costs nothing, or its result is not something memory can hold.
bool isFree(mlir::Operation *op);

bool isProduct(mlir::Operation *op);

/// A tensor in memory, as a product or its scales read it.
struct MatrixSource {
  mlir::Value value;
  bool transposed = false;
  Columns columns = {};

  bool operator==(const MatrixSource &) const = default;
};
/// Looks through transposes and a slice.
MatrixSource skipTransposes(mlir::Value value);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_FOOTPRINT_H
