//===- Kernels.h - A lowered module's kernels as cubins -------------------===//

#ifndef KILN_LIB_TARGET_KERNELS_H
#define KILN_LIB_TARGET_KERNELS_H

#include "Contents.h"
#include "Progress.h"
#include "kiln/Target/Bundle.h"
#include "llvm/ADT/StringMap.h"

namespace kiln::target {

/// The kernels that were assembled for one target, by their digests.
using Assembled = llvm::StringMap<Kernel>;

/// Gives the kernels of `module` names that PTX allows, checks them against the
/// target's limits, and fills in `target.kernels`. Without `ptxas` it makes the
/// simulator's image in place of cubins. It takes what it can from `assembled`,
/// and adds the rest to it.
mlir::LogicalResult compileKernels(mlir::ModuleOp module,
                                   const BundleOptions &options,
                                   const Ptxas *ptxas, Progress &progress,
                                   Assembled &assembled, Target &target);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_KERNELS_H
