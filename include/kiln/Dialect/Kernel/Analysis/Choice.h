//===- Choice.h - A decision of the cost model that can be taken back -----===//
//
// Only ptxas knows whether a kernel spills. So each kernel carries the choices
// that led to it, and the next compilation can be told to avoid them.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_CHOICE_H
#define KILN_DIALECT_KERNEL_ANALYSIS_CHOICE_H

#include "kiln/Dialect/Kernel/Analysis/Plan.h"

namespace kiln::kernel {

/// Equal in every compilation of one program, and for fusions with equal
/// problems. Null for a fusion whose schedules were written or tuned.
mlir::Attribute getChoice(FusionOp fusion, Schedule schedule, bool aligned);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_CHOICE_H
