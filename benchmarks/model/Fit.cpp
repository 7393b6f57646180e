//===- Fit.cpp - Fitting the cost model's constants -----------------------===//

#include "Fit.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>
#include <numbers>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

namespace {
struct Constant {
  StringLiteral name;
  double CostConstants::*member;
};
} // namespace

static constexpr Constant kConstants[] = {
#define CONSTANT(name, value) {#name, &CostConstants::name},
#include "kiln/Schedule/Constants.def"
};

using Slopes = std::array<double, std::size(kConstants)>;

/// The model exists to choose, so most of the loss is the time that choosing by
/// it would lose, softened so that it has a slope. The errors of its logarithms
/// keep it near the truth: those between good runners, and less their mean.
///
/// Choices have many local minima. So the errors alone count at first, and the
/// choices come in and harden as `progress` goes from 0 to 1.
///
/// Returns the loss's slope in the logarithm of each predicted time.
static SmallVector<double>
getLossSlopes(const Race &race, ArrayRef<double> predicted, double progress) {
  constexpr double nearBest = 0.15, longMicroseconds = 30;
  // Products are timed with more noise, which choices alone would learn.
  bool isProduct = race.problem.products.has_value();
  double errorWeight = isProduct ? 6 : 1, meanWeight = 0.15 * errorWeight;
  double softness =
      (isProduct ? 0.015 : 0.005) + 0.025 * std::max(1 - 1.5 * progress, 0.0);
  double bestPredicted = *min_element(predicted), bestMeasured = INFINITY;
  for (const Runner &runner : race.runners)
    bestMeasured = std::min(bestMeasured, runner.microseconds);
  // The longest tilings show bandwidth, where users spend their time and a
  // percent is not noise.
  double stake = std::clamp(3 * progress - 1, 0.0, 1.0) *
                 (!isProduct && bestMeasured > longMicroseconds ? 10 : 1);

  struct Term {
    double behind, chance, weight, error;
  };
  SmallVector<Term> terms;
  double chances = 0, lost = 0, weights = 0, errors = 0;
  for (auto [runner, time] : zip(race.runners, predicted)) {
    double behind = std::log(runner.microseconds / bestMeasured);
    const Term &term = terms.emplace_back(Term{
        behind, std::pow(bestPredicted / time, 1 / softness),
        std::exp(-behind / nearBest), std::log(time / runner.microseconds)});
    chances += term.chance;
    lost += term.chance * behind;
    weights += term.weight;
    errors += term.weight * term.error;
  }
  // One bad miss is worse than many small ones, so the loss is
  //   stake (regret + 100 regret²) + errorWeight variance + meanWeight mean².
  double regret = lost / chances, mean = errors / weights;
  return map_to_vector(terms, [&](const Term &term) {
    return stake * (1 + 200 * regret) * term.chance / chances *
               (regret - term.behind) / softness +
           2 * term.weight / weights *
               (errorWeight * (term.error - mean) + meanWeight * mean);
  });
}

/// How each runner's microseconds change with the constants' logarithms. Those
/// of the entry's other launches are left to their own races.
static std::vector<Slopes> getTimeSlopes(const Race &race,
                                         const CostConstants &constants) {
  constexpr double difference = 0.01;
  std::vector<Slopes> all(race.runners.size());
  for (auto [runner, slopes] : zip(race.runners, all)) {
    auto predict = [&](const CostConstants &k) {
      return estimate(race.problem, runner.schedule, race.gpu, race.m, k)[0];
    };
    double time = predict(constants);
    for (auto [constant, slope] : zip(kConstants, slopes)) {
      CostConstants above = constants;
      above.*constant.member *= 1 + difference;
      slope = (predict(above) - time) / difference;
    }
  }
  return all;
}

/// Adam on the constants' logarithms, over all races at each step. The times'
/// slopes cost most of the time and change slowly, so they are kept a while.
CostConstants model::fit(ArrayRef<Race> races, unsigned steps) {
  constexpr double firstRate = 0.04, anchor = 0.4;
  constexpr unsigned stepsPerSlopes = 10;
  struct Moments {
    double slope = 0, square = 0;
  };
  std::array<Moments, std::size(kConstants)> moments;
  std::vector<std::vector<Slopes>> timeSlopes(races.size());

  CostConstants constants;
  for (unsigned step = 0; step < steps; ++step) {
    double progress = (step + 1.0) / (steps + 1);
    Slopes slopes = {};
    for (auto [race, ofRunners] : zip(races, timeSlopes)) {
      if (step % stepsPerSlopes == 0)
        ofRunners = getTimeSlopes(race, constants);
      SmallVector<double> predicted = race.predict(constants);
      for (auto [time, outer, inner] :
           zip(predicted, getLossSlopes(race, predicted, progress), ofRunners))
        for (auto [sum, slope] : zip(slopes, inner))
          sum += outer / time * slope;
    }
    double rate = firstRate * (1 + std::cos(std::numbers::pi * progress)) / 2;
    for (auto [constant, moment, slope] : zip(kConstants, moments, slopes)) {
      double &value = constants.*constant.member;
      // Where the times say little, a constant stays near its start.
      slope += anchor * std::log(value / CostConstants().*constant.member);
      moment.slope = std::lerp(slope, moment.slope, 0.9);
      moment.square = std::lerp(slope * slope, moment.square, 0.99);
      double size = std::sqrt(moment.square / (1 - std::pow(0.99, step + 1)));
      value *= std::exp(-rate * moment.slope / (size + 1e-5));
    }
  }
  return constants;
}

std::string model::rewriteConstants(StringRef text,
                                    const CostConstants &constants) {
  std::string rewritten;
  raw_string_ostream os(rewritten);
  for (StringRef line : split(text.rtrim('\n'), '\n')) {
    const auto *known = find_if(kConstants, [&](const Constant &constant) {
      return line.starts_with(("CONSTANT(" + constant.name + ",").str());
    });
    if (known == std::end(kConstants))
      os << line << "\n";
    else
      os << "CONSTANT(" << known->name << ", "
         << format("%.4g", constants.*known->member) << ")\n";
  }
  return rewritten;
}
