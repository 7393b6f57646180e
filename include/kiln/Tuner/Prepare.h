//===- Prepare.h - Choosing and building a search's candidates ------------===//

#ifndef KILN_TUNER_PREPARE_H
#define KILN_TUNER_PREPARE_H

#include "kiln/Target/Bundle.h"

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

} // namespace kiln::tuning

#endif // KILN_TUNER_PREPARE_H
