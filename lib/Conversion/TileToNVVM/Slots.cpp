//===- Slots.cpp - Counting, sorting and claiming slots -------------------===//
//
// Nothing here depends on the order in which threads run, so the same ids give
// the same tiles of slots on every run.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static constexpr int64_t kWordBytes = 4;

//===----------------------------------------------------------------------===//
// Words and warps
//===----------------------------------------------------------------------===//

static Value getLane(ThreadBuilder &b) {
  return b.rem(b.threadId(), kWarpSize);
}

static Value widen(ThreadBuilder &b, Value x) {
  return LLVM::ZExtOp::create(b, b.getI64Type(), x);
}

static Value getWord(ThreadBuilder &b, Value words, Value index) {
  return b.advance(words, b.mul(widen(b, index), kWordBytes));
}

static Value loadWord(ThreadBuilder &b, Value words, Value index) {
  return b.load(getWord(b, words, index), b.getI32Type(), 1).front();
}

static Value count(ThreadBuilder &b, Value condition) {
  return LLVM::ZExtOp::create(b, b.getI32Type(), condition);
}

static Value isSame(ThreadBuilder &b, Value x, Value y) {
  return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, x, y);
}

static void synchronizeWarp(ThreadBuilder &b) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
}

static Value sumOverWarp(ThreadBuilder &b, Value x) {
  return NVVM::ReduxOp::create(b, b.getI32Type(), x, NVVM::ReduxKind::ADD,
                               b.i32(-1));
}

/// The sum over the lanes before this one.
static Value sumOverEarlierLanes(ThreadBuilder &b, Value x) {
  Value sum = x;
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2) {
    Value other =
        NVVM::ShflOp::create(b, b.getI32Type(), b.i32(-1), sum, b.i32(distance),
                             b.i32(0), NVVM::ShflKind::up, UnitAttr());
    sum = b.add(sum,
                b.select(b.less(getLane(b), b.i32(distance)), b.i32(0), other));
  }
  return LLVM::SubOp::create(b, sum, x);
}

static Value updateAtomically(ThreadBuilder &b, LLVM::AtomicBinOp kind,
                              Value address, int64_t operand, StringRef scope) {
  return LLVM::AtomicRMWOp::create(b, kind, address, b.i32(operand),
                                   LLVM::AtomicOrdering::monotonic, scope);
}

//===----------------------------------------------------------------------===//
// Ids
//===----------------------------------------------------------------------===//

namespace {

class Ids {
public:
  template <typename Op>
  Ids(ThreadBuilder &b, Op op, Operands<Op> operands)
      : b(b), pointer(operands.getIds().front()),
        rowStride(operands.getRowStride().front()),
        columnStride(operands.getColumnStride().front()),
        slots(operands.getSlots().front()), element(op.getElement()),
        perRow(op.getPerRow()), first(op.getFirst()), vector(op.getVector()) {}

  /// Gets a slot and its expert, and updates the carried values. An id below
  /// `first`, like a slot past the last, has an expert of 2^31 or more.
  using Visitor = function_ref<void(Value, Value, Registers &)>;

  /// Deals the slots out to `threads`, which all take the same steps. Each has
  /// a `batch` of loads in flight.
  Registers forEach(int64_t threads, int64_t batch, const Registers &initial,
                    Visitor visit) {
    Value mine = b.mul(b.rem(b.threadId(), threads), vector);
    auto takeStep = [&](OpBuilder &, Location, Value start, ValueRange values) {
      SmallVector<std::pair<Value, Registers>> runs;
      for (int64_t i = 0; i < batch; ++i) {
        Value slot = b.add(b.add(start, mine), i * threads * vector);
        Value clamped = LLVM::UMinOp::create(b, slot, b.add(slots, -vector));
        runs.emplace_back(slot, b.load(getAddress(clamped), element, vector));
      }
      Registers carried(values);
      for (auto &[slot, ids] : runs)
        for (auto [i, id] : llvm::enumerate(ids))
          visit(b.add(slot, i),
                b.select(b.less(slot, slots), getExpert(id), b.i32(-1)),
                carried);
      scf::YieldOp::create(b, carried);
    };
    return scf::ForOp::create(b, b.getLoc(), b.i32(0), slots,
                              b.i32(batch * threads * vector), initial,
                              takeStep)
        .getResults();
  }

private:
  Value getAddress(Value slot) {
    APInt stride;
    bool isPacked = matchPattern(rowStride, m_ConstantInt(&stride)) &&
                    stride == perRow && matchPattern(columnStride, m_One());
    Value index =
        isPacked ? widen(b, slot)
                 : b.add(b.mul(widen(b, b.div(slot, perRow)), rowStride),
                         b.mul(widen(b, b.rem(slot, perRow)), columnStride));
    return b.advance(pointer, b.mul(index, toBytes(element)));
  }

  Value getExpert(Value id) {
    Value expert = LLVM::SubOp::create(b, id, b.constant(element, first));
    if (element.isInteger(32))
      return expert;
    return LLVM::TruncOp::create(
        b, b.getI32Type(),
        LLVM::UMinOp::create(b, expert, b.constant(element, UINT32_MAX)));
  }

  ThreadBuilder &b;
  Value pointer, rowStride, columnStride, slots;
  Type element;
  int64_t perRow, first, vector;
};

} // namespace

/// One pass counts, and a second writes each thread's finds side by side.
static void lowerSortSlots(ThreadBuilder &b, SortSlotsOp op,
                           Operands<SortSlotsOp> operands) {
  int64_t threads = getNumThreads(op), batch = op.getVector() > 1 ? 4 : 8;
  Value wanted = operands.getExpert().front(), zero = b.i32(0);
  Ids ids(b, op, operands);
  Registers seen = ids.forEach(
      threads, batch, {zero, zero}, [&](Value, Value expert, Registers &sums) {
        sums[0] = b.add(sums[0], count(b, isSame(b, expert, wanted)));
        sums[1] = b.add(sums[1], count(b, b.less(expert, wanted)));
      });

  Value lane = getLane(b), warp = b.div(b.threadId(), kWarpSize);
  Value scratch = b.shared(*op.getScratch());
  Registers ofWarp = {sumOverWarp(b, seen[0]), sumOverWarp(b, seen[1])};
  b.when(b.equal(lane, 0),
         [&] { b.store(ofWarp, getWord(b, scratch, b.mul(warp, 2))); });
  b.synchronize(op);
  Registers ofOther = b.choose(
      b.less(lane, b.i32(threads / kWarpSize)),
      [&] {
        return b.load(getWord(b, scratch, b.mul(lane, 2)), b.getI32Type(), 2);
      },
      [&] { return Registers{zero, zero}; });
  Value total = sumOverWarp(b, ofOther[0]);
  Value before =
      b.add(sumOverWarp(b, b.add(ofOther[1], b.select(b.less(lane, warp),
                                                      ofOther[0], zero))),
            sumOverEarlierLanes(b, seen[0]));
  b.when(b.equal(b.threadId(), 0), [&] {
    b.store(total, getWord(b, operands.getCounts().front(), wanted));
  });

  ids.forEach(threads, batch, {before},
              [&](Value slot, Value expert, Registers &at) {
                Value isWanted = isSame(b, expert, wanted);
                b.when(isWanted, [&] {
                  b.store(slot, getWord(b, operands.getOrder().front(), at[0]));
                });
                at[0] = b.add(at[0], count(b, isWanted));
              });
}

static void lowerCountSlots(ThreadBuilder &b, CountSlotsOp op,
                            Operands<CountSlotsOp> operands) {
  Value counts = operands.getCounts().front(), lane = getLane(b);
  for (int64_t i = 0; i < op.getCounts().getType().getRows(); i += kWarpSize)
    b.store(b.i32(0), getWord(b, counts, b.add(lane, i)));
  synchronizeWarp(b);
  Ids(b, op, operands)
      .forEach(kWarpSize, /*batch=*/op.getVector() > 1 ? 2 : 8, {},
               [&](Value, Value expert, Registers &) {
                 b.when(b.less(expert, b.i32(op.getExperts())), [&] {
                   updateAtomically(b, LLVM::AtomicBinOp::add,
                                    getWord(b, counts, expert), 1, "block");
                 });
               });
}

static void lowerSelectSlots(ThreadBuilder &b, SelectSlotsOp op,
                             Operands<SelectSlotsOp> operands) {
  Value buffer = operands.getBuffer().front(), lane = getLane(b);
  int64_t rows = op.getBuffer().getType().getRows();
  Value earlier = b.add(LLVM::ShlOp::create(b, b.i32(1), lane), -1);
  Value start = LLVM::SubOp::create(b, b.i32(0), operands.getSkipped().front());
  auto select = [&](Value slot, Value expert, Registers &next) {
    Value isWanted = isSame(b, expert, operands.getExpert().front());
    Value all = NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(-1), isWanted,
                                         NVVM::VoteSyncKind::ballot);
    Value row = b.add(next[0], LLVM::CtPopOp::create(b, b.both(all, earlier)));
    b.when(b.both(isWanted, b.less(row, b.i32(rows))),
           [&] { b.store(slot, getWord(b, buffer, row)); });
    next[0] = b.add(next[0], LLVM::CtPopOp::create(b, all));
  };
  Value found =
      Ids(b, op, operands)
          .forEach(kWarpSize, op.getVector() > 1 ? 1 : 2, {start}, select)
          .front();
  synchronizeWarp(b);
  Value any = loadWord(b, buffer, b.i32(0));
  for (int64_t i = 0; i < rows; i += kWarpSize) {
    Value row = b.add(b.add(found, lane), i);
    b.when(b.less(row, b.i32(rows)),
           [&] { b.store(any, getWord(b, buffer, row)); });
  }
}

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

/// Each lane takes a run of experts.
static Registers lowerSumCounts(ThreadBuilder &b, SumCountsOp op,
                                Operands<SumCountsOp> operands) {
  int64_t each = op.getRows().getType().getRows() / kWarpSize;
  Value first = b.mul(getLane(b), each);
  std::array tables = {getWord(b, operands.getRows().front(), first),
                       getWord(b, operands.getTiles().front(), first)};
  auto walk = [&](std::array<Value, 2> sums, bool stores) {
    for (int64_t i = 0; i < each; ++i) {
      Value rows = loadWord(b, tables[0], b.i32(i));
      int64_t side = op.getTileRows();
      sums = {b.add(sums[0], rows),
              b.add(sums[1], b.div(b.add(rows, side - 1), side))};
      for (int table = 0; stores && table < 2; ++table)
        b.store(sums[table], getWord(b, tables[table], b.i32(i)));
    }
    return sums;
  };
  synchronizeWarp(b);
  std::array own = walk({b.i32(0), b.i32(0)}, /*stores=*/false);
  walk({sumOverEarlierLanes(b, own[0]), sumOverEarlierLanes(b, own[1])},
       /*stores=*/true);
  synchronizeWarp(b);
  return {sumOverWarp(b, own[1])};
}

/// The expert is the number of those that end at or before the tile.
static Registers lowerFindExpert(ThreadBuilder &b, FindExpertOp op,
                                 Operands<FindExpertOp> operands) {
  Value rows = operands.getRows().front(), tiles = operands.getTiles().front();
  Value lane = getLane(b), end = b.add(operands.getTile().front(), 1);
  Value passed = b.i32(0);
  for (int64_t i = 0; i < op.getRows().getType().getRows(); i += kWarpSize)
    passed = b.add(passed,
                   count(b, b.less(loadWord(b, tiles, b.add(lane, i)), end)));
  Value expert = sumOverWarp(b, passed);
  Value previous = b.add(LLVM::UMaxOp::create(b, expert, b.i32(1)), -1);
  auto getStart = [&](Value table) {
    return b.select(b.equal(expert, 0), b.i32(0), loadWord(b, table, previous));
  };
  Value firstRow = getStart(rows);
  return {expert, getStart(tiles), firstRow,
          LLVM::SubOp::create(b, loadWord(b, rows, expert), firstRow)};
}

static Registers lowerClaim(ThreadBuilder &b, ClaimOp,
                            Operands<ClaimOp> operands) {
  Value counter = operands.getCounter().front();
  auto claim = [&] {
    Value number =
        updateAtomically(b, LLVM::AtomicBinOp::add, counter, 1, "device");
    b.when(isSame(b, b.add(number, 1), operands.getClaims().front()), [&] {
      updateAtomically(b, LLVM::AtomicBinOp::xchg, counter, 0, "device");
    });
    return Registers{number};
  };
  return {b.uniform(b.choose(b.equal(getLane(b), 0), claim, [&] {
                       return Registers{b.i32(0)};
                     }).front())};
}

void tile::addSlotLowerings(Lowerings &lowerings) {
  lowerings.add(lowerSortSlots, lowerCountSlots, lowerSelectSlots,
                lowerSumCounts, lowerFindExpert, lowerClaim);
}
