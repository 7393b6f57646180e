//===- ExpertFacts.h - What the manifest says of experts ------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_EXPERTFACTS_H
#define KILN_CONVERSION_KERNELTOTILE_EXPERTFACTS_H

#include "kiln/Dialect/Kernel/Analysis/Plan.h"

namespace kiln::lowering {

/// What a benchmark needs to make up a routing and to count its work, for each
/// map of a fused entry. `plans` include those of the mapped functions.
mlir::ArrayAttr describeExperts(mlir::func::FuncOp entry,
                                llvm::ArrayRef<kernel::Plan> plans);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_EXPERTFACTS_H
