//===- Prepare.h - Choosing and building a search's candidates ------------===//

#ifndef KILN_TUNER_PREPARE_H
#define KILN_TUNER_PREPARE_H

#include "kiln/Schedule/Variants.h"
#include "kiln/Target/Bundle.h"
#include "kiln/Tuner/Search.h"

#include <map>

namespace kiln::tuning {

struct PrepareOptions {
  std::string directory;
  std::string target;
  /// The values of m to measure. By default, a spread that suits each fusion.
  std::vector<int64_t> rows;
  /// How many of the model's best are tried at each m, beside its choice.
  unsigned candidates = 6;
  bool fuse = true;
  bool simulate = false;
  std::string ptxas;
};

/// Writes a search, and the bundle of its candidates, to the folder. One that
/// is there for the same program and options stays, with its measurements.
mlir::LogicalResult prepare(mlir::ModuleOp program,
                            const PrepareOptions &options,
                            llvm::raw_ostream &progress);

/// `schedule` with streamed loads, and with streamed loads and stores.
std::array<Schedule, 2> listStreamingVariants(Schedule schedule);

/// The schedules to time for one launch, by m.
using Lineup = std::map<int64_t, std::vector<Schedule>>;

/// Builds the bundle for candidates that the caller has chosen, and returns
/// their search, with a contest for every launch. `module` has one function,
/// fused and with the schedules of the baseline, and is used up. A candidate
/// that spills registers has failed from the start.
mlir::FailureOr<Search> prepareLineups(mlir::ModuleOp module,
                                       llvm::ArrayRef<Lineup> lineups,
                                       const PrepareOptions &options);

} // namespace kiln::tuning

#endif // KILN_TUNER_PREPARE_H
