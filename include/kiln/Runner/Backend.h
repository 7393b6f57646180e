//===- Backend.h - Compiles a program and calls its entries ---------------===//

#ifndef KILN_RUNNER_BACKEND_H
#define KILN_RUNNER_BACKEND_H

#include "kiln/Reference/Reference.h"
#include "kiln/Runner/Trace.h"
#include "kiln/Runtime/Bundle.h"
#include "kiln/Simulator/StandInDriver.h"
#include "kiln/Target/Bundle.h"

namespace kiln::runner {

/// A card, or the simulator in the place of one. Both run the generated stub.
class Backend {
public:
  static llvm::Expected<Backend> openGpu();
  /// Plays a `target` with `sms` multiprocessors. The seed orders its threads.
  static llvm::Expected<Backend> openSimulator(llvm::StringRef target, int sms,
                                               uint64_t seed);

  /// The target that suits the device best.
  llvm::Expected<std::string> getTarget() const;

  /// Compiles in a temporary folder and loads the result. The compiler's own
  /// reasons are diagnostics.
  llvm::Expected<runtime::Bundle> compile(mlir::ModuleOp program,
                                          BundleOptions options) const;

  llvm::Expected<runtime::RunResult> run(const runtime::Bundle &bundle,
                                         const reference::Call &call,
                                         runtime::RunOptions options) const;

  /// The same for an entry that the bundle has under another name.
  llvm::Expected<runtime::RunResult> run(const runtime::Bundle &bundle,
                                         llvm::StringRef name,
                                         const reference::Call &call,
                                         runtime::RunOptions options) const;

  /// The same for the entry of `trace`, with all its stores watched. If that
  /// holds a launch back, a second call runs freely and must give the same
  /// bits.
  llvm::Expected<runtime::RunResult> watch(const runtime::Bundle &bundle,
                                           const Trace &trace,
                                           const reference::Call &call,
                                           runtime::RunOptions options) const;

  /// Gives the simulator another order of threads.
  void reseed(uint64_t seed) const;

private:
  Backend(runtime::Device device, std::optional<sim::StandInDriver> simulator)
      : device(std::move(device)), simulator(simulator) {}

  runtime::Device device;
  std::optional<sim::StandInDriver> simulator;
  /// What the simulator plays.
  std::string devices;
};

/// Stands for errors that have been emitted as diagnostics.
class AlreadyReported : public llvm::ErrorInfo<AlreadyReported> {
public:
  static char ID; // NOLINT(readability-identifier-naming)
  void log(llvm::raw_ostream &os) const override {
    os << "the program was refused";
  }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }
};

} // namespace kiln::runner

#endif // KILN_RUNNER_BACKEND_H
