//===- Loss.h - What wrong predictions cost one launch --------------------===//
//
// The model exists to choose, so most of the loss is the time that choosing by
// it would lose, with the choice softened so that it has a slope. The errors of
// the predictions' logarithms keep the model near the truth.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_BENCHMARKS_MODEL_LOSS_H
#define KILN_BENCHMARKS_MODEL_LOSS_H

#include "Constants.h"
#include "Subject.h"

namespace kiln::model {

/// A number for the logarithm of each of kConstants.
using Vector = std::array<double, std::size(kConstants)>;

struct Judgement {
  /// The benchmarks whose choice is slower than the base, or has no time.
  int breaches = 0;
  double cost = 0;

  double getTotal() const { return cost + 2 * breaches; }
  Judgement operator+(const Judgement &other) const {
    return {breaches + other.breaches, cost + other.cost};
  }
};

class Loss {
public:
  Loss(const Subject &subject, const Launch &launch);

  /// Predicts at `k`, and finds the predictions' slopes in the `free`
  /// constants. Those are most of the work and change slowly, so each is kept
  /// until `forgetSlopes`.
  void linearize(const CostConstants &k, llvm::ArrayRef<size_t> free,
                 bool withChoices);
  void forgetSlopes();

  /// Adds the loss's slopes, at `step` from the last `linearize`. The choices
  /// count `stake` times, and `blur` makes them softer.
  void addSlopes(const Vector &step, double stake, double blur,
                 Vector &sums) const;

  /// What the compiler's real choices with `k` cost.
  Judgement judge(const CostConstants &k) const;
  /// The same. From then on, the loss also pits each choice that is slow or
  /// untimed on a benchmark against the base.
  Judgement judgeAndLearn(const CostConstants &k);

  /// Finds the schedules that constants near `k` could choose.
  void makeShortlist(const CostConstants &k);
  /// As `judge`, but far sooner, as if there were no others. It adds the errors
  /// of the bases' predictions, which keep the times near the truth.
  Judgement judgeShortlist(const CostConstants &k) const;

private:
  /// A prediction for one of `launch.allowed`, by its index.
  struct Cell {
    size_t schedule;
    /// kOverall stands for the weighted mean over the compiler's samples.
    int64_t m;
    auto operator<=>(const Cell &) const = default;
  };
  static constexpr int64_t kOverall = 0;

  struct Observation {
    size_t cell;
    /// The microseconds of the entry's other launches, and of all.
    double rest, measured;
    double weight;
  };
  struct Option {
    size_t cell;
    double cost;
  };
  /// The option with the least prediction is taken.
  struct Decision {
    std::vector<Option> options;
    double softness;
  };
  /// What is known of one of the launch's points.
  struct Facts {
    const Point *point;
    /// The m at which the compiler compares schedules for this point's.
    int64_t sample;
    double base, best;
    /// By schedule; 0 where unknown. Its own time, and the best in its order of
    /// sums.
    std::vector<double> times = {}, orderTimes = {};
    /// The real choices that have failed a benchmark, and how much each weighs.
    std::map<size_t, double> culprits = {};
  };
  /// Predictions and schedules.
  using Ranking = std::vector<std::pair<double, size_t>>;

  const Schedule &getChoice(llvm::ArrayRef<Schedule> choices,
                            const Facts &facts) const {
    return choices[facts.point - launch.points.data()];
  }
  Judgement judge(llvm::ArrayRef<Schedule> choices) const;
  double getCost(const Facts &facts, double time) const;
  double predictRest(const Facts &facts, const CostConstants &k) const;
  double predictOverall(size_t schedule, const CostConstants &k) const;
  std::vector<double> predict(const CostConstants &k, size_t first) const;
  size_t getCell(size_t schedule, int64_t m);
  void addObservations(const Facts &facts, const CostConstants &k);
  void addDecision(Ranking ranking, int64_t m, double softness,
                   llvm::function_ref<double(size_t)> getCost);
  void addDecisions(const CostConstants &k);

  const Subject &subject;
  const Launch &launch;
  /// A tiling beside a GEMM is timed with the GEMM's noise. Only its benchmarks
  /// count, and only among the real choices.
  bool isMinor;
  llvm::SmallVector<Sample> samples;
  std::vector<Facts> known;
  /// Schedules that sum alike have the same number.
  std::vector<size_t> orders;

  std::vector<Schedule> shortlist;

  // Of the last `linearize`.
  std::map<Cell, size_t> cells;
  std::vector<std::vector<Observation>> races;
  std::vector<Decision> decisions;
  /// By cell: the prediction's logarithm, and its slopes in each free constant.
  std::vector<double> logs;
  std::vector<std::pair<size_t, std::vector<double>>> slopes;
};

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_LOSS_H
