//===- Batch.h - Random programs, loaded and compiled together ------------===//

#ifndef KILN_LIB_TESTING_BATCH_H
#define KILN_LIB_TESTING_BATCH_H

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Fuzzer/Trial.h"
#include "kiln/Runner/Backend.h"

#include <deque>

namespace kiln::fuzzer {

inline bool multiplies(mlir::Operation &op) {
  return llvm::isa<kernel::MatmulOp, kernel::ScaledMatmulOp, kernel::GatedMlpOp,
                   kernel::ExpertsOp>(op);
}

/// Makes `value` the function's only result.
void returnOnly(mlir::func::FuncOp function, mlir::Value value);
/// Erases the ops and the arguments that no result needs.
mlir::LogicalResult removeUnused(mlir::func::FuncOp function);

/// The text of a program, without the functions that it no longer maps.
std::string printFunctions(mlir::ModuleOp program);

/// For each result of `entry`, whether an op of that kind leads to it.
llvm::SmallVector<bool>
findDependents(mlir::func::FuncOp entry,
               llvm::function_ref<bool(mlir::Operation &)> isOfKind);

/// Whether each index along m has results of its own.
bool keepsRowsApart(mlir::func::FuncOp entry);

llvm::Expected<runner::Backend> openBackend(const TrialOptions &options);

/// A program of a batch.
struct Subject {
  const RandomProgram &program;
  mlir::OwningOpRef<mlir::ModuleOp> source = {};
  /// Fused, and with its schedules.
  mlir::OwningOpRef<mlir::ModuleOp> scheduled = {};
  /// There is no unfused form where fusion changes nothing.
  std::optional<runner::Trace> fused = {}, unfused = {};
  /// Whether the compiler refused its `kernel.overwrites`, so that it runs
  /// without them.
  bool declined = false;

  mlir::func::FuncOp getEntry() const {
    return kernel::getEntries(source.get()).front();
  }
  reference::Call getCall() const { return generateCall(getEntry(), program); }
  runtime::RunOptions getRunOptions(bool inPlace = false) const;
  /// A share of the programs gets the checks that cost much and find little.
  bool isThorough() const { return program.seed % 16 == 0; }
};

/// Runs rows of a batch-invariant program's call again: at other m, in other
/// places, beside other rows and on fewer SMs. They must keep their bits.
llvm::Error checkBatchInvariance(const runner::Backend &backend,
                                 const runtime::Bundle &bundle,
                                 const Subject &subject);
/// Those other values of m.
std::array<int64_t, 3> listOtherSizes(const RandomProgram &program);

/// Some programs in one bundle, in a context that keeps its errors.
class Batch {
public:
  explicit Batch(const TrialOptions &options);

  llvm::Expected<Subject &> load(const RandomProgram &program);
  /// Lowers the program as far as is needed to know that it is accepted.
  llvm::Error add(Subject &subject, bool unfusedToo);
  llvm::Expected<runtime::Bundle> compile(const runner::Backend &backend);

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::string firstError;
  std::deque<Subject> subjects;

private:
  struct Form;
  Form lower(Subject &subject, bool fuse, const Form *fused = nullptr);
  void merge(mlir::ModuleOp lowered);

  const TrialOptions &options;
  mlir::OwningOpRef<mlir::ModuleOp> merged;
};

/// Removes from a lowered program the launches and kernels that no call with
/// one of `sizes` as its m can reach. `areAligned` says that all buffers are.
void keepReachableKernels(mlir::ModuleOp lowered, llvm::ArrayRef<int64_t> sizes,
                          bool areAligned);

} // namespace kiln::fuzzer

#endif // KILN_LIB_TESTING_BATCH_H
