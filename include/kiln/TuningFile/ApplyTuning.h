//===- ApplyTuning.h - Giving fusions the schedules of a tuning file ------===//

#ifndef KILN_TUNINGFILE_APPLYTUNING_H
#define KILN_TUNINGFILE_APPLYTUNING_H

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "mlir/Pass/Pass.h"

#include <memory>
#include <string>

namespace kiln::tuning {

/// Stands for what a fusion computes, on which shapes, types and layouts. It
/// does not depend on names, locations or schedules.
std::string getFingerprint(kernel::FusionOp fusion);

/// The passes that apply one file, which they read once.
struct Passes {
  /// Only reads the file. Once it has run, `hasEntry` can be asked of a fusion.
  std::unique_ptr<mlir::Pass> read;
  std::function<bool(mlir::Operation *)> hasEntry;
  /// Marks the fusions that have an entry, so that they are not split.
  std::unique_ptr<mlir::Pass> mark;
  /// `--kernel-apply-tuning`, which goes between fusing and scheduling.
  std::unique_ptr<mlir::Pass> apply;
};
Passes createPasses(llvm::StringRef path, llvm::StringRef target, bool explain);

void registerApplyTuningPass();

} // namespace kiln::tuning

#endif // KILN_TUNINGFILE_APPLYTUNING_H
