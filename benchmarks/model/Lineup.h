//===- Lineup.h - Which schedules are worth timing ------------------------===//

#ifndef KILN_BENCHMARKS_MODEL_LINEUP_H
#define KILN_BENCHMARKS_MODEL_LINEUP_H

#include "Subject.h"
#include "kiln/Tuner/Prepare.h"

namespace kiln::model {

/// Builds what `subject` lacks into a search, and uses up its module. A row
/// without timings gets about `options.candidates` schedules for each launch.
/// One that has some is timed again if `k` chooses a schedule without a time,
/// or on a benchmark one that may be slower than the base. Returns false if
/// nothing lacks.
mlir::FailureOr<bool> prepare(Subject &subject, const CostConstants &k,
                              const tuning::PrepareOptions &options);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_LINEUP_H
