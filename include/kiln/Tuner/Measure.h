//===- Measure.h - Checking and timing a search's candidates --------------===//

#ifndef KILN_TUNER_MEASURE_H
#define KILN_TUNER_MEASURE_H

#include "kiln/Runtime/Tensor.h"
#include "llvm/Support/raw_ostream.h"

namespace kiln::tuning {

struct MeasureOptions {
  /// The search's folder, in which its progress is kept.
  std::string directory;
  /// The tuning file. Its tunings of other fusions and targets stay.
  std::string output;
  /// No point is begun that would likely end later.
  double seconds = 120;
  /// On the card, for each candidate and m. With 0, each gets one call by the
  /// host's clock, which is for rehearsing on the simulator.
  double milliseconds = 10;
  /// After which a candidate counts as hung; 0 for never.
  unsigned timeout = 5;
  int device = 0;
  /// Of the routing of any experts.
  bool skewed = false;
};

/// Measures the points that the search still lacks, and brings the tuning file
/// up to date after each. The card is used from a child process, so this one
/// must not have opened it.
llvm::Error measure(const MeasureOptions &options, llvm::raw_ostream &progress);

/// Whether `got` differs from `expected` only as another order of sums could
/// make it. That leaves room for an FP8 code to take the next value.
bool isClose(const runtime::Tensor &got, const runtime::Tensor &expected);

} // namespace kiln::tuning

#endif // KILN_TUNER_MEASURE_H
