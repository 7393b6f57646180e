//===- Fit.h - Fitting the cost model's constants -------------------------===//

#ifndef KILN_BENCHMARKS_MODEL_FIT_H
#define KILN_BENCHMARKS_MODEL_FIT_H

#include "Subject.h"

namespace kiln::model {

/// Each constant starts from the power of ten that its unit has, so the result
/// depends on the timings alone. Those named in `without` are held where they
/// have no effect, which shows what they are worth.
CostConstants fit(llvm::ArrayRef<Subject> subjects,
                  llvm::ArrayRef<std::string> without);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_FIT_H
