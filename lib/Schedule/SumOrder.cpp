//===- SumOrder.cpp - In which order a schedule adds ----------------------===//

#include "kiln/Schedule/SumOrder.h"

#include "kiln/Schedule/Decoding.h"

using namespace kiln;

static SumOrder getOrder(const Problem &problem, const Tiling &t) {
  SumOrder order;
  for (int dim : {0, 1})
    if (problem.sumsAlong(dim))
      order.digits[dim] = {t.vector[dim], t.lanes[dim], t.warps[dim],
                           t.repeat[dim], t.cluster[dim]};
  return order;
}

static SumOrder getOrder(const Problem &problem, const Pipeline &p) {
  SumOrder order = {.parts = p.getParts()};
  const Products &products = *problem.products;
  if (products.decodes() && decoding::countTeams(p) > 1)
    order.teams = {decoding::countTeams(p), decoding::getShare(products, p)};
  if (order.parts == 1)
    return order;
  order.blocksPerCut = p.depth;
  if (!products.k.isDynamic())
    order.blocksPerCut *=
        ceilDiv(ceilDiv(products.k.size, products.getBlockElements() * p.depth),
                order.parts);
  // The block that keeps an element adds the other parts to its own, which
  // makes no difference only between two.
  order.dependsOnPlace = p.splitTail || order.parts > 2;
  return order;
}

SumOrder kiln::getSumOrder(const Problem &problem, const Schedule &schedule) {
  return std::visit([&](const auto &one) { return getOrder(problem, one); },
                    schedule);
}

std::optional<std::string> kiln::checkSameSums(const Problem &problem,
                                               const Schedule &a,
                                               const Schedule &b) {
  if (getSumOrder(problem, a).digits != getSumOrder(problem, b).digits)
    return "all variants of a sum must tile its dimension alike, so that a "
           "row has the same bits at any m";
  return std::nullopt;
}
