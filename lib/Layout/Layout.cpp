//===- Layout.cpp - Which thread holds which element of a tile ------------===//

#include "kiln/Layout/Layout.h"

#include "kiln/Hardware/Gpu.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kiln;

int64_t kiln::product(llvm::ArrayRef<Factor> factors,
                      std::optional<Owner> owner) {
  int64_t result = 1;
  for (Factor factor : factors)
    if (!owner || factor.owner == *owner)
      result *= factor.size;
  return result;
}

/// The high and low digits of `factor`; the low one has size `low`.
static std::pair<Factor, Factor> cut(Factor factor, int64_t low) {
  int64_t highStride =
      factor.owner == Owner::Register ? 1 : factor.stride * low;
  return {{factor.owner, factor.size / low, highStride},
          {factor.owner, low, factor.stride}};
}

std::optional<std::pair<Factor, Factor>> kiln::splitAtWarp(Factor factor) {
  if (factor.stride % kWarpSize == 0)
    return cut(factor, 1);
  if (kWarpSize % factor.stride != 0)
    return std::nullopt;
  int64_t lanes = std::min(factor.size, kWarpSize / factor.stride);
  if (factor.size % lanes != 0 || kWarpSize % lanes != 0)
    return std::nullopt;
  return cut(factor, lanes);
}

/// Equal layouts must compare equal: drops digits of size 1 and joins
/// neighbours that count on from each other.
static Factors canonicalize(const Factors &factors) {
  Factors result;
  for (Factor factor : factors) {
    if (factor.size == 1)
      continue;
    if (!result.empty()) {
      Factor joined = {factor.owner, result.back().size * factor.size,
                       factor.stride};
      if (cut(joined, factor.size).first == result.back()) {
        result.back() = joined;
        continue;
      }
    }
    result.push_back(factor);
  }
  return result;
}

Layout::Layout(const Factors &rows, const Factors &columns)
    : factors{canonicalize(rows), canonicalize(columns)} {}

Layout Layout::accumulator(Pair shape, int64_t warpgroups) {
  return {{{Owner::Register, shape[0] / (64 * warpgroups)},
           {Owner::Thread, 4 * warpgroups, kWarpSize},
           {Owner::Register, 2},
           {Owner::Thread, 8, 4}},
          {{Owner::Register, shape[1] / 8},
           {Owner::Thread, 4, 1},
           {Owner::Register, 2}}};
}

int64_t Layout::getRegisterOffset(int dim, int64_t index) const {
  int64_t offset = 0, weight = 1;
  for (Factor factor : llvm::reverse(factors[dim])) {
    if (factor.owner == Owner::Register) {
      offset += index % factor.size * weight;
      index /= factor.size;
    }
    weight *= factor.size;
  }
  return offset;
}

int64_t Layout::getMaxThreadOffset(int dim) const {
  return getShape()[dim] - 1 - getRegisterOffset(dim, getNumRegisters(dim) - 1);
}

int64_t Layout::getRun(int dim) const {
  if (factors[dim].empty() || factors[dim].back().owner != Owner::Register)
    return 1;
  return factors[dim].back().size;
}

std::optional<std::pair<Factors, Factors>> Layout::split(int dim,
                                                         int64_t block) const {
  Factors high = factors[dim], low;
  while (block > 1) {
    if (high.empty())
      return std::nullopt;
    Factor factor = high.pop_back_val();
    int64_t taken = std::min(block, factor.size);
    if (block % taken != 0 || factor.size % taken != 0)
      return std::nullopt;
    auto [rest, digit] = cut(factor, taken);
    if (rest.size > 1)
      high.push_back(rest);
    low.insert(low.begin(), digit);
    block /= taken;
  }
  return std::pair(high, low);
}

std::optional<Layout> Layout::reduce(Pair block) const {
  auto rows = split(0, block[0]), columns = split(1, block[1]);
  if (!rows || !columns)
    return std::nullopt;
  return Layout(rows->first, columns->first);
}

Layout Layout::foldRegisters(int dim) const {
  auto kept = factors;
  llvm::erase_if(kept[dim],
                 [](Factor factor) { return factor.owner == Owner::Register; });
  return {kept[0], kept[1]};
}

std::optional<Layout> Layout::part(int dim, int64_t count) const {
  if (getShape()[dim] % count != 0)
    return std::nullopt;
  auto digits = split(dim, getShape()[dim] / count);
  if (!digits || product(digits->first, Owner::Register) != count)
    return std::nullopt;
  auto kept = factors;
  kept[dim] = digits->second;
  return Layout(kept[0], kept[1]);
}

std::optional<Layout> Layout::widen(int dim, int64_t run) const {
  // [..., reg(lanes), reg(middle), thread(lanes), reg(short run)] becomes
  // [..., thread(lanes), reg(middle), reg(lanes), reg(short run)].
  size_t below = getRun(dim) > 1 ? 2 : 1;
  if (factors[dim].size() <= below)
    return std::nullopt;
  Factor lanes = factors[dim].end()[-static_cast<int>(below)];
  if (lanes.owner != Owner::Thread || lanes.size * lanes.stride > kWarpSize ||
      run % (lanes.size * getRun(dim)) != 0)
    return std::nullopt;
  auto digits = split(dim, lanes.size * run);
  if (!digits || product(digits->second, Owner::Register) != run)
    return std::nullopt;
  auto widened = factors;
  widened[dim] = digits->first;
  widened[dim].append({lanes, {Owner::Register, run}});
  return Layout(widened[0], widened[1]);
}

std::optional<Layout> Layout::scatter(int64_t ranks) const {
  std::array<Factors, 2> result;
  for (int dim : {0, 1}) {
    for (Factor factor : factors[dim]) {
      if (factor.owner == Owner::Register && ranks > 1) {
        int64_t taken = std::gcd(ranks, factor.size);
        if (taken != ranks && taken != factor.size)
          return std::nullopt;
        ranks /= taken;
        result[dim].push_back({Owner::Block, taken, ranks});
        factor.size /= taken;
      }
      result[dim].push_back(factor);
    }
  }
  if (ranks > 1)
    return std::nullopt;
  return Layout(result[0], result[1]);
}

namespace kiln {
llvm::hash_code hash_value(const Layout &layout) { // NOLINT
  llvm::hash_code hash = llvm::hash_value(layout.factors[0].size());
  for (const Factors &factors : layout.factors)
    for (Factor factor : factors)
      hash = llvm::hash_combine(hash, factor.owner, factor.size, factor.stride);
  return hash;
}
} // namespace kiln
