//===- Fit.cpp - Fitting the cost model's constants -----------------------===//
//
// Adam on the constants' logarithms, over all timings at each step. Choices
// have many local minima, so the errors alone count at first, and the choices
// then come in and harden. They only approximate the compiler's, which has few
// kernels for all m, so its real choices have the last word.
//
//===----------------------------------------------------------------------===//

#include "Fit.h"

#include "Loss.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Parallel.h"

#include <cmath>
#include <numbers>
#include <random>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

static double getStart(Unit unit) {
  switch (unit) {
  case Unit::Share:
    return 0.1;
  case Unit::Factor:
  case Unit::Microseconds:
  case Unit::Few:
    return 1;
  case Unit::Tens:
    return 10;
  case Unit::Hundreds:
    return 100;
  }
  llvm_unreachable("unknown unit");
}

/// Rounds to four digits. That keeps the last bits of exp and log, which differ
/// between machines, from growing into another result.
static void scale(CostConstants &k, size_t constant, double factor) {
  double &value = k.*kConstants[constant].member;
  to_float(formatv("{0:e3}", value * factor).str(), value);
}

namespace {
class Adam {
public:
  /// Moves `step` against `slopes`.
  void advance(const Vector &slopes, double rate, Vector &step) {
    constexpr double meanDecay = 0.8, squareDecay = 0.95;
    meanBias *= meanDecay;
    squareBias *= squareDecay;
    for (auto [slope, mean, square, position] :
         zip_equal(slopes, means, squares, step)) {
      mean = std::lerp(slope, mean, meanDecay);
      square = std::lerp(slope * slope, square, squareDecay);
      position -= rate * mean / (1 - meanBias) /
                  (std::sqrt(square / (1 - squareBias)) + 1e-6);
    }
  }

private:
  Vector means = {}, squares = {};
  double meanBias = 1, squareBias = 1;
};
} // namespace

/// The sum of `judge` over `losses`, in an order that threads do not change.
static Judgement judgeAll(MutableArrayRef<Loss> losses,
                          function_ref<Judgement(Loss &)> judge) {
  std::vector<Judgement> parts(losses.size());
  parallelFor(0, losses.size(), [&](size_t i) { parts[i] = judge(losses[i]); });
  return sum_of(parts, Judgement());
}

namespace {
/// The fit of one kind's constants.
class Fitter {
public:
  Fitter(MutableArrayRef<Loss> losses, ArrayRef<size_t> free, CostConstants &k)
      : losses(losses), free(free), k(k) {}

  void fitTilings();
  void fitPipelines();

private:
  static constexpr int kRounds = 42;
  static double getProgress(int round) { return round / (kRounds + 1.0); }

  void descend(double progress, bool renewsSlopes);
  void wander(const CostConstants &home, std::minstd_rand &random);
  /// Remembers `k` if it is the best so far.
  void offer(Judgement judgement) {
    if (judgement.getTotal() < least.getTotal()) {
      least = judgement;
      best = k;
    }
  }

  MutableArrayRef<Loss> losses;
  ArrayRef<size_t> free;
  CostConstants &k;
  Adam adam;
  CostConstants best;
  Judgement least = {.cost = INFINITY};
};
} // namespace

/// One round of steps, with `progress` from 0 to 1.
void Fitter::descend(double progress, bool renewsSlopes) {
  constexpr int steps = 10;
  constexpr double firstRate = 0.08, firstBlur = 0.02;
  // Where the times say little, a constant stays near its start.
  constexpr double anchor = 0.01;
  double stake = std::clamp(4 * progress - 1, 0.0, 1.0);
  double blur = firstBlur * std::max(1 - 1.5 * progress, 0.0);
  double rate =
      firstRate * (0.03 + (1 + std::cos(std::numbers::pi * progress)) / 2);
  parallelForEach(losses, [&](Loss &loss) {
    if (renewsSlopes)
      loss.forgetSlopes();
    loss.linearize(k, free, stake > 0);
  });

  Vector step = {};
  for (int i = 0; i < steps; ++i) {
    Vector slopes = {};
    for (const Loss &loss : losses)
      loss.addSlopes(step, stake, blur, slopes);
    for (size_t c : free) {
      double distance =
          std::log(k.*kConstants[c].member / getStart(kConstants[c].unit));
      slopes[c] += anchor * (distance + step[c]);
    }
    adam.advance(slopes, rate, step);
  }
  for (size_t c : free)
    scale(k, c, std::exp(step[c]));
}

/// Changes a few constants at random, and keeps each change that makes the real
/// choices better.
void Fitter::wander(const CostConstants &home, std::minstd_rand &random) {
  constexpr int trials = 100, changes = 2;
  constexpr double mostChange = 4, tether = 0.1;
  parallelForEach(losses, [&](Loss &loss) { loss.makeShortlist(k); });
  auto judge = [&](const CostConstants &trial) {
    Judgement all = judgeAll(
        losses, [&](Loss &loss) { return loss.judgeShortlist(trial); });
    for (size_t c : free) {
      double distance =
          std::log(trial.*kConstants[c].member / home.*kConstants[c].member);
      all.cost += tether * distance * distance;
    }
    return all.getTotal();
  };
  double current = judge(k);
  for (int i = 0; i < trials; ++i) {
    CostConstants trial = k;
    for (int change = 0; change < changes; ++change) {
      size_t constant = free[random() % free.size()];
      // Most changes are small.
      double draw = random() % 201 / 100.0 - 1;
      scale(trial, constant, std::pow(mostChange, draw * std::abs(draw)));
    }
    if (double total = judge(trial); total < current) {
      current = total;
      k = trial;
    }
  }
}

/// Real choices of tilings are quick to find, so they are tried directly.
void Fitter::fitTilings() {
  constexpr int walks = 4, mostWalks = 14;
  for (int round = 1; round <= kRounds; ++round)
    descend(getProgress(round), /*renewsSlopes=*/true);
  const CostConstants home = k;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): it must repeat.
  std::minstd_rand random;
  for (int walk = 0; walk < (least.breaches > 0 ? mostWalks : walks); ++walk) {
    wander(home, random);
    offer(judgeAll(losses, [&](Loss &loss) { return loss.judge(k); }));
  }
  k = best;
}

/// Those of pipelines take a second, so they only steer the later rounds.
void Fitter::fitPipelines() {
  constexpr int period = 3, firstJudged = 24, mostRounds = 57;
  constexpr double overtimeProgress = 0.8;
  for (int round = 1; round <= (least.breaches > 0 ? mostRounds : kRounds);
       ++round) {
    descend(round <= kRounds ? getProgress(round) : overtimeProgress,
            round % period == 1 || round <= 2 * period);
    if (round >= firstJudged && round % period == 0)
      offer(
          judgeAll(losses, [&](Loss &loss) { return loss.judgeAndLearn(k); }));
  }
  k = best;
}

CostConstants model::fit(ArrayRef<Subject> subjects,
                         ArrayRef<std::string> without) {
  CostConstants k;
  for (const Constant &constant : kConstants)
    k.*constant.member = !is_contained(without, constant.name)
                             ? getStart(constant.unit)
                         : constant.unit == Unit::Factor ? 1
                                                         : 0;
  // Tilings come first, since their times are part of the entries with GEMMs.
  for (Kind kind : {Kind::Tiling, Kind::Pipeline}) {
    std::vector<Loss> losses;
    for (const Subject &subject : subjects)
      for (const Launch &launch : subject.launches)
        if (launch.problem.products.has_value() == (kind == Kind::Pipeline))
          losses.emplace_back(subject, launch);
    SmallVector<size_t> free;
    for (auto [index, constant] : enumerate(kConstants))
      if (constant.kind == kind && !is_contained(without, constant.name))
        free.push_back(index);
    if (losses.empty() || free.empty())
      continue;
    Fitter fitter(losses, free, k);
    if (kind == Kind::Tiling)
      fitter.fitTilings();
    else
      fitter.fitPipelines();
  }
  return k;
}
