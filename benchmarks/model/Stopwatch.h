//===- Stopwatch.h - Timing prepared searches into the files --------------===//

#ifndef KILN_BENCHMARKS_MODEL_STOPWATCH_H
#define KILN_BENCHMARKS_MODEL_STOPWATCH_H

#include "Timings.h"

namespace kiln::model {

/// Times each search whose folder standard input names, as its line arrives,
/// and adds the times to the file that has its program. One process serves them
/// all, since opening the card takes longer than most searches. None is begun
/// after `seconds`. A rehearsal, for the stand-in driver, makes one call of
/// each.
llvm::Error timeSearches(llvm::MutableArrayRef<Timings> files, double seconds,
                         bool rehearses, llvm::raw_ostream &progress);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_STOPWATCH_H
