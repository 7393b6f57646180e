//===- Loss.cpp - What wrong predictions cost one launch ------------------===//

#include "Loss.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>
#include <numeric>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

namespace {
struct Weights {
  /// Of the errors beside the choices.
  double error;
  /// The difference of two logarithms at which a choice is in doubt.
  double softness;
};
} // namespace

/// The variance of a race's errors counts fully, since it changes the ranking,
/// and the square of their mean only this much.
static constexpr double kMeanWeight = 0.15;

/// GEMMs are timed with more noise, which the choices alone would learn.
static Weights getWeights(const Launch &launch) {
  return launch.problem.products ? Weights{12, 0.008} : Weights{4, 0.003};
}

Loss::Loss(const Subject &subject, const Launch &launch)
    : subject(subject), launch(launch),
      isMinor(!launch.problem.products &&
              any_of(subject.launches,
                     [](const Launch &other) {
                       return other.problem.products.has_value();
                     })),
      samples(getSamples(launch.problem)) {
  SmallVector<int64_t> fineRows = listFineRows();
  for (const Point &point : launch.points) {
    if (point.race.empty() || (isMinor && !point.isBenchmark))
      continue;
    const Sample *sample =
        std::partition_point(samples.begin(), samples.end() - 1,
                             [&](Sample other) { return other.m < point.m; });
    int64_t m = launch.problem.products && point.m <= fineRows.back()
                    ? *lower_bound(fineRows, point.m)
                    : sample->m;
    double base = point.findTime(*point.base).value_or(INFINITY);
    Facts &facts = known.emplace_back(Facts{&point, m, base, base});
    for (const Schedule &schedule : launch.allowed) {
      std::optional<double> time = point.findTime(schedule);
      facts.times.push_back(time.value_or(0));
      facts.best = std::min(facts.best, time.value_or(INFINITY));
    }
  }

  std::vector<const Schedule *> firsts;
  for (const Schedule &schedule : launch.allowed) {
    auto first = find_if(firsts, [&](const Schedule *other) {
      return !checkSameSums(launch.problem, *other, schedule);
    });
    orders.push_back(first - firsts.begin());
    if (first == firsts.end())
      firsts.push_back(&schedule);
  }
  for (Facts &facts : known) {
    facts.orderTimes.resize(firsts.size());
    for (auto [order, time] : zip_equal(orders, facts.times))
      if (double &best = facts.orderTimes[order];
          time > 0 && (best == 0 || time < best))
        best = time;
  }
}

/// Of choosing a schedule that takes `time`, or 0 if it was not timed.
double Loss::getCost(const Facts &facts, double time) const {
  constexpr double untimedShare = 1.02, squareWeight = 20;
  constexpr double longMicroseconds = 30, longWeight = 3;
  constexpr double noise = 0.008, benchmarkWeight = 5;
  if (time == 0)
    time = facts.base * untimedShare;
  // One bad miss is worse than many small ones.
  double regret = std::max(std::log(time / facts.best), 0.0);
  double cost = regret + squareWeight * regret * regret;
  // Long tilings show bandwidth, where a percent is not noise.
  if (!launch.problem.products && facts.best > longMicroseconds)
    cost *= longWeight;
  if (facts.point->isBenchmark)
    cost +=
        benchmarkWeight * std::max(std::log(time / facts.base) - noise, 0.0);
  return cost;
}

//===----------------------------------------------------------------------===//
// Real choices
//===----------------------------------------------------------------------===//

Judgement Loss::judge(ArrayRef<Schedule> choices) const {
  Judgement judgement;
  for (const Facts &facts : known) {
    double time = facts.point->findTime(getChoice(choices, facts)).value_or(0);
    judgement.cost += isMinor ? 0 : getCost(facts, time);
    judgement.breaches +=
        facts.point->isBenchmark &&
        (time == 0 || time > facts.base * kBenchmarkTolerance);
  }
  return judgement;
}

Judgement Loss::judge(const CostConstants &k) const {
  return judge(launch.choose(k));
}

Judgement Loss::judgeAndLearn(const CostConstants &k) {
  constexpr double warning = 1.015, firstWeight = 0.25;
  std::vector<Schedule> choices = launch.choose(k);
  for (Facts &facts : known) {
    const Schedule &choice = getChoice(choices, facts);
    size_t culprit = find(launch.allowed, choice) - launch.allowed.begin();
    if (facts.point->isBenchmark && culprit < launch.allowed.size() &&
        facts.point->findTime(choice).value_or(INFINITY) > facts.base * warning)
      facts.culprits[culprit] =
          std::max(2 * facts.culprits[culprit], firstWeight);
  }
  return judge(choices);
}

void Loss::makeShortlist(const CostConstants &k) {
  constexpr size_t overall = 30, atEachSample = 10;
  auto ms = map_to_vector(samples, std::mem_fn(&Sample::m));
  Ranking means;
  std::vector<Ranking> rankings(launch.fixesOrder() ? 0 : samples.size());
  for (auto [index, schedule] : enumerate(launch.allowed)) {
    means.emplace_back(predictOverall(index, k), index);
    for (auto [time, ranking] :
         zip(estimate(launch.problem, schedule, getGpu(), ms, k), rankings))
      ranking.emplace_back(time, index);
  }
  // A schedule that fixes an order of sums brings all others of that order.
  auto getGroup = [&](size_t index) {
    return launch.fixesOrder() ? orders[index] : index;
  };
  std::set<size_t> groups;
  auto addBest = [&](Ranking &ranking, size_t count) {
    sort(ranking);
    for (auto [time, index] : ArrayRef(ranking).take_front(count))
      groups.insert(getGroup(index));
  };
  addBest(means, overall);
  for (Ranking &ranking : rankings)
    addBest(ranking, atEachSample);
  shortlist.clear();
  for (auto [index, schedule] : enumerate(launch.allowed))
    if (groups.contains(getGroup(index)))
      shortlist.push_back(schedule);
}

Judgement Loss::judgeShortlist(const CostConstants &k) const {
  if (known.empty())
    return {};
  Judgement judgement =
      shortlist.empty() ? judge(k) : judge(launch.choose(k, shortlist));
  if (isMinor)
    return judgement;
  for (const Facts &facts : known) {
    double time =
        predictRest(facts, k) + estimate(launch.problem, *facts.point->base,
                                         getGpu(), facts.point->m, k)[0];
    double error = std::log(time / facts.base);
    judgement.cost += getWeights(launch).error * kMeanWeight * error * error;
  }
  return judgement;
}

//===----------------------------------------------------------------------===//
// Linearizing
//===----------------------------------------------------------------------===//

double Loss::predictOverall(size_t schedule, const CostConstants &k) const {
  Times times =
      estimate(launch.problem, launch.allowed[schedule], getGpu(),
               map_to_vector<16>(samples, std::mem_fn(&Sample::m)), k);
  double sum = 0, weights = 0;
  for (auto [sample, time] : zip_equal(samples, times)) {
    sum += sample.weight * std::log(time);
    weights += sample.weight;
  }
  return std::exp(sum / weights);
}

/// The microseconds of each cell from the number `first` on.
std::vector<double> Loss::predict(const CostConstants &k, size_t first) const {
  std::vector<double> times(cells.size() - first);
  SmallVector<int64_t, 32> ms;
  SmallVector<size_t, 32> places;
  for (auto cell = cells.begin(); cell != cells.end();) {
    size_t schedule = cell->first.schedule;
    ms.clear();
    places.clear();
    for (; cell != cells.end() && cell->first.schedule == schedule; ++cell) {
      if (cell->second < first)
        continue;
      if (cell->first.m == kOverall) {
        times[cell->second - first] = predictOverall(schedule, k);
      } else {
        ms.push_back(cell->first.m);
        places.push_back(cell->second - first);
      }
    }
    if (!ms.empty())
      for (auto [place, time] :
           zip_equal(places, estimate(launch.problem, launch.allowed[schedule],
                                      getGpu(), ms, k)))
        times[place] = time;
  }
  return times;
}

size_t Loss::getCell(size_t schedule, int64_t m) {
  return cells.try_emplace({schedule, m}, cells.size()).first->second;
}

/// The microseconds of the entry's other launches.
double Loss::predictRest(const Facts &facts, const CostConstants &k) const {
  size_t row = facts.point - launch.points.data();
  double rest = 0;
  for (const Launch &other : subject.launches)
    if (&other != &launch)
      rest += estimate(other.problem, *other.points[row].base, getGpu(),
                       facts.point->m, k)[0];
  return rest;
}

void Loss::addObservations(const Facts &facts, const CostConstants &k) {
  // Errors count among the schedules that are about this near the best.
  constexpr double near = 0.15;
  const Point &point = *facts.point;
  double rest = predictRest(facts, k), weights = 0;
  std::vector<Observation> &race = races.emplace_back();
  for (auto [schedule, time] : enumerate(facts.times)) {
    if (time == 0)
      continue;
    race.push_back({getCell(schedule, point.m), rest, time,
                    std::pow(facts.best / time, 1 / near)});
    weights += race.back().weight;
  }
  for (Observation &observation : race)
    observation.weight /= weights;
}

/// Its options are the front runners, and the cheapest that is within reach.
void Loss::addDecision(Ranking ranking, int64_t m, double softness,
                       function_ref<double(size_t)> getCost) {
  constexpr size_t frontRunners = 10;
  constexpr double reach = 1.1;
  auto rest = ranking.begin() + std::min(ranking.size(), frontRunners);
  std::partial_sort(ranking.begin(), rest, ranking.end());
  Decision &decision = decisions.emplace_back(Decision{{}, softness});
  // Ties go by the schedule's number, whatever order the sorting has left.
  std::pair<double, size_t> cheapest = {INFINITY, 0};
  for (auto [time, schedule] : ranking)
    if (time < reach * ranking.front().first)
      cheapest = std::min(cheapest, {getCost(schedule), schedule});
  bool hasCheapest = false;
  for (size_t schedule : make_second_range(make_range(ranking.begin(), rest))) {
    decision.options.push_back({getCell(schedule, m), getCost(schedule)});
    hasCheapest |= decision.options.back().cost <= cheapest.first;
  }
  if (!hasCheapest)
    decision.options.push_back({getCell(cheapest.second, m), cheapest.first});
}

/// As the compiler does, takes the order of sums that is best over all samples,
/// and then at each point the best schedule that has it.
void Loss::addDecisions(const CostConstants &k) {
  double softness = getWeights(launch).softness;
  size_t order = 0;
  if (launch.fixesOrder()) {
    Ranking ranking;
    for (size_t schedule = 0; schedule < orders.size(); ++schedule)
      ranking.emplace_back(predictOverall(schedule, k), schedule);
    order = orders[min_element(ranking)->second];
    addDecision(std::move(ranking), kOverall, softness / 2,
                [&](size_t schedule) {
                  double cost = 0;
                  for (const Facts &facts : known)
                    cost += getCost(facts, facts.orderTimes[orders[schedule]]);
                  return cost;
                });
  }

  for (const Facts &facts : known) {
    size_t base =
        find(launch.allowed, *facts.point->base) - launch.allowed.begin();
    for (auto [culprit, weight] : facts.culprits) {
      if (base == launch.allowed.size())
        break;
      int64_t m = orders[culprit] == orders[base] ? facts.sample : kOverall;
      decisions.push_back(
          {{{getCell(base, m), 0}, {getCell(culprit, m), weight}}, softness});
    }
  }

  auto ms = map_to_vector(known, std::mem_fn(&Facts::sample));
  std::vector<Ranking> rankings(known.size());
  for (auto [index, schedule] : enumerate(launch.allowed))
    if (orders[index] == order)
      for (auto [time, ranking] : zip_equal(
               estimate(launch.problem, schedule, getGpu(), ms, k), rankings))
        ranking.emplace_back(time, index);
  for (auto [facts, ranking] : zip_equal(known, rankings))
    if (ranking.size() > 1)
      addDecision(std::move(ranking), facts.sample, softness,
                  [&, &facts = facts](size_t schedule) {
                    return getCost(facts, facts.times[schedule]);
                  });
}

void Loss::forgetSlopes() {
  cells.clear();
  slopes.clear();
}

void Loss::linearize(const CostConstants &k, ArrayRef<size_t> free,
                     bool withChoices) {
  constexpr double difference = 0.02;
  if (isMinor)
    return;
  size_t first = cells.size();
  races.clear();
  decisions.clear();
  for (const Facts &facts : known)
    addObservations(facts, k);
  if (withChoices && !known.empty() && !launch.allowed.empty())
    addDecisions(k);

  logs = predict(k, 0);
  slopes.resize(free.size());
  for (auto [constant, column] : zip_equal(free, slopes)) {
    CostConstants above = k;
    above.*kConstants[constant].member *= 1 + difference;
    column.first = constant;
    for (auto [higher, time] :
         zip_equal(predict(above, first), drop_begin(logs, first)))
      column.second.push_back((higher / time - 1) / difference);
  }
  for (double &time : logs)
    time = std::log(time);
}

//===----------------------------------------------------------------------===//
// Slopes
//===----------------------------------------------------------------------===//

void Loss::addSlopes(const Vector &step, double stake, double blur,
                     Vector &sums) const {
  std::vector<double> now = logs, outer(logs.size());
  for (const auto &[constant, column] : slopes)
    for (size_t cell = 0; cell < now.size(); ++cell)
      now[cell] += column[cell] * step[constant];

  Weights weights = getWeights(launch);
  SmallVector<double, 64> errors, shares, chances;
  for (ArrayRef<Observation> race : races) {
    errors.clear();
    shares.clear();
    double mean = 0;
    for (const Observation &one : race) {
      double time = std::exp(now[one.cell]);
      errors.push_back(std::log((time + one.rest) / one.measured));
      shares.push_back(time / (time + one.rest));
      mean += one.weight * errors.back();
    }
    for (auto [one, error, share] : zip_equal(race, errors, shares))
      outer[one.cell] += 2 * weights.error * one.weight * share *
                         (error - mean + kMeanWeight * mean);
  }

  for (const Decision &decision : decisions) {
    double softness = decision.softness * (1 + blur / weights.softness);
    double least = INFINITY, all = 0, expected = 0;
    for (const Option &option : decision.options)
      least = std::min(least, now[option.cell]);
    chances.clear();
    for (const Option &option : decision.options) {
      chances.push_back(std::exp((least - now[option.cell]) / softness));
      all += chances.back();
      expected += chances.back() * option.cost;
    }
    for (auto [option, chance] : zip_equal(decision.options, chances))
      outer[option.cell] +=
          stake * chance / all * (expected / all - option.cost) / softness;
  }

  for (const auto &[constant, column] : slopes)
    sums[constant] +=
        std::inner_product(column.begin(), column.end(), outer.begin(), 0.0);
}
