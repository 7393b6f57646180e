//===- Progress.h - One line that says what a long compilation is at ------===//

#ifndef KILN_LIB_TARGET_PROGRESS_H
#define KILN_LIB_TARGET_PROGRESS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/thread.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace kiln::target {

/// If standard error is a terminal, the line appears after two seconds. It
/// gives way to diagnostics, and is gone when this object is.
class Progress {
public:
  explicit Progress(mlir::MLIRContext &context);
  ~Progress();

  /// `total` is the number of times that `advance` will be called.
  void begin(const llvm::Twine &what, size_t total = 0);
  /// Safe to call from several threads.
  void advance();

private:
  using Clock = std::chrono::steady_clock;

  void keepDrawing();
  void replaceLine(llvm::StringRef text);

  std::mutex mutex;
  std::condition_variable ending;
  bool hasEnded = false;
  std::string activity;
  size_t done = 0, steps = 0;
  /// The length of what is on the screen.
  size_t drawn = 0;
  Clock::time_point start = Clock::now(), nextDrawing;
  mlir::ScopedDiagnosticHandler makeWay;
  llvm::thread drawer;
};

} // namespace kiln::target

#endif // KILN_LIB_TARGET_PROGRESS_H
