//===- Subject.h - A timed program, as the scheduler sees it --------------===//

#ifndef KILN_BENCHMARKS_MODEL_SUBJECT_H
#define KILN_BENCHMARKS_MODEL_SUBJECT_H

#include "Timings.h"
#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Schedule/Cost.h"
#include "mlir/IR/OwningOpRef.h"

namespace kiln::model {

/// The one target whose timings the model is fitted to.
const Gpu &getGpu();

/// A benchmark counts as slower than its base from this ratio of their times.
constexpr double kBenchmarkTolerance = 1.02;

struct Timed {
  Schedule schedule;
  /// Of the whole entry.
  double microseconds;
};

/// One launch at one m.
struct Point {
  int64_t m;
  bool isBenchmark;
  /// Absent until the row is timed.
  std::optional<Schedule> base;
  /// Empty if the launch is too small a part of its entry to be timed.
  std::vector<Timed> race;

  std::optional<double> findTime(const Schedule &schedule) const;
};

struct Launch {
  kernel::FusionOp fusion;
  Problem problem;
  /// The schedules that are worth ranking, those known to spill, and the
  /// others.
  std::vector<Schedule> listed, spilling, allowed;
  std::vector<Point> points;

  /// The compiler's choice at each point, were its constants `k`. Like the
  /// compiler, it chooses again while a variant spills.
  std::vector<Schedule> choose(const CostConstants &k) const {
    return choose(k, listed);
  }
  /// The same, if it had only `schedules` to choose from.
  std::vector<Schedule> choose(const CostConstants &k,
                               std::vector<Schedule> schedules) const;
  /// Whether all of its variants must sum in one order.
  bool fixesOrder() const {
    return problem.sumsAlong(0) || problem.sumsAlong(1);
  }
};

struct Subject {
  std::string name;
  /// Fused, and without schedules.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::vector<Launch> launches;

  /// Errors are diagnostics.
  static mlir::FailureOr<Subject> load(const Timings &timings,
                                       const Program &program,
                                       mlir::MLIRContext &context);
};

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_SUBJECT_H
