//===- ApplyTuning.h - Giving fusions the schedules of a tuning file ------===//

#ifndef KILN_TUNING_APPLYTUNING_H
#define KILN_TUNING_APPLYTUNING_H

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "mlir/Pass/Pass.h"

#include <memory>
#include <string>

namespace kiln::tuning {

/// Stands for what a fusion computes, on which shapes, types and layouts. It
/// does not depend on names, locations or schedules.
std::string getFingerprint(kernel::FusionOp fusion);

/// `--kernel-apply-tuning`, which goes between fusing and scheduling.
std::unique_ptr<mlir::Pass> createApplyTuningPass(llvm::StringRef path,
                                                  llvm::StringRef target,
                                                  bool explain);
void registerApplyTuningPass();

} // namespace kiln::tuning

#endif // KILN_TUNING_APPLYTUNING_H
