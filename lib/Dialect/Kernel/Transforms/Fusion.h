//===- Fusion.h - What the passes of --kernel-fuse share ------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/FusionStep.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"

namespace kiln::kernel {

/// Null after an error.
const Gpu *getTarget(mlir::Operation *op, llvm::StringRef name);

/// Runs `body` if `step` is the function's next, and nothing if it is past it.
mlir::LogicalResult
takeStep(mlir::func::FuncOp function, FusionStep step,
         llvm::function_ref<mlir::LogicalResult(const Sizes &)> body);

/// Leaves of the splits and concats only what kernels can address. Reports one
/// that would part a byte.
mlir::LogicalResult dissolveColumns(mlir::func::FuncOp function);

/// Comes before `--kernel-decode-weights`, and needs `isTuned`.
std::unique_ptr<mlir::Pass> createKeepWidened(const FuseOptions &options);

/// Replaces each broadcast of several rows.
void lookUpRepeats(mlir::Block &body);

/// The ops of one launch, in program order, without the free ones.
using Group = llvm::SmallVector<mlir::Operation *>;

/// Bounds the time spent on one kernel.
constexpr size_t kMaxFusedOps = 64;

llvm::Expected<Domain> analyze(const Group &group, const Sizes &sizes);

/// The same, if one kernel can also hold all of `group` and write its results.
llvm::Expected<Domain> analyzeMerged(const Group &group, const Sizes &sizes);

/// A result that may be given an argument's buffer.
struct Overwrite {
  mlir::Value argument, result;
};
llvm::SmallVector<Overwrite> getOverwrites(mlir::func::FuncOp function);

/// Holds a function whose launches start at `starts` to the limit of a call,
/// and perhaps to its own.
mlir::LogicalResult checkLaunches(mlir::func::FuncOp function,
                                  llvm::ArrayRef<mlir::Location> starts,
                                  bool hasOwnLimit);

/// The schedule that the user wrote on `op`, as a list; null if there is none.
mlir::ArrayAttr getWrittenSchedules(mlir::Operation *op);

void eraseDeadOps(mlir::func::FuncOp function);

/// Builds the fusion of `group`, which stays where it is. `buffers` maps what
/// it reads to the fusion's operands, and gains its results.
mlir::LogicalResult outline(mlir::OpBuilder &b, const Group &group,
                            const Sizes &sizes, mlir::IRMapping &buffers);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_FUSION_H
