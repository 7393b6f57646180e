//===- Choice.cpp - Choosing schedules by their predicted times -----------===//

#include "Rules.h"
#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Mapped.h"
#include "kiln/Schedule/SumOrder.h"
#include "kiln/Schedule/Wgmma.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;

llvm::SmallVector<Sample> kiln::getSamples(const Problem &problem) {
  if (problem.mapping)
    return mapped::getSamples(problem);
  if (!problem.isDynamic())
    return {{1, 1}};
  llvm::SmallVector<Sample> samples;
  if (problem.products) {
    // A product's time is a staircase, with a step at every tile of rows.
    // Engines spend most of their time on the first few, and the first has
    // three octaves.
    samples.push_back({8, 6});
    for (int64_t m : {16, 24, 32, 48, 64, 80, 96, 112, 128})
      samples.push_back({m, m == 24 || m == 80 || m == 112 ? 1.0 : 2.0});
    // Past those, a step can come at any multiple of the least difference
    // between tiles. All octaves count alike, and callers like their ends.
    constexpr int64_t step = 16;
    for (int64_t m = 128 + step; m <= 4096; m += step)
      samples.push_back({m, 4.0 * step / m + llvm::isPowerOf2_64(m) * 0.4});
    samples.push_back({16384, 2});
    return samples;
  }
  // Past a gigabyte or so, nothing changes. That is where bandwidth shows.
  constexpr double enough = 4e8;
  for (int64_t m = 1; m < (1 << 24) && countBytes(problem, m) < enough; m *= 4)
    samples.push_back({m, countBytes(problem, m) < enough / 16 ? 1.0 : 6.0});
  samples.push_back({samples.empty() ? 1 : samples.back().m * 4, 12});
  return samples;
}

bool kiln::isFine(const Problem &problem, const Schedule &schedule) {
  const auto *pipeline = std::get_if<Pipeline>(&schedule);
  return pipeline && wgmma::isFine(problem, *pipeline);
}

llvm::SmallVector<int64_t> kiln::listFineRows() {
  llvm::SmallVector<int64_t> ms;
  for (int64_t m = 8; m <= 4096; m += m < 512 ? 8 : 16)
    ms.push_back(m);
  return ms;
}

static bool haveSameTile(const Schedule &a, const Schedule &b) {
  if (const auto *tiling = std::get_if<Tiling>(&a))
    return llvm::all_of(std::array{0, 1},
                        [&](int dim) {
                          return tiling->getSide(dim) ==
                                 std::get<Tiling>(b).getSide(dim);
                        }) &&
           tiling->getThreads() == std::get<Tiling>(b).getThreads();
  const auto &p = std::get<Pipeline>(a), &q = std::get<Pipeline>(b);
  return p.tile == q.tile && p.swapped == q.swapped && p.split == q.split;
}

std::vector<Schedule> kiln::suggestSchedules(const Problem &problem,
                                             const Gpu &gpu, int64_t m,
                                             size_t count) {
  const double handicap = problem.products ? 1.04 : 1.01;
  std::vector<Schedule> rest = listSchedules(problem, gpu, /*aligned=*/true),
                        chosen;
  keepBestOrder(problem, gpu, rest);
  // An order of sums serves every m, so it is no use if it suits only this one.
  bool fixesOrder =
      !problem.products && (problem.sumsAlong(0) || problem.sumsAlong(1));
  int64_t other = fixesOrder ? getSamples(problem).back().m : m;
  auto times = llvm::map_to_vector(rest, [&](const Schedule &schedule) {
    double time = estimate(problem, schedule, gpu, m);
    if (other == m)
      return time;
    return std::sqrt(time * estimate(problem, schedule, gpu, other));
  });
  while (chosen.size() < std::min(count, rest.size())) {
    double *best = llvm::min_element(times);
    chosen.push_back(rest[best - times.begin()]);
    *best = INFINITY;
    for (auto [schedule, time] : llvm::zip(rest, times))
      if (haveSameTile(schedule, chosen.back()))
        time *= handicap;
  }
  return chosen;
}

/// Picks schedules one at a time, each the one that helps most, while that is
/// worth another kernel. Then each sample goes to the fastest of them.
static llvm::SmallVector<Variant> cover(const Problem &problem, const Gpu &gpu,
                                        llvm::ArrayRef<Schedule> schedules,
                                        size_t mostKernels,
                                        const CostConstants &k, bool aligned) {
  constexpr double leastGain = 0.015, worthASwitch = 0.005;
  llvm::SmallVector<Sample> samples = getSamples(problem);
  auto ms = llvm::map_to_vector(samples, std::mem_fn(&Sample::m));
  std::vector<Times> logTimes;
  logTimes.reserve(schedules.size());
  for (const Schedule &schedule : schedules)
    for (double &time : logTimes.emplace_back(
             estimate(problem, schedule, gpu, ms, k, aligned)))
      time = std::log(time);

  llvm::SmallVector<size_t> chosen;
  llvm::SmallVector<double> best(samples.size(), 100);
  while (chosen.size() < mostKernels) {
    std::optional<size_t> pick;
    double mostGain = leastGain;
    for (auto [i, times] : llvm::enumerate(logTimes)) {
      double gain = 0;
      for (auto [sample, time, bestTime] : llvm::zip(samples, times, best))
        gain += sample.weight * std::max(bestTime - time, 0.0);
      if (gain > mostGain &&
          (chosen.empty() ||
           !checkSameSums(problem, schedules[chosen[0]], schedules[i]))) {
        mostGain = gain;
        pick = i;
      }
    }
    if (!pick)
      break;
    chosen.push_back(*pick);
    for (auto [bestTime, time] : llvm::zip(best, logTimes[*pick]))
      bestTime = std::min(bestTime, time);
  }

  llvm::SmallVector<Variant> variants;
  std::optional<size_t> current;
  for (size_t s = samples.size(); !chosen.empty() && s-- > 0;) {
    if (current && logTimes[*current][s] <= best[s] + worthASwitch)
      continue;
    int64_t maxM = current ? samples[s].m : 0;
    current = *llvm::find_if(
        chosen, [&](size_t i) { return logTimes[i][s] == best[s]; });
    variants.insert(variants.begin(), {schedules[*current], maxM});
  }
  return variants;
}

/// What a choice costs that takes these logarithms of time at `ms`: their
/// integral over the logarithm of m, and more for each step, by the square of
/// its height.
static double rateCurve(llvm::ArrayRef<int64_t> ms,
                        llvm::ArrayRef<double> logs) {
  constexpr double stepWeight = 0.15;
  double cost = logs.front();
  for (size_t i = 1; i < ms.size(); ++i) {
    double step = std::max(logs[i] - logs[i - 1], 0.0);
    cost += logs[i] * (ms[i] - ms[i - 1]) / ms[i] + stepWeight * step * step;
  }
  return cost;
}

/// Lays fine pipelines over `variants`, where the model is sure that they gain.
/// They are picked one at a time too.
static llvm::SmallVector<Variant> fillSteps(const Problem &problem,
                                            const Gpu &gpu,
                                            llvm::ArrayRef<Variant> variants,
                                            llvm::ArrayRef<Schedule> fine,
                                            const CostConstants &k) {
  constexpr size_t mostKernels = 10;
  constexpr double doubt = 1.003, doubtMicroseconds = 0.15, leastGain = 0.001;
  llvm::SmallVector<int64_t> ms = listFineRows();
  if (!problem.isDynamic())
    ms.truncate(1);

  // At each m, the schedule so far and the logarithm that another must beat.
  llvm::SmallVector<const Schedule *> serving;
  Times best;
  for (const Variant &variant : variants) {
    auto own =
        llvm::ArrayRef(ms).drop_front(best.size()).take_while([&](int64_t m) {
          return variant.serves(m);
        });
    serving.append(own.size(), &variant.schedule);
    for (double time : estimate(problem, variant.schedule, gpu, own, k))
      best.push_back(std::log((time - doubtMicroseconds) / doubt));
  }

  std::vector<Times> logs;
  for (const Schedule &schedule : fine)
    for (double &time :
         logs.emplace_back(estimate(problem, schedule, gpu, ms, k)))
      time = std::log(time);
  Times trial(ms.size());
  auto rateWith = [&](const Times &own) {
    for (auto [least, time, before] : llvm::zip_equal(trial, own, best))
      least = std::min(time, before);
    return rateCurve(ms, trial);
  };
  for (size_t kernels = 0; kernels < mostKernels; ++kernels) {
    auto costs = llvm::map_to_vector(logs, rateWith);
    size_t pick = llvm::min_element(costs) - costs.begin();
    if (costs[pick] > rateCurve(ms, best) - leastGain)
      break;
    for (auto [schedule, time, before] : llvm::zip(serving, logs[pick], best))
      if (time < before)
        std::tie(schedule, before) = std::pair(&fine[pick], time);
  }

  llvm::SmallVector<Variant> filled;
  auto append = [&](const Schedule &schedule, int64_t maxM) {
    if (!filled.empty() && filled.back().schedule == schedule)
      filled.pop_back();
    filled.push_back({schedule, maxM});
  };
  for (auto [schedule, m] : llvm::zip(serving, ms))
    append(*schedule, problem.isDynamic() ? m : 0);
  for (const Variant &variant : variants)
    if (problem.isDynamic() && variant.serves(ms.back() + 1))
      append(variant.schedule, variant.maxM);
  return filled;
}

llvm::SmallVector<Variant> kiln::chooseAmong(const Problem &problem,
                                             const Gpu &gpu,
                                             llvm::ArrayRef<Schedule> schedules,
                                             const CostConstants &k) {
  std::vector<Schedule> usual, fine;
  for (const Schedule &schedule : schedules)
    (isFine(problem, schedule) ? fine : usual).push_back(schedule);
  if (usual.empty())
    std::swap(usual, fine);
  llvm::SmallVector<Variant> variants = cover(
      problem, gpu, usual, problem.products ? 16 : 3, k, /*aligned=*/true);
  if (fine.empty())
    return variants;
  return fillSteps(problem, gpu, variants, fine, k);
}

Variants kiln::chooseVariants(const Problem &problem, const Gpu &gpu,
                              Veto veto) {
  auto listAllowed = [&](bool aligned) {
    std::vector<Schedule> all = listSchedules(problem, gpu, aligned), allowed;
    // Before any veto, so that the bits do not depend on ptxas.
    keepBestOrder(problem, gpu, all);
    llvm::copy_if(all, std::back_inserter(allowed), [&](const Schedule &one) {
      return !veto || !veto(one, aligned);
    });
    return allowed.empty() ? all : allowed;
  };
  Variants variants;
  std::vector<Schedule> schedules = listAllowed(/*aligned=*/true);
  variants.list = chooseAmong(problem, gpu, schedules, kFitted);
  if (variants.list.empty())
    return variants;
  applyRules(problem, gpu, schedules, variants.list);

  // Without a fallback, calls that are not aligned take the last variant.
  Schedule largest = variants.list.back().schedule;
  bool canBeUnaligned =
      llvm::any_of(problem.accesses, [](const Access &access) {
        return access.widths.aligned != access.widths.always;
      });
  bool needsItsOwn = (canBeUnaligned && !problem.products) ||
                     (veto && veto(largest, /*aligned=*/false));
  if (needsItsOwn && !problem.sumsAlong(0) && !problem.sumsAlong(1))
    for (const Variant &variant :
         cover(problem, gpu, listAllowed(/*aligned=*/false), 1, kFitted, false))
      variants.fallback = variant.schedule;
  return variants;
}
