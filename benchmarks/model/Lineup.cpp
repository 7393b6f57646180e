//===- Lineup.cpp - Which schedules are worth timing ----------------------===//
//
// A fit that saw only one model's favourites would learn little, and would then
// choose schedules that nobody has timed. So a race also has the choices of
// rival models, whose constants are drawn at random, and a few outsiders.
//
//===----------------------------------------------------------------------===//

#include "Lineup.h"

#include "Constants.h"

#include <numeric>
#include <random>

using namespace mlir;
using namespace kiln;
using namespace kiln::model;

/// A launch with less of its entry's time drowns in the others' noise.
static constexpr double kLeastShare = 0.05;

namespace {
class Selector {
public:
  Selector(const Launch &launch, const CostConstants &k)
      : launch(launch), k(k), choices(launch.choose(k)) {}

  const Schedule &getBase(size_t point) const {
    const std::optional<Schedule> &base = launch.points[point].base;
    return base ? *base : choices[point];
  }
  double predict(const Schedule &schedule, size_t point) const {
    return estimate(launch.problem, schedule, getGpu(), launch.points[point].m,
                    k)[0];
  }

  // No lineup has the base. A first one is completed once all have been begun.
  std::vector<Schedule> selectFirst(size_t point, size_t count);
  void complete(std::vector<Schedule> &lineup, size_t point,
                size_t count) const;
  std::vector<Schedule> selectAgain(size_t point, size_t count);

private:
  std::vector<Schedule> poll(size_t point, double spread);
  std::vector<Schedule> listOutsiders(size_t point,
                                      std::vector<Schedule> all) const;
  void fill(std::vector<Schedule> &lineup, size_t size, size_t point,
            ArrayRef<Schedule> from) const {
    for (const Schedule &schedule : from)
      if (lineup.size() < size && schedule != getBase(point) &&
          !llvm::is_contained(lineup, schedule))
        lineup.push_back(schedule);
  }

  const Launch &launch;
  const CostConstants &k;
  std::vector<Schedule> choices, built;
  /// By spread: each rival's choice at each point.
  std::map<double, std::vector<std::vector<Schedule>>> rivals;
};
} // namespace

/// The choices of models whose constants are each up to `spread` times larger
/// or smaller, the most common first.
std::vector<Schedule> Selector::poll(size_t point, double spread) {
  constexpr size_t count = 20;
  std::vector<std::vector<Schedule>> &all = rivals[spread];
  // NOLINTNEXTLINE(bugprone-random-generator-seed): it must repeat.
  for (std::minstd_rand random; all.size() < count;) {
    CostConstants rival = k;
    for (const Constant &constant : kConstants)
      rival.*constant.member *= std::pow(spread, random() % 201 / 100.0 - 1);
    all.push_back(launch.choose(rival));
  }
  std::vector<Schedule> votes;
  votes.reserve(all.size());
  for (ArrayRef<Schedule> ofRival : all)
    votes.push_back(ofRival[point]);
  std::multimap<ptrdiff_t, Schedule> ranked;
  for (const Schedule &vote : votes)
    ranked.emplace(-llvm::count(votes, vote), vote);
  auto schedules = llvm::make_second_range(ranked);
  return {schedules.begin(), schedules.end()};
}

/// Those of `all` that may be of use at the point. They come in the same random
/// order at every m.
std::vector<Schedule> Selector::listOutsiders(size_t point,
                                              std::vector<Schedule> all) const {
  double slowest =
      predict(choices[point], point) * (launch.problem.products ? 1.3 : 1.08);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): it must repeat.
  llvm::shuffle(all.begin(), all.end(), std::minstd_rand());
  llvm::erase_if(all, [&](const Schedule &schedule) {
    return predict(schedule, point) > slowest;
  });
  return all;
}

std::vector<Schedule> Selector::selectFirst(size_t point, size_t count) {
  std::vector<Schedule> lineup;
  // A kernel takes a hundred times as long to build as to time, so the rest of
  // a race is of those that other points have asked for.
  size_t own = launch.problem.products ? ceilDiv(count * 11, 20) : count;
  fill(lineup, own / 2, point, poll(point, 1.7));
  fill(lineup, own - ceilDiv(own, 12), point,
       suggestSchedules(launch.problem, getGpu(), launch.points[point].m,
                        own + 1));
  fill(lineup, own, point, listOutsiders(point, launch.allowed));
  llvm::append_range(built, lineup);
  return lineup;
}

void Selector::complete(std::vector<Schedule> &lineup, size_t point,
                        size_t count) const {
  fill(lineup, count, point, listOutsiders(point, built));
  // As kernel-tune does.
  if (point + 1 == launch.points.size())
    llvm::append_range(lineup, tuning::listStreamingVariants(getBase(point)));
}

std::vector<Schedule> Selector::selectAgain(size_t index, size_t count) {
  const Point &point = launch.points[index];
  auto isTimed = [&](const Schedule &one) { return point.findTime(one); };
  std::vector<Schedule> near = poll(index, 1.06), lineup;
  llvm::erase_if(near, isTimed);
  // The next fit may well choose what several close rivals do.
  bool isInDoubt = near.size() > 4;
  std::optional<double> time = point.findTime(choices[index]);
  // A benchmark's choice must be no slower than its base, whatever the noise.
  constexpr double clearlyFaster = 0.99;
  if (point.isBenchmark && time && choices[index] != getBase(index))
    isInDoubt |= *time > clearlyFaster * *point.findTime(getBase(index));
  if (time && !isInDoubt)
    return {};
  fill(lineup, 1, index, choices[index]);
  fill(lineup, std::max<size_t>(count / 5, 1), index, near);
  // The fastest so far ties the two races together, as the base does.
  fill(lineup, lineup.size() + 1, index,
       llvm::min_element(point.race, [](const Timed &a, const Timed &b) {
         return a.microseconds < b.microseconds;
       })->schedule);
  return lineup;
}

/// Long calls get fewer, and so do tilings, which run at all of a launch's m.
static size_t countCandidates(const Launch &launch, double microseconds,
                              size_t most) {
  if (!launch.problem.products)
    return ceilDiv(most * 7, 4 * launch.points.size());
  return std::ceil(most * std::clamp(std::sqrt(400 / microseconds), 0.4, 1.0));
}

/// Leaves out the rows that are not timed now and have their bases already.
static void setBases(const Launch &launch, const Selector &selector,
                     ArrayRef<tuning::Lineup> lineups) {
  SmallVector<Variant> bases;
  for (auto [i, point] : llvm::enumerate(launch.points))
    if (!point.base || llvm::any_of(lineups, [m = point.m](auto &lineup) {
          return lineup.contains(m);
        }))
      bases.push_back({selector.getBase(i), point.m});
  // The last serves any m. Its own kernel may be built for a small one.
  bases.push_back({selector.getBase(launch.points.size() - 1)});
  kernel::FusionOp fusion = launch.fusion;
  SmallVector<Attribute> attributes;
  for (const Variant &base : bases)
    attributes.push_back(kernel::getScheduleAttr(fusion.getContext(), base));
  fusion.setSchedulesAttr(ArrayAttr::get(fusion.getContext(), attributes));
}

FailureOr<bool> model::prepare(Subject &subject, const CostConstants &k,
                               const tuning::PrepareOptions &options) {
  std::vector<Selector> selectors;
  selectors.reserve(subject.launches.size());
  for (const Launch &launch : subject.launches)
    selectors.emplace_back(launch, k);
  std::vector<tuning::Lineup> lineups;
  for (auto [launch, selector] : llvm::zip(subject.launches, selectors)) {
    tuning::Lineup &lineup = lineups.emplace_back();
    std::map<size_t, size_t> firstCounts;
    for (auto [i, point] : llvm::enumerate(launch.points)) {
      double whole = 0;
      for (const Selector &any : selectors)
        whole += any.predict(any.getBase(i), i);
      size_t count = countCandidates(launch, whole, options.candidates);
      std::vector<Schedule> selected;
      if (!point.race.empty())
        selected = selector.selectAgain(i, options.candidates);
      else if (selector.predict(selector.getBase(i), i) > kLeastShare * whole)
        selected = selector.selectFirst(i, firstCounts[i] = count);
      if (!selected.empty())
        lineup[point.m] = std::move(selected);
    }
    for (auto [i, count] : firstCounts)
      selector.complete(lineup[launch.points[i].m], i, count);
  }
  if (llvm::all_of(lineups, std::mem_fn(&tuning::Lineup::empty)))
    return false;
  for (auto [launch, selector] : llvm::zip(subject.launches, selectors))
    setBases(launch, selector, lineups);

  FailureOr<tuning::Search> search =
      tuning::prepareLineups(*subject.module, lineups, options);
  if (failed(search))
    return failure();
  search->key = subject.name;
  if (llvm::Error error = search->write(options.directory))
    return emitError(UnknownLoc::get(subject.module->getContext()),
                     toString(std::move(error)));
  return true;
}
