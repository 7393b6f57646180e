//===- Report.h - How good the cost model's choices are -------------------===//

#ifndef KILN_BENCHMARKS_MODEL_REPORT_H
#define KILN_BENCHMARKS_MODEL_REPORT_H

#include "Subject.h"

namespace kiln::model {

struct ReportOptions {
  /// Lists this many of the rows that are furthest behind the tuned speed.
  unsigned worst = 0;
  /// Lists the benchmarks' rows in which a choice is not the base.
  bool changes = false;
};

/// The speed of what the compiler would choose with `k`, against the tuned
/// speed and against the base. Rows with an untimed choice are always listed.
void printReport(llvm::ArrayRef<Subject> subjects, const CostConstants &k,
                 const ReportOptions &options, llvm::raw_ostream &os);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_REPORT_H
