//===- SumOrder.cpp - In which order a schedule adds ----------------------===//

#include "kiln/Schedule/SumOrder.h"

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Decoding.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <numeric>

using namespace kiln;

static SumOrder getOrder(const Problem &problem, const Tiling &t) {
  SumOrder order;
  for (int dim : {0, 1})
    if (problem.sumsAlong(dim) ||
        llvm::any_of(problem.sections,
                     [&](const Problem &one) { return one.sumsAlong(dim); }))
      order.digits[dim] = {t.vector[dim], t.lanes[dim], t.warps[dim],
                           t.repeat[dim], t.cluster[dim]};
  return order;
}

static SumOrder getOrder(const Problem &problem, const Pipeline &p) {
  SumOrder order = {.parts = p.getParts()};
  const Products &products = *problem.products;
  if (products.decodes() && decoding::countTeams(p) > 1)
    order.teams = {decoding::countTeams(p), decoding::getShare(products, p)};
  for (const Problem &section : problem.sections)
    order.sections.push_back(getOrder(section, p));
  if (order.parts == 1)
    return order;
  order.blocksPerCut = p.depth;
  if (!products.k.isDynamic())
    order.blocksPerCut *=
        ceilDiv(ceilDiv(products.k.size, products.getBlockElements() * p.depth),
                order.parts);
  order.addsByRank = problem.isBatchInvariant && order.parts > 2;
  order.dependsOnPlace = p.splitTail || (order.parts > 2 && !order.addsByRank);
  return order;
}

SumOrder kiln::getSumOrder(const Problem &problem, const Schedule &schedule) {
  return std::visit([&](const auto &one) { return getOrder(problem, one); },
                    schedule);
}

static std::string describeK(const Problem &problem, const SumOrder &order) {
  std::string text = "adds K in one part";
  if (order.parts > 1)
    text = llvm::formatv(
        "cuts K into {0} parts, every {1} elements", order.parts,
        order.blocksPerCut * problem.products->getBlockElements());
  if (order.teams[0])
    text += llvm::formatv(", with {0} teams that take turns of {1}",
                          order.teams[0], order.teams[1]);
  return text;
}

std::optional<std::string> kiln::checkSameSums(const Problem &problem,
                                               const Schedule &a,
                                               const Schedule &b) {
  SumOrder first = getSumOrder(problem, a), second = getSumOrder(problem, b);
  if (first.digits != second.digits)
    return "all variants of a sum must tile its dimension alike, so that a "
           "row has the same bits at any m";
  if (problem.isBatchInvariant && first != second)
    return llvm::formatv("with kernel.batch_invariant all variants must sum in "
                         "one order, but it {0}, and the first {1}",
                         describeK(problem, second), describeK(problem, first));
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// One order for every m
//===----------------------------------------------------------------------===//

llvm::SmallVector<int64_t> kiln::listRowsOfOrders() {
  llvm::SmallVector<int64_t> ms;
  for (int halves = 0; halves <= 24; ++halves)
    ms.push_back((halves % 2 ? 3 : 2) * (int64_t{1} << halves / 2) / 2);
  return ms;
}

void kiln::keepBestOrder(const Problem &problem, const Gpu &gpu,
                         std::vector<Schedule> &schedules) {
  if (!problem.isBatchInvariant || !problem.products || schedules.empty())
    return;
  llvm::SmallVector<Sample> samples = getSamples(problem);
  llvm::SmallVector<int64_t> ms = {samples.front().m};
  if (samples.size() > 1)
    ms = listRowsOfOrders();

  // Engines spend most of their time at a few rows.
  constexpr int64_t fewRows = 64;
  constexpr double fewWeight = 1.25;
  std::vector<std::pair<SumOrder, Times>> orders;
  for (const Schedule &schedule : schedules) {
    SumOrder order = getSumOrder(problem, schedule);
    auto known = llvm::find_if(
        orders, [&](const auto &one) { return one.first == order; });
    if (known == orders.end())
      known = orders.emplace(known, order, Times(ms.size(), INFINITY));
    for (auto [m, best, time] : llvm::zip(
             ms, known->second, estimate(problem, schedule, gpu, ms, kFitted)))
      best = std::min(best, std::log(time) * (m <= fewRows ? fewWeight : 1));
  }
  SumOrder best = llvm::min_element(orders, [](const auto &a, const auto &b) {
                    return llvm::sum_of(a.second) < llvm::sum_of(b.second);
                  })->first;
  llvm::erase_if(schedules, [&](const Schedule &schedule) {
    return getSumOrder(problem, schedule) != best;
  });
}

/// A reduction adds registers and warps as a balanced tree, but lanes from the
/// furthest to the nearest, so those go two at a time.
llvm::SmallVector<int64_t> kiln::listPairwiseSteps(const Layout &layout,
                                                   int64_t width) {
  llvm::SmallVector<int64_t> steps;
  Factors digits = layout.split(1, width)->second;
  for (Factor digit : llvm::reverse(digits)) {
    if (digit.owner == Owner::Thread) {
      auto [warps, lanes] = *splitAtWarp(digit);
      steps.append(llvm::Log2_64(lanes.size), 2);
      digit = warps;
    }
    // What is no power of two is the highest digit, and comes last.
    int64_t even = std::gcd(digit.size, int64_t{1} << 30);
    steps.append({even, digit.size / even});
  }
  llvm::erase(steps, 1);
  return steps;
}
