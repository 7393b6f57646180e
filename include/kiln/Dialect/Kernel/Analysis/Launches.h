//===- Launches.h - An entry's launches, with those of its maps -----------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_LAUNCHES_H
#define KILN_DIALECT_KERNEL_ANALYSIS_LAUNCHES_H

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Schedule/Problem.h"

namespace kiln::kernel {

struct Launch {
  /// Null if the launch only sorts.
  FusionOp fusion = {};
  /// The map in whose function the fusion is, if it is in one.
  MapOp map = {};
  /// The map whose slots some further blocks of this launch sort by expert. A
  /// call with few slots needs none of them.
  MapOp sorts = {};

  mlir::Location getLoc() { return fusion ? fusion.getLoc() : sorts.getLoc(); }
  /// The entry's value for an argument or the result of the map's function.
  /// Any other value stays as it is.
  mlir::Value resolve(mlir::Value value) const;
};

/// In their order. `entry` holds only fusions and maps.
llvm::SmallVector<Launch> listLaunches(mlir::func::FuncOp entry);

/// Of the function that holds `op`, if a map runs it.
std::optional<Mapping> getMapping(mlir::Operation *op);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_LAUNCHES_H
