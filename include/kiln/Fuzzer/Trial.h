//===- Trial.h - Holds random programs to the numerical promise -----------===//

#ifndef KILN_FUZZER_TRIAL_H
#define KILN_FUZZER_TRIAL_H

#include "kiln/Fuzzer/RandomProgram.h"
#include "mlir/IR/BuiltinOps.h"

#include <chrono>
#include <functional>

namespace kiln::fuzzer {

struct TrialOptions {
  using Clock = std::chrono::steady_clock;

  /// "sim", "gpu", or "reference", which checks only that the specified results
  /// lie within their own bounds.
  std::string backend = "sim";
  std::string target = "sm_90a";
  int sms = 4;
  /// The programs in one bundle.
  size_t batch = 20;
  /// After this, no further bundle is begun.
  std::optional<Clock::time_point> deadline = std::nullopt;
  /// If set, may change the schedules of a fused program.
  std::function<mlir::LogicalResult(mlir::ModuleOp)> prepare = nullptr;
};

struct Verdict {
  /// Empty if the program passed.
  std::string failure;
  /// It ran without its `kernel.overwrites`, which the compiler may refuse.
  bool declined = false;
  /// Over all that the fused kernels stored: the elements, those that had to be
  /// exact, and those without a useful bound.
  int64_t elements = 0, exact = 0, unbounded = 0;

  /// What must stay the same while a program is reduced: "fused, wrong", say,
  /// or the first words of a refusal.
  llvm::StringRef getKind() const {
    llvm::StringRef text = failure, kind = text.split(':').first;
    return kind.ends_with("refused") ? text.take_front(kind.size() + 24) : kind;
  }
};

/// Compiles the programs, fused and unfused, and checks that
///  - whatever compiles unfused compiles fused;
///  - every launch of both is within the reference's bounds;
///  - both give the same bits, unless an op is free to order a sum;
///  - a second run gives the same bits;
///  - a row alone gives the same bits as in its batch, if ops keep rows apart;
///  - rows of a batch-invariant program have the same bits in other batches.
/// The work is done in one child process, so that a crash or a hang is a
/// verdict. The verdicts end at the first failure, or at the deadline. It is an
/// error if the back end cannot be opened.
llvm::Expected<std::vector<Verdict>>
tryPrograms(llvm::ArrayRef<RandomProgram> programs,
            const TrialOptions &options);

/// Writes a bundle for a real GPU and a case for each program, whose expected
/// results are the simulator's. They are bounded only where an approximate
/// instruction or the tensor cores take part. Returns how many it wrote.
llvm::Expected<int64_t> saveCases(llvm::ArrayRef<RandomProgram> programs,
                                  const TrialOptions &options,
                                  llvm::StringRef folder);

/// Writes FOLDER/NAME.mlir and its arguments, and returns the first path. With
/// `prepare`, also writes what that makes of it to FOLDER/NAME.fused.mlir.
llvm::Expected<std::string> saveFailure(const RandomProgram &program,
                                        const Verdict &verdict,
                                        const TrialOptions &options,
                                        llvm::StringRef folder);

} // namespace kiln::fuzzer

#endif // KILN_FUZZER_TRIAL_H
