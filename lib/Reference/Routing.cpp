//===- Routing.cpp - What `route` and `experts` compute -------------------===//

#include "Routing.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace kiln::reference {

using kernel::Routing;
using kernel::Score;
using llvm::ArrayRef;
using llvm::SmallVector;
using Ids = SmallVector<int64_t>;

constexpr Tolerance kExponential{10};
constexpr Tolerance kQuotient{6};
constexpr Tolerance kSigmoid{16, 2 * FLT_MIN};
/// The root of a subnormal exponential has few good bits.
constexpr Tolerance kSqrtSoftplus{16, 0x1p-62};

//===----------------------------------------------------------------------===//
// Scores and weights
//===----------------------------------------------------------------------===//

template <typename T>
static void softmax(const Matrix<T> &logits, int64_t row, Matrix<T> &s) {
  T largest = -INFINITY;
  for (int64_t e = 0; e < logits.columns; ++e)
    largest = maximum(largest, logits(row, e));
  Sum<T> sum;
  for (int64_t e = 0; e < logits.columns; ++e) {
    s.set(row, e,
          allow(map(logits(row, e) - largest,
                    [](double v) -> float { return std::exp(v); }),
                kExponential));
    sum.add(s(row, e));
  }
  for (int64_t e = 0; e < logits.columns; ++e)
    s.set(row, e, allow(s(row, e) / sum.get(), kQuotient));
}

template <typename T>
Matrix<T> Experts<T>::score(Score score, In logits) {
  auto sigmoid = [](double v) -> float { return 1 / (1 + std::exp(-v)); };
  auto sqrtSoftplus = [](double v) -> float {
    return std::sqrt(std::max(v, 0.0) + std::log1p(std::exp(-std::fabs(v))));
  };
  Matrix<T> s(ElementType::F32, logits.rows, logits.columns);
  if (score == Score::Softmax)
    for (int64_t row = 0; row < s.rows; ++row)
      softmax(logits, row, s);
  else
    for (int64_t i = 0; i < s.size(); ++i)
      s.set(i, score == Score::Sigmoid
                   ? allow(map(logits[i], sigmoid), kSigmoid)
                   : allow(map(logits[i], sqrtSoftplus), kSqrtSoftplus));
  return s;
}

/// Absent unless it is a single number.
static std::optional<int64_t> getInteger(Interval x) {
  constexpr float kFarOut = 0x1p40F;
  if (!x.isPoint() || x.isNaN())
    return std::nullopt;
  return static_cast<int64_t>(std::clamp(x.low, -kFarOut, kFarOut));
}

template <typename T>
static T unknown() {
  if constexpr (std::is_same_v<T, Interval>)
    return Interval::anything();
  else
    return NAN;
}

template <typename T>
void Experts<T>::weigh(const Routing &routing, In s, In ids, Out p) {
  for (int64_t row = 0; row < p.rows; ++row) {
    SmallVector<T> weights;
    Sum<T> sum;
    for (int64_t slot = 0; slot < routing.top; ++slot) {
      int64_t id = getInteger(ids(row, slot)).value_or(-1);
      weights.push_back(id >= 0 && id < s.columns ? s(row, id) : unknown<T>());
      sum.add(weights.back());
    }
    for (auto [slot, weight] : llvm::enumerate(weights)) {
      if (routing.normalize)
        weight = weight / (sum.get() + T(1e-20F));
      p.set(row, slot, weight * T(routing.times));
    }
  }
}

//===----------------------------------------------------------------------===//
// The ranking
//===----------------------------------------------------------------------===//

/// NaN ranks last.
static bool isAbove(float a, float b) {
  return a > b || (std::isnan(b) && !std::isnan(a));
}

static Ids takeBest(Ids candidates, ArrayRef<float> values, int64_t count) {
  llvm::sort(candidates, [&](int64_t a, int64_t b) {
    return a < b ? !isAbove(values[b], values[a])
                 : isAbove(values[a], values[b]);
  });
  candidates.truncate(count);
  return candidates;
}

static std::array<float, 2> getTwoLargest(ArrayRef<float> values) {
  std::array<float, 2> largest = {};
  std::partial_sort_copy(values.begin(), values.end(), largest.begin(),
                         largest.end(), isAbove);
  return largest;
}

/// The ids of one row.
static Ids rank(const Routing &routing, ArrayRef<float> c) {
  Ids candidates = llvm::to_vector(llvm::seq<int64_t>(c.size()));
  if (routing.keep < routing.groups) {
    int64_t size = std::ssize(c) / routing.groups;
    SmallVector<float> sums;
    for (int64_t group = 0; group < routing.groups; ++group) {
      auto [first, second] = getTwoLargest(c.slice(group * size, size));
      sums.push_back(first + second);
    }
    Ids kept = takeBest(llvm::to_vector(llvm::seq(routing.groups)), sums,
                        routing.keep);
    llvm::erase_if(candidates, [&](int64_t id) {
      return !llvm::is_contained(kept, id / size);
    });
  }
  return takeBest(candidates, c, routing.top);
}

namespace {
/// What can be said of a row's ranking if its c are known only within bounds.
class NearTies {
public:
  /// `areTwins` says of two experts that any kernel gives them the same c.
  NearTies(const Routing &routing, ArrayRef<Interval> c,
           llvm::function_ref<bool(int64_t, int64_t)> areTwins)
      : routing(routing), c(c), areTwins(areTwins),
        size(std::ssize(c) / routing.groups), groups(routing.groups, Kept) {
    if (routing.keep < routing.groups)
      judgeGroups();
  }

  bool allows(ArrayRef<int64_t> ids) const {
    SmallVector<Fate> fates = groups;
    for (int64_t id : ids) {
      if (id < 0 || id >= std::ssize(c) || groups[id / size] == Dropped ||
          llvm::count(ids, id) > 1)
        return false;
      fates[id / size] = Kept;
    }
    if (llvm::count(fates, Kept) > routing.keep)
      return false;
    for (auto [slot, id] : llvm::enumerate(ids))
      for (int64_t other = 0; other < std::ssize(c); ++other)
        if (fates[other / size] == Kept && !mayBeat(id, other) &&
            !llvm::is_contained(ids.take_front(slot + 1), other))
          return false;
    return true;
  }

  /// How many of the first of `ids`, which are allowed, have no rival.
  size_t countCertain(ArrayRef<int64_t> ids) const {
    for (auto [slot, id] : llvm::enumerate(ids)) {
      if (groups[id / size] != Kept)
        return slot;
      for (int64_t other = 0; other < std::ssize(c); ++other)
        if (groups[other / size] != Dropped && mayBeat(other, id) &&
            !llvm::is_contained(ids.take_front(slot + 1), other))
          return slot;
    }
    return ids.size();
  }

private:
  enum Fate : uint8_t { Kept, Open, Dropped };

  static bool mayBeat(ArrayRef<Interval> values, int64_t a, int64_t b) {
    return a < b ? !isAbove(values[b].low, values[a].high)
                 : isAbove(values[a].high, values[b].low);
  }

  bool mayBeat(int64_t a, int64_t b) const {
    return mayBeat(c, a, b) && (a < b || !areTwins(a, b));
  }

  void judgeGroups() {
    SmallVector<Interval> sums;
    for (int64_t group = 0; group < routing.groups; ++group) {
      ArrayRef<Interval> members = c.slice(group * size, size);
      auto getLargest = [&](float Interval::*end) {
        return getTwoLargest(llvm::map_to_vector(members, std::mem_fn(end)));
      };
      auto low = getLargest(&Interval::low), high = getLargest(&Interval::high);
      sums.push_back(llvm::any_of(members, std::mem_fn(&Interval::isAnything))
                         ? Interval::anything()
                         : Interval(low[0], high[0]) +
                               Interval(low[1], high[1]));
    }
    for (int64_t group = 0; group < routing.groups; ++group) {
      int64_t most = 0, least = 0;
      for (int64_t other = 0; other < routing.groups; ++other) {
        most += other != group && mayBeat(sums, other, group);
        least += other != group && !mayBeat(sums, group, other);
      }
      groups[group] = most < routing.keep    ? Kept
                      : least < routing.keep ? Open
                                             : Dropped;
    }
  }

  const Routing &routing;
  ArrayRef<Interval> c;
  llvm::function_ref<bool(int64_t, int64_t)> areTwins;
  int64_t size;
  SmallVector<Fate> groups;
};
} // namespace

static bool areSame(Interval a, Interval b) {
  return a.isPoint() && b.isPoint() && a.contains(b.low);
}

template <typename T>
void Experts<T>::choose(const Routing &routing, In logits, In s,
                        const Matrix<T> *bias, const Matrix<float> *shown,
                        Out ids) {
  for (int64_t row = 0; row < logits.rows; ++row) {
    SmallVector<Interval> c;
    for (int64_t e = 0; e < logits.columns; ++e)
      c.push_back(routing.ranksLogits ? logits(row, e)
                  : bias              ? s(row, e) + (*bias)[e]
                                      : s(row, e));
    Ids best =
        rank(routing, llvm::map_to_vector(c, std::mem_fn(&Interval::high)));
    size_t certain = best.size();

    if constexpr (std::is_same_v<T, Interval>) {
      auto areTwins = [&](int64_t a, int64_t b) {
        return areSame(logits(row, a), logits(row, b)) &&
               (!bias || areSame((*bias)[a], (*bias)[b]));
      };
      NearTies ties(routing, c, areTwins);
      Ids theirs;
      for (int64_t slot = 0; shown && slot < routing.top; ++slot)
        theirs.push_back(getInteger((*shown)(row, slot)).value_or(-1));
      if (!shown)
        certain = ties.countCertain(best);
      else if (ties.allows(theirs))
        best = theirs;
    }
    for (auto [slot, id] : llvm::enumerate(best))
      ids.set(row, slot,
              slot < certain ? T(static_cast<float>(id)) : unknown<T>());
  }
}

//===----------------------------------------------------------------------===//
// Experts
//===----------------------------------------------------------------------===//

template <typename T>
std::vector<Share> Experts<T>::shareByIds(In ids, int64_t first,
                                          int64_t experts) {
  std::vector<Share> shares(experts);
  for (int64_t slot = 0; slot < ids.size(); ++slot) {
    int64_t expert = getInteger(ids[slot]).value_or(-1) - first;
    if (expert < 0 || expert >= experts)
      continue;
    shares[expert].rows.push_back(slot / ids.columns);
    shares[expert].slots.push_back(slot);
  }
  return shares;
}

template <typename T>
std::vector<Share> Experts<T>::shareByCounts(In counts, int64_t slabRows) {
  std::vector<Share> shares(counts.size());
  for (auto [expert, share] : llvm::enumerate(shares)) {
    int64_t count = std::min(getInteger(counts[expert]).value_or(0), slabRows);
    for (int64_t row = 0; row < count; ++row)
      share.rows.push_back(expert * slabRows + row);
    share.slots = share.rows;
  }
  return shares;
}

template <typename T>
void Experts<T>::combine(In results, In ids, In p, Out y) {
  for (int64_t row = 0; row < y.rows; ++row) {
    std::vector<T> sums(y.columns, 0.0F);
    for (int64_t j = 0; j < ids.columns; ++j) {
      int64_t slot = row * ids.columns + j;
      if (!getInteger(ids[slot]))
        llvm::fill(sums, unknown<T>());
      else if (results.isSpecified(slot))
        for (auto [column, sum] : llvm::enumerate(sums))
          sum = sum + p[slot] * results(slot, column);
    }
    for (auto [column, sum] : llvm::enumerate(sums))
      y.set(row, column, sum);
  }
}

template struct Experts<float>;
template struct Experts<Interval>;

} // namespace kiln::reference
