//===- Report.cpp - How good the cost model's choices are -----------------===//

#include "Report.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

namespace {
/// An entry at one m. Its launches were timed one at a time, so the ratios of
/// their races are multiplied.
struct Verdict {
  std::string label, details = {};
  bool isBenchmark, hasProducts = false, isTimed = false;
  bool hasUntimedChoice = false, isChanged = false;
  /// Speeds, against the tuned schedules'.
  double speed = 1, baseSpeed = 1;
  /// The time, against the base's.
  double change = 1;
};

struct Summary {
  double logs = 0, least = INFINITY;
  size_t count = 0;

  void add(double speed) {
    logs += std::log(speed);
    least = std::min(least, speed);
    ++count;
  }
  std::string toString() const {
    return formatv("{0:f3} in geometric mean and {1:f3} at least",
                   std::exp(logs / count), least);
  }
};
} // namespace

/// The fastest at `point` that sums as `like` does.
static const Timed *findFastest(const Launch &launch, const Point &point,
                                const Schedule &like) {
  const Timed *fastest = nullptr;
  for (const Timed &timed : point.race)
    if ((!fastest || timed.microseconds < fastest->microseconds) &&
        !checkSameSums(launch.problem, like, timed.schedule))
      fastest = &timed;
  return fastest;
}

/// What tuning would choose at each point: the fastest schedule, in the one
/// order of sums that is fastest over all points.
static std::vector<const Timed *> tune(const Launch &launch) {
  std::vector<const Timed *> best(launch.points.size());
  auto first = find_if(launch.points,
                       [](const Point &point) { return !point.race.empty(); });
  if (first == launch.points.end())
    return best;
  double least = INFINITY;
  for (const Timed &like : first->race) {
    std::vector<const Timed *> winners;
    double logs = 0;
    for (const Point &point : launch.points) {
      winners.push_back(findFastest(launch, point, like.schedule));
      if (!point.race.empty())
        logs +=
            winners.back() ? std::log(winners.back()->microseconds) : INFINITY;
    }
    if (logs < least) {
      least = logs;
      best = winners;
    }
  }
  return best;
}

static void judge(const Launch &launch, size_t number, const CostConstants &k,
                  MutableArrayRef<Verdict> verdicts) {
  for (auto [point, choice, tuned, verdict] :
       zip_equal(launch.points, launch.choose(k), tune(launch), verdicts)) {
    auto describe = [&](StringRef role, const Schedule &schedule) {
      std::optional<double> time = point.findTime(schedule);
      raw_string_ostream(verdict.details)
          << formatv(
                 "  launch {0}, {1}: {2} ({3:f2} µs alone by the model), ",
                 number, role,
                 time ? formatv("{0:f2} µs", *time).str() : "not timed",
                 estimate(launch.problem, schedule, getGpu(), point.m, k)[0])
          << kernel::getScheduleAttr(launch.fusion->getContext(), {schedule})
          << "\n";
    };
    verdict.hasProducts |= launch.problem.products.has_value();
    if (!point.base)
      continue;
    bool isChanged = choice != *point.base;
    bool isBehind = tuned && tuned->schedule != choice;
    verdict.isChanged |= isChanged;
    if (isChanged || isBehind)
      describe("chosen", choice);
    if (isChanged)
      describe("base", *point.base);
    if (isBehind && tuned->schedule != *point.base)
      describe("tuned", tuned->schedule);
    if (!tuned)
      continue;

    verdict.isTimed = true;
    std::optional<double> time = point.findTime(choice);
    double base = point.findTime(*point.base).value_or(0);
    verdict.hasUntimedChoice |= !time;
    verdict.baseSpeed *= std::min(tuned->microseconds / base, 1.0);
    verdict.speed *= std::min(tuned->microseconds / time.value_or(base), 1.0);
    verdict.change *= time.value_or(base) / base;
  }
}

static void printSummary(ArrayRef<Verdict> verdicts, raw_ostream &os) {
  Summary chosen[3], base[3], benchmarks;
  size_t untimed = 0, changed = 0, slower = 0;
  for (const Verdict &verdict : verdicts) {
    untimed += verdict.hasUntimedChoice;
    if (verdict.hasUntimedChoice)
      continue;
    for (int group : {int{verdict.hasProducts}, 2}) {
      chosen[group].add(verdict.speed);
      base[group].add(verdict.baseSpeed);
    }
    if (verdict.isBenchmark) {
      benchmarks.add(1 / verdict.change);
      changed += verdict.isChanged;
      slower += verdict.change > kBenchmarkTolerance;
    }
  }
  for (auto [group, title] :
       enumerate(std::array{"without a GEMM", "with a GEMM", "in all"}))
    if (chosen[group].count > 0)
      os << formatv("{0} rows {1}: of the tuned speed, {2}; the base has {3}\n",
                    chosen[group].count, title, chosen[group].toString(),
                    base[group].toString());
  if (benchmarks.count > 0)
    os << formatv("{0} rows of benchmarks: of the base's speed, {1}; {2} "
                  "changed, {3} over 2% slower\n",
                  benchmarks.count, benchmarks.toString(), changed, slower);
  os << untimed << " rows are left out for a choice that was not timed\n";
}

void model::printReport(ArrayRef<Subject> subjects, const CostConstants &k,
                        const ReportOptions &options, raw_ostream &os) {
  std::vector<Verdict> verdicts;
  for (const Subject &subject : subjects) {
    size_t first = verdicts.size();
    for (const Point &point : subject.launches.front().points)
      verdicts.push_back(
          {.label = formatv("{0}, m = {1}", subject.name, point.m),
           .isBenchmark = point.isBenchmark});
    for (auto [index, launch] : enumerate(subject.launches))
      judge(launch, index + 1, k, MutableArrayRef(verdicts).drop_front(first));
  }
  erase_if(verdicts, [](const Verdict &verdict) { return !verdict.isTimed; });

  if (options.changes)
    for (const Verdict &verdict : verdicts)
      if (verdict.isBenchmark && verdict.isChanged && !verdict.hasUntimedChoice)
        os << formatv("{0:f3} of the base's time: {1}\n{2}", verdict.change,
                      verdict.label, verdict.details);
  sort(verdicts, [](const Verdict &a, const Verdict &b) {
    return std::tie(a.speed, a.label) < std::tie(b.speed, b.label);
  });
  unsigned listed = 0;
  for (const Verdict &verdict : verdicts) {
    if (verdict.hasUntimedChoice)
      os << "not timed: " << verdict.label << "\n" << verdict.details;
    else if (listed++ < options.worst)
      os << formatv("{0:f3} of the tuned speed: {1}\n{2}", verdict.speed,
                    verdict.label, verdict.details);
  }
  printSummary(verdicts, os);
}
