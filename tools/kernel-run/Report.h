//===- Report.h - What kernel-run says of a call's results ----------------===//

#ifndef KILN_TOOLS_KERNEL_RUN_REPORT_H
#define KILN_TOOLS_KERNEL_RUN_REPORT_H

#include "kiln/Reference/Reference.h"
#include "kiln/Runtime/Random.h"

#include <map>

namespace kiln {

/// The tensors of `path` that are named as the results of `call`.
llvm::Expected<std::vector<runtime::Tensor>>
readExpected(llvm::StringRef path, const reference::Call &call);

/// Without a `tolerance`, an element may be as far from the expected one as two
/// results that both keep the numerical promise.
llvm::Expected<std::vector<reference::Comparison>> compareWithExpected(
    const reference::Call &call, llvm::ArrayRef<runtime::Tensor> results,
    llvm::ArrayRef<runtime::Tensor> expected, std::optional<double> tolerance);

class Report {
public:
  static void
  listMadeUp(mlir::func::FuncOp entry,
             const std::map<std::string, runtime::RandomOptions> &seeded,
             uint64_t seed);

  /// Prints the comparisons of the entry's results, which come first, and sums
  /// up the rest.
  void add(mlir::func::FuncOp entry,
           llvm::ArrayRef<reference::Comparison> comparisons);

  /// An error if a result is wrong or could not be checked.
  llvm::Error conclude(llvm::StringRef backend) const;

private:
  int wrong = 0, unchecked = 0;
};

} // namespace kiln

#endif // KILN_TOOLS_KERNEL_RUN_REPORT_H
