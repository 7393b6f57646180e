//===- Trace.h - Which of a program's tensors each launch writes ----------===//
//
// A check judges what lies in memory between launches, but always by the ops
// that the user wrote. It takes no more from the compiler than a claim such as
// "this buffer holds the hidden codes of that gated MLP". A claim that is false
// fails the check, and one that is missing only widens the bounds.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_RUNNER_TRACE_H
#define KILN_RUNNER_TRACE_H

#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Reference/Reference.h"
#include "kiln/Runtime/Bundle.h"
#include "mlir/IR/BuiltinOps.h"

namespace kiln::runner {

class Trace {
public:
  /// A result of a fusion.
  struct Store {
    int64_t launch = 0;
    /// As the stub numbers them.
    int64_t buffer = 0;
    mlir::RankedTensorType type;
    bool columnMajor = false;
    /// What it holds. The program has no name for a partial sum.
    std::optional<reference::Point> point = {};
    bool isReadInItsLaunch = false;
    bool swizzled = false;
  };

  /// The ops of `fused` have those of `entry` as their opaque locations.
  Trace(mlir::func::FuncOp entry, mlir::func::FuncOp fused);

  /// The entry's, in its bundle.
  std::string name;

  llvm::ArrayRef<Store> getStores() const { return stores; }
  int64_t countLaunches() const { return stores.back().launch + 1; }
  bool isDynamic() const { return sizes.isDynamic(); }

  /// One for each store.
  std::vector<runtime::Watch> getWatches(int64_t m) const;

  /// Judges the results of a run with those watches, and then its workspace.
  llvm::Expected<std::vector<reference::Comparison>>
  check(const reference::Call &call, const runtime::RunResult &run) const;

private:
  kernel::Sizes sizes;
  std::vector<Store> stores;
  int64_t firstWorkspaceBuffer;
};

/// It compiles to the same kernels as the program that it was made from.
struct FusedProgram {
  /// The traces point into `program`. On failure, the reason is a diagnostic.
  static mlir::FailureOr<FusedProgram> get(mlir::ModuleOp program,
                                           const LoweringOptions &options);

  const Trace &getTrace(mlir::func::FuncOp entry) const {
    return *llvm::find_if(traces, [&](const Trace &trace) {
      return trace.name == entry.getName();
    });
  }

  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// One for each entry.
  std::vector<Trace> traces;
};

} // namespace kiln::runner

#endif // KILN_RUNNER_TRACE_H
