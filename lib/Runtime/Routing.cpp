//===- Routing.cpp - Made-up choices of experts, for timing ---------------===//

#include "kiln/Runtime/Routing.h"

#include "kiln/Runtime/Random.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>
#include <random>

using namespace llvm;

namespace kiln::runtime {

using Source = ExpertsInfo::Source;

static constexpr double kBusiestShare = 0.7;
/// The tokens that make a slab's count each take one of so many experts.
static constexpr int64_t kSparsity = 8;
static constexpr int64_t kSampledTokens = 1024;

RandomRouting::RandomRouting(const ExpertsInfo &info, bool skewed)
    : info(info),
      slots(info.slots ? info.slots
                       : std::max<int64_t>(info.choices / kSparsity, 1)),
      profile(info.choices) {
  double even = std::min(double(slots) / info.choices, 1.0);
  shares.assign(info.count, even);
  if (skewed && even < kBusiestShare && info.source != Source::None) {
    // Popularity falls with the logarithm of the rank. Behind a router's random
    // weight, it can only be normal.
    Tensor normal = makeRandom(ElementType::F32, info.choices, {});
    for (auto [rank, popularity] : enumerate(profile))
      popularity = info.source == Source::Rows ? normal.get(rank)
                                               : -std::log(1.0F + rank);
    llvm::shuffle(profile.begin(), profile.end(),
                  std::minstd_rand(info.choices));
    for (int bit = 2; bit >= -6; --bit) {
      float step = std::ldexp(1.0F, bit);
      strength += step;
      if (*max_element(measureShares()) > kBusiestShare)
        strength -= step;
    }
    shares = measureShares();
    shares.erase(shares.begin(),
                 shares.begin() + std::min(info.first, info.choices));
  }
  shares.resize(std::clamp<int64_t>(info.choices - info.first, 0, info.count));
}

Tensor RandomRouting::makeLogits(int64_t tokens, uint64_t seed) const {
  Tensor logits =
      makeRandom(ElementType::F32, {tokens, info.choices}, {.seed = seed});
  for (int64_t i = 0, size = logits.getNumElements(); strength && i < size; ++i)
    logits.set(i, logits.get(i) + strength * profile[i % info.choices]);
  return logits;
}

std::vector<int64_t> RandomRouting::choose(const Tensor &logits) const {
  std::vector<int64_t> ids;
  std::vector<std::pair<float, int64_t>> row(info.choices);
  for (int64_t token = 0; token < logits.getShape()[0]; ++token) {
    for (int64_t id : seq(info.choices))
      row[id] = {-logits.get(token * info.choices + id), id};
    std::partial_sort(row.begin(), row.begin() + std::min(slots, info.choices),
                      row.end());
    for (int64_t slot : seq(slots))
      ids.push_back(row[slot % info.choices].second);
  }
  return ids;
}

std::vector<double> RandomRouting::measureShares() const {
  std::vector<double> all(info.choices);
  for (int64_t id : choose(makeLogits(kSampledTokens, 0)))
    all[id] += 1.0 / kSampledTokens;
  return all;
}

Tensor RandomRouting::makeSource(ElementType type, ArrayRef<int64_t> shape,
                                 int64_t tokens, uint64_t seed) const {
  Tensor tensor(type, shape);
  if (info.source == Source::Rows) {
    // What all rows have in common gives each expert its popularity.
    Tensor own = makeRandom(ElementType::F32, shape, {.seed = 2 * seed});
    Tensor common =
        makeRandom(ElementType::F32, shape.back(), {.seed = 2 * seed + 1});
    float norm = std::hypot(1.0F, strength);
    for (int64_t i : seq(tensor.getNumElements()))
      tensor.set(i,
                 (own.get(i) + strength * common.get(i % shape.back())) / norm);
    return tensor;
  }
  Tensor logits = makeLogits(tokens, seed);
  if (info.source == Source::Logits) {
    for (int64_t i : seq(tensor.getNumElements()))
      tensor.set(i, logits.get(i));
    return tensor;
  }
  for (auto [slot, id] : enumerate(choose(logits))) {
    if (info.source == Source::Ids)
      tensor.setBits(slot, id);
    else
      tensor.setBits(id, tensor.getBits(id) + 1);
  }
  return tensor;
}

double RandomRouting::countTouched(int64_t tokens) const {
  double touched = 0;
  for (double share : shares)
    touched += 1 - std::pow(1 - share, tokens);
  return touched;
}

double RandomRouting::countSlots(int64_t tokens) const {
  return sum_of(shares) * tokens;
}

Work getWork(const EntryInfo &entry, int64_t m, bool skewed) {
  Work work = {0, entry.fixedFlops + entry.flopsPerRow * m};
  std::vector<double> used(entry.buffers.size(), 1);
  for (const ExpertsInfo &info : entry.experts) {
    RandomRouting routing(info, skewed);
    int64_t tokens = info.tokens.at(m);
    double slots = routing.countSlots(tokens);
    for (size_t index : info.tensors)
      used[index] = routing.countTouched(tokens) / info.count;
    for (size_t index : info.slabs)
      used[index] = slots / std::max<int64_t>(info.count * tokens, 1);
    work.flops +=
        info.flopsPerSlot *
        (slots -
         static_cast<double>(tokens * (info.slots ? info.slots : info.count)));
  }
  // Little of a cache is touched.
  for (auto [index, buffer] : enumerate(entry.buffers))
    if (std::optional<size_t> cache = buffer.getUpdated())
      used[index] = used[*cache] = 0;
  for (auto [buffer, share] : zip(entry.buffers, used))
    work.bytes += std::llround(share * product_of(buffer.getShape(m)) *
                               getInfo(buffer.type).bits / 8);
  return work;
}

} // namespace kiln::runtime
