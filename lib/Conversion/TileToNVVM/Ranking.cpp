//===- Ranking.cpp - The largest elements of a row, within a warp ---------===//
//
// Floats become unsigned keys in the same order, because redux.sync finds a
// warp's largest integer in one instruction. NaN gets the key 1, and what
// cannot be chosen gets 0. Each round takes the largest key out of the row.
//
// A key of 16 bits leaves room for its column, counted backwards. No two are
// then equal, and a round is one redux.sync. Keys of 32 bits take a second one,
// for the lowest column among those that tie.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "kiln/Hardware/Gpu.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// One register of a row. Its column is `first` + `offset`, and `first` is from
/// 0 to `reach`.
struct Entry {
  Value key, first;
  int64_t offset, reach;
};
using Row = SmallVector<Entry>;

/// One round's winner, which all lanes know.
struct Winner {
  Value key, column;
};

class Ranker {
public:
  explicit Ranker(ThreadBuilder &b)
      : b(b), lane(b.rem(b.threadId(), kWarpSize)) {}

  /// `value` is a register that holds an `element`. The key of a narrow one
  /// fills the upper half.
  Value makeKey(Value value, Type element) {
    // Adding zero makes -0 tie with +0.
    Value wide = b.add(b.toF32(value, element), b.f32(0));
    Value bits = b.bitcast(wide, b.getI32Type());
    if (element.isF16())
      bits = b.select(b.equal(bits, 0), bits,
                      apply<LLVM::ShlOp>(
                          LLVM::ZExtOp::create(b, b.getI32Type(), value), 16));
    Value key = LLVM::XOrOp::create(b, bits, getFlips(bits));
    bool isNarrow = !element.isF32();
    return b.select(
        LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::uno, wide, wide),
        b.i32(isNarrow ? 1 << 16 : 1),
        isNarrow ? apply<LLVM::AndOp>(key, ~kLowHalf) : key);
  }

  /// In f32.
  Value getValue(Value key, Type element) {
    Value bits =
        LLVM::XOrOp::create(b, key, getFlips(apply<LLVM::XOrOp>(key, -1)));
    if (element.isF32())
      return b.bitcast(bits, element);
    return b.toF32(b.unpack(bits, element).back(), element);
  }

  /// The key, or 0 unless its column is from `begin` to before `end`. Null if
  /// that is so in no lane.
  Value restrictTo(const Entry &entry, int64_t begin, int64_t end) {
    if (entry.offset >= end || entry.offset + entry.reach < begin)
      return {};
    if (entry.offset >= begin && entry.offset + entry.reach < end)
      return entry.key;
    Value inside =
        b.less(b.add(entry.first, entry.offset - begin), b.i32(end - begin));
    return b.select(inside, entry.key, b.i32(0));
  }

  SmallVector<Winner> choose(Row row, int64_t count, bool needsColumns = true) {
    SmallVector<Winner> winners;
    for (int64_t round = 0; round < count; ++round) {
      Value best =
          getLargest(llvm::map_to_vector(row, std::mem_fn(&Entry::key)));
      Value top = reduce(NVVM::ReduxKind::UMAX, best);
      if (!needsColumns && round + 1 == count) {
        winners.push_back({top, top});
        break;
      }
      // A lane finds its own column while the warp finds the key.
      Value column = getColumn(row.back());
      for (const Entry &entry : llvm::reverse(ArrayRef(row).drop_back()))
        column = b.select(equal(entry.key, best), getColumn(entry), column);
      column = reduce(NVVM::ReduxKind::UMIN,
                      b.select(equal(best, top), column, b.i32(-1)));
      winners.push_back({top, column});
      for (Entry &entry : row)
        entry.key =
            b.select(equal(getColumn(entry), column), b.i32(0), entry.key);
    }
    return winners;
  }

  /// The same for keys of 16 bits. The columns are left in the keys.
  Registers chooseNarrow(const Row &row, int64_t count) {
    Registers keys;
    for (const Entry &entry : row)
      keys.push_back(LLVM::OrOp::create(
          b, entry.key, apply<LLVM::XOrOp>(getColumn(entry), kLowHalf)));
    Registers winners = {reduce(NVVM::ReduxKind::UMAX, getLargest(keys))};
    while (std::ssize(winners) < count) {
      // The keys below the last winner wrap around, to above all others.
      Value last = winners.back();
      Value gap = getLargest(llvm::map_to_vector(keys, [&](Value key) -> Value {
        return LLVM::SubOp::create(b, key, last);
      }));
      winners.push_back(
          LLVM::AddOp::create(b, last, reduce(NVVM::ReduxKind::UMAX, gap)));
    }
    return winners;
  }

  Value getNarrowColumn(Value key) {
    return apply<LLVM::AndOp>(apply<LLVM::XOrOp>(key, -1), kLowHalf);
  }

  /// Zeroes the keys outside the best `keep` groups of `size` columns.
  void dropGroups(Row &row, Type element, int64_t groups, int64_t size,
                  int64_t keep) {
    // The groups form a row of their own, dealt out to the lanes in turn.
    Row sums;
    for (int64_t first = 0; first < groups; first += kWarpSize) {
      std::array<Registers, 2> best;
      for (int64_t group = first; group < std::min(groups, first + kWarpSize);
           ++group)
        for (auto [keys, key] :
             llvm::zip(best, findTwoLargest(row, group * size, size)))
          keys.push_back(key);
      Value sum = b.add(getValue(deal(best[0], kWarpSize), element),
                        getValue(deal(best[1], kWarpSize), element));
      Entry entry = {makeKey(sum, sum.getType()), lane, first, kWarpSize - 1};
      entry.key = restrictTo(entry, 0, groups);
      sums.push_back(entry);
    }
    SmallVector<Winner> kept = choose(sums, keep);
    for (Entry &entry : row) {
      Value group = b.div(getColumn(entry), size), key = b.i32(0);
      for (const Winner &winner : kept)
        key = b.select(equal(group, winner.column), entry.key, key);
      entry.key = key;
    }
  }

  /// Gives value j to lane j of every `lanes`, and the first to those left.
  Value deal(ValueRange values, int64_t lanes) {
    Value slot = b.rem(lane, lanes), own = values.front();
    for (auto [j, value] : llvm::drop_begin(llvm::enumerate(values)))
      own = b.select(b.equal(slot, static_cast<int64_t>(j)), value, own);
    return own;
  }

private:
  static constexpr int64_t kLowHalf = 0xFFFF;

  template <typename Op>
  Value apply(Value x, int64_t y) {
    return Op::create(b, x, b.i32(y));
  }

  Value equal(Value x, Value y) {
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, x, y);
  }

  /// All bits of a negative float, and the sign of any other.
  Value getFlips(Value bits) {
    return apply<LLVM::OrOp>(apply<LLVM::AShrOp>(bits, 31), INT32_MIN);
  }

  Value getColumn(const Entry &entry) {
    return b.add(entry.first, entry.offset);
  }

  Value getLargest(ArrayRef<Value> keys) {
    if (keys.size() == 1)
      return keys.front();
    Value x = getLargest(keys.take_front(keys.size() / 2));
    return LLVM::UMaxOp::create(b, x,
                                getLargest(keys.drop_front(keys.size() / 2)));
  }

  Value reduce(NVVM::ReduxKind kind, Value value) {
    return NVVM::ReduxOp::create(b, value.getType(), value, kind, b.i32(-1));
  }

  std::array<Value, 2> findTwoLargest(const Row &row, int64_t begin,
                                      int64_t size) {
    Value best = b.i32(0), second = best;
    for (const Entry &entry : row) {
      if (Value key = restrictTo(entry, begin, begin + size)) {
        second =
            LLVM::UMaxOp::create(b, second, LLVM::UMinOp::create(b, best, key));
        best = LLVM::UMaxOp::create(b, best, key);
      }
    }
    Value top = reduce(NVVM::ReduxKind::UMAX, best), hasTop = equal(best, top);
    // Of the lanes that have the largest, only the first gives it up.
    Value holders = NVVM::VoteSyncOp::create(
        b, b.getI32Type(), b.i32(-1), hasTop, NVVM::VoteSyncKind::ballot);
    Value isFirst =
        b.equal(LLVM::ShlOp::create(b, holders, apply<LLVM::XOrOp>(lane, 31)),
                INT32_MIN);
    return {top,
            reduce(NVVM::ReduxKind::UMAX, b.select(isFirst, second, best))};
  }

  ThreadBuilder &b;
  Value lane;
};

} // namespace

static Registers lowerTopK(ThreadBuilder &b, TopKOp op,
                           Operands<TopKOp> operands) {
  const Layout &layout = getLayout(op.getSource());
  Type element = op.getSource().getType().getElementType();
  int64_t columns = op.getColumns(), count = op.getCount();
  int64_t lanes = op.getIndices().getType().getDimSize(1);
  Value first = b.getIndex(layout.getFactors(1));
  Ranker ranker(b);

  Registers indices, values;
  for (int64_t line = 0; line < layout.getNumRegisters(0); ++line) {
    Row row;
    for (int64_t i = 0; i < layout.getNumRegisters(1); ++i) {
      Value source = operands.getSource()[getRegisterNumber(layout, {line, i})];
      Entry entry = {ranker.makeKey(source, element), first,
                     layout.getRegisterOffset(1, i),
                     layout.getMaxThreadOffset(1)};
      entry.key = ranker.restrictTo(entry, 0, columns);
      if (entry.key)
        row.push_back(entry);
    }
    if (int64_t groups = op.getGroups(), keep = op.getKeep(); keep < groups)
      ranker.dropGroups(row, element, groups, columns / groups, keep);

    Value key;
    if (element.isF32()) {
      SmallVector<Winner> winners =
          ranker.choose(row, count, !op.getIndices().use_empty());
      auto deal = [&](Value Winner::*field) {
        return ranker.deal(llvm::map_to_vector(winners, std::mem_fn(field)),
                           lanes);
      };
      key = deal(&Winner::key);
      indices.push_back(deal(&Winner::column));
    } else {
      key = ranker.deal(ranker.chooseNarrow(row, count), lanes);
      indices.push_back(ranker.getNarrowColumn(key));
    }
    values.push_back(ranker.getValue(key, element));
  }
  indices.append(values);
  return indices;
}

/// A lane asks the holder of its column for each register, and keeps one.
static Registers lowerTake(ThreadBuilder &b, TakeOp op,
                           Operands<TakeOp> operands) {
  const Layout &layout = getLayout(op.getSource());
  int64_t run = layout.getRun(1);
  Registers results;
  for (auto [line, column] : llvm::enumerate(operands.getIndices())) {
    Value holder = b.rem(b.div(column, run), kWarpSize), result;
    Value offset = b.add(column, b.mul(holder, -run));
    for (int64_t i = 0; i < layout.getNumRegisters(1); ++i) {
      Value source = operands.getSource()[getRegisterNumber(
          layout, {static_cast<int64_t>(line), i})];
      Value theirs = NVVM::ShflOp::create(b, source.getType(), b.i32(-1),
                                          source, holder, b.i32(kWarpSize - 1),
                                          NVVM::ShflKind::idx, UnitAttr());
      result = i == 0
                   ? theirs
                   : b.select(b.equal(offset, layout.getRegisterOffset(1, i)),
                              theirs, result);
    }
    results.push_back(result);
  }
  return results;
}

void tile::addRankingLowerings(Lowerings &lowerings) {
  lowerings.add(lowerTopK, lowerTake);
}
