//===- Rules.h - Gains that the cost model cannot see ---------------------===//

#ifndef KILN_SCHEDULE_RULES_H
#define KILN_SCHEDULE_RULES_H

#include "kiln/Schedule/Variants.h"

namespace kiln {

/// Changes the model's `variants` for large m, where a gain of 1 or 2% is known
/// and the model's errors are as large. `schedules` are those it chose from.
void applyRules(const Problem &problem, const Gpu &gpu,
                llvm::ArrayRef<Schedule> schedules,
                llvm::SmallVector<Variant> &variants);

} // namespace kiln

#endif // KILN_SCHEDULE_RULES_H
