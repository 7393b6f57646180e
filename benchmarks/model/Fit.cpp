//===- Fit.cpp - Fitting the cost model's constants -----------------------===//

#include "Fit.h"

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

/// The model exists to choose, so most of the loss is the time that choosing by
/// it would lose, softened so that it has a slope. The errors of its logarithms
/// keep it near the truth: those between good runners, and less their mean.
static double getLoss(const Race &race, const CostConstants &constants) {
  constexpr double nearBest = 0.15;
  // Products are timed with more noise, which choices alone would learn.
  const double errorWeight = race.problem.products ? 6 : 1;
  const double meanWeight = 0.15 * errorWeight;
  const double softness = race.problem.products ? 0.015 : 0.005;
  SmallVector<double> predicted = race.predict(constants);
  double bestPredicted = *min_element(predicted), bestMeasured = INFINITY;
  for (const Runner &runner : race.runners)
    bestMeasured = std::min(bestMeasured, runner.microseconds);

  double chances = 0, lost = 0, weights = 0, errors = 0, squares = 0;
  for (auto [runner, time] : zip(race.runners, predicted)) {
    double behind = std::log(runner.microseconds / bestMeasured);
    double seems = std::log(time / bestPredicted);
    double chance = std::exp(-seems / softness);
    chances += chance;
    lost += chance * behind;
    double weight = std::exp(-behind / nearBest);
    double error = seems - behind + std::log(bestPredicted / bestMeasured);
    weights += weight;
    errors += weight * error;
    squares += weight * error * error;
  }
  double regret = lost / chances, mean = errors / weights;
  // One bad miss is worse than many small ones. The longest tilings show
  // bandwidth, where users spend their time and a percent is not noise.
  constexpr double longMicroseconds = 30;
  double stake =
      !race.problem.products && bestMeasured > longMicroseconds ? 10 : 1;
  return stake * regret * (1 + 25 * regret) +
         errorWeight * (squares / weights - mean * mean) +
         meanWeight * mean * mean;
}

/// Adam on the constants' logarithms, with slopes by finite differences.
CostConstants model::fit(ArrayRef<Race> races, unsigned steps) {
  constexpr double difference = 0.02, firstRate = 0.08, batch = 96,
                   anchor = 0.015;
  struct Moments {
    double slope = 0, square = 0;
  };
  std::array<Moments, std::size(kConstants)> moments;
  auto stride = static_cast<size_t>(std::ceil(races.size() / batch)) | 1;

  // Most constants belong to one kind of schedule, and need no slope on the
  // other.
  std::array<std::array<bool, 2>, std::size(kConstants)> matters = {};
  for (auto [constant, kinds] : zip(kConstants, matters)) {
    CostConstants doubled;
    doubled.*constant.member *= 2;
    for (const Race &race : races) {
      bool &found = kinds[race.problem.products.has_value()];
      auto predict = [&](const CostConstants &k, const Runner &runner) {
        return estimate(race.problem, runner.schedule, race.gpu, race.m, k);
      };
      found = found || any_of(race.runners, [&](const Runner &runner) {
                return predict(doubled, runner) != predict({}, runner);
              });
    }
  }

  CostConstants constants;
  for (unsigned step = 1; step <= steps; ++step) {
    auto getBatchLoss = [&](const CostConstants &tried, ArrayRef<bool> kinds) {
      double sum = 0;
      for (size_t i = step % stride; i < races.size(); i += stride)
        if (kinds[races[i].problem.products.has_value()])
          sum += getLoss(races[i], tried);
      return sum;
    };
    double rate =
        firstRate * (1 + std::cos(std::numbers::pi * step / (steps + 1))) / 2;
    CostConstants next = constants;
    for (auto [constant, moment, kinds] : zip(kConstants, moments, matters)) {
      CostConstants above = constants, below = constants;
      above.*constant.member *= 1 + difference;
      below.*constant.member /= 1 + difference;
      double slope = getBatchLoss(above, kinds) - getBatchLoss(below, kinds);
      // Where the times say little, a constant stays near its start.
      slope += 2 * difference * anchor *
               std::log(constants.*constant.member /
                        CostConstants().*constant.member);
      moment.slope = std::lerp(slope, moment.slope, 0.9);
      moment.square = std::lerp(slope * slope, moment.square, 0.99);
      double size = std::sqrt(moment.square / (1 - std::pow(0.99, step)));
      next.*constant.member *= std::exp(-rate * moment.slope / (size + 1e-5));
    }
    constants = next;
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
