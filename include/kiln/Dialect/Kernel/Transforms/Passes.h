//===- Passes.h - Passes on the kernel dialect ----------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
#define KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace kiln::kernel {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"

/// Whether a tuning file has an entry for a `kernel.fusion`.
using IsTuned = std::function<bool(mlir::Operation *)>;

struct FuseOptions {
  std::string target;
  /// Gives each decision as a remark, with its reason.
  bool explain = false;
  /// If false, every op gets a launch of its own.
  bool merge = true;
  /// May be null.
  IsTuned isTuned = nullptr;
};

/// From verified entries to one `kernel.fusion` for each launch. `beforeSplit`,
/// a pass on the module, may mark the fusions that must stay whole.
void buildFusePipeline(mlir::OpPassManager &pm, const FuseOptions &options,
                       std::unique_ptr<mlir::Pass> beforeSplit = nullptr);

/// Separate GEMMs, and a GEMM and its heads' norm, stay apart in a function
/// that has been tuned that way.
std::unique_ptr<mlir::Pass> createKernelGroup(KernelGroupOptions options,
                                              IsTuned isTuned);

/// The cost model will not make these choices, which are those of `getChoice`.
std::unique_ptr<mlir::Pass>
createKernelSchedule(KernelScheduleOptions options,
                     llvm::ArrayRef<mlir::Attribute> avoid);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_H
