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

static Value vote(ThreadBuilder &b, Value condition) {
  return NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(-1), condition,
                                  NVVM::VoteSyncKind::ballot);
}

static Value countBits(ThreadBuilder &b, Value x) {
  return LLVM::CtPopOp::create(b, x);
}

static Value getEarlierLanes(ThreadBuilder &b) {
  return LLVM::SubOp::create(b, LLVM::ShlOp::create(b, b.i32(1), getLane(b)),
                             b.i32(1));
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

  /// The expert of one slot.
  Value load(Value slot) {
    Value clamped = LLVM::UMinOp::create(b, slot, b.add(slots, -1));
    Value id = b.load(getAddress(clamped), element, 1).front();
    return b.select(b.less(slot, slots), getExpert(id), b.i32(-1));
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
  Value counts = operands.getCounts().front();
  Value own = getWord(b, counts, getLane(b));
  for (int64_t i = 0; i < op.getCounts().getType().getRows(); i += kWarpSize)
    b.store(b.i32(0), b.advance(own, i * kWordBytes));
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

/// Fills a column of `length` with `slot`, from its row `first` on.
static void pad(ThreadBuilder &b, Value buffer, Value first, int64_t length,
                Value slot) {
  for (int64_t i = 0; i < length; i += kWarpSize) {
    Value row = b.add(b.add(first, getLane(b)), i);
    b.when(b.less(row, b.i32(length)),
           [&] { b.store(slot, getWord(b, buffer, row)); });
  }
}

static void lowerSelectSlots(ThreadBuilder &b, SelectSlotsOp op,
                             Operands<SelectSlotsOp> operands) {
  Value buffer = operands.getBuffer().front();
  int64_t rows = op.getBuffer().getType().getRows();
  Value earlier = getEarlierLanes(b);
  Value start = LLVM::SubOp::create(b, b.i32(0), operands.getSkipped().front());
  auto select = [&](Value slot, Value expert, Registers &next) {
    Value isWanted = isSame(b, expert, operands.getExpert().front());
    Value all = vote(b, isWanted);
    Value row = b.add(next[0], countBits(b, b.both(all, earlier)));
    b.when(b.both(isWanted, b.less(row, b.i32(rows))),
           [&] { b.store(slot, getWord(b, buffer, row)); });
    next[0] = b.add(next[0], countBits(b, all));
  };
  Value found =
      Ids(b, op, operands)
          .forEach(kWarpSize, op.getVector() > 1 ? 1 : 2, {start}, select)
          .front();
  synchronizeWarp(b);
  pad(b, buffer, found, rows, loadWord(b, buffer, b.i32(0)));
}

/// For each slot that a lane holds: how many before it have the same expert.
/// The votes on each bit of the experts do not wait for each other.
static Registers rankAmongEquals(ThreadBuilder &b, const Registers &experts,
                                 const Registers &areValid, int64_t bits) {
  auto hasBit = [&](Value x, int64_t bit) {
    return b.less(b.i32(0), b.both(x, b.i32(int64_t{1} << bit)));
  };
  Registers ranks(experts.size(), b.i32(0));
  for (size_t theirs = 0; theirs < experts.size(); ++theirs) {
    Registers equals(experts.size(), vote(b, areValid[theirs]));
    equals[theirs] = b.both(equals[theirs], getEarlierLanes(b));
    for (int64_t bit = 0; bit < bits; ++bit) {
      Value ones = vote(b, hasBit(experts[theirs], bit));
      Value zeros = LLVM::XOrOp::create(b, ones, b.i32(-1));
      for (size_t mine = theirs; mine < experts.size(); ++mine)
        equals[mine] = b.both(
            equals[mine], b.select(hasBit(experts[mine], bit), ones, zeros));
    }
    for (size_t mine = theirs; mine < experts.size(); ++mine)
      ranks[mine] = b.add(ranks[mine], countBits(b, equals[mine]));
  }
  return ranks;
}

static Registers lowerMatchSlots(ThreadBuilder &b, MatchSlotsOp op,
                                 Operands<MatchSlotsOp> operands) {
  int64_t side = op.getBuffer().getType().getRows(), most = op.getMost();
  Ids ids(b, op, operands);
  Registers slots, experts, areValid;
  for (int64_t first = 0; first < most; first += kWarpSize) {
    slots.push_back(b.add(getLane(b), first));
    experts.push_back(ids.load(slots.back()));
  }
  for (Value expert : experts)
    areValid.push_back(b.less(expert, b.i32(op.getExperts())));
  Registers ranks = rankAmongEquals(b, experts, areValid,
                                    llvm::Log2_64_Ceil(op.getExperts()));

  // The tile's first slot tells the others its expert, rank and number.
  constexpr int64_t field = 256;
  Value tiles = b.i32(0), message = b.i32(0);
  for (auto [slot, expert, isValid, rank] :
       llvm::zip(slots, experts, areValid, ranks)) {
    Value leads = b.both(isValid, b.equal(b.rem(rank, side), 0));
    Value leaders = vote(b, leads);
    Value number =
        b.add(tiles, countBits(b, b.both(leaders, getEarlierLanes(b))));
    Value own = b.add(
        b.mul(b.add(b.mul(b.add(b.select(isValid, expert, b.i32(0)), 1), field),
                    rank),
              field),
        slot);
    message =
        b.select(b.both(leads, isSame(b, number, operands.getTile().front())),
                 own, message);
    tiles = b.add(tiles, countBits(b, leaders));
  }
  message = sumOverWarp(b, message);
  Value wanted = b.add(b.div(message, field * field), -1);
  Value skipped = b.rem(b.div(message, field), field);

  Value buffer = operands.getBuffer().front(), rows = b.i32(0);
  for (auto [slot, expert, isValid, rank] :
       llvm::zip(slots, experts, areValid, ranks)) {
    Value row = LLVM::SubOp::create(b, rank, skipped);
    Value isTaken = b.both(b.both(isValid, isSame(b, expert, wanted)),
                           b.less(row, b.i32(side)));
    b.when(isTaken, [&] { b.store(slot, getWord(b, buffer, row)); });
    rows = b.add(rows, countBits(b, vote(b, isTaken)));
  }
  pad(b, buffer, rows, side, b.rem(message, field));
  return {tiles, wanted, rows};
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
  // The counts are read again, since a long run would not fit the registers.
  synchronizeWarp(b);
  walk({sumOverEarlierLanes(b, own[0]), sumOverEarlierLanes(b, own[1])},
       /*stores=*/true);
  synchronizeWarp(b);
  return {sumOverWarp(b, own[1])};
}

/// The expert is the number of those that end at or before the tile. The lanes
/// count whole runs first, and then the experts of the next run.
static Registers lowerFindExpert(ThreadBuilder &b, FindExpertOp op,
                                 Operands<FindExpertOp> operands) {
  int64_t each = op.getRows().getType().getRows() / kWarpSize;
  Value rows = operands.getRows().front(), tiles = operands.getTiles().front();
  Value lane = getLane(b), end = b.add(operands.getTile().front(), 1);
  auto countPassed = [&](Value index) {
    return countBits(b, vote(b, b.less(loadWord(b, tiles, index), end)));
  };
  Value expert = b.mul(countPassed(b.add(b.mul(lane, each), each - 1)), each);
  if (each > 1)
    expert = b.add(
        expert, countPassed(b.add(
                    expert, LLVM::UMinOp::create(b, lane, b.i32(each - 1)))));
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

static void lowerSignal(ThreadBuilder &b, SignalOp,
                        Operands<SignalOp> operands) {
  b.when(b.equal(getLane(b), 0), [&] {
    LLVM::InlineAsmOp::create(
        b, TypeRange(),
        ValueRange{operands.getCounter().front(), operands.getAmount().front()},
        "red.release.gpu.global.add.u32 [$0], $1;", "l,r,~{memory}",
        /*has_side_effects=*/true, /*is_align_stack=*/false,
        LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(),
        ArrayAttr());
  });
}

static Registers lowerPoll(ThreadBuilder &b, PollOp,
                           Operands<PollOp> operands) {
  auto load = LLVM::LoadOp::create(b, b.getI32Type(),
                                   operands.getCounter().front(), kWordBytes);
  load.setOrdering(LLVM::AtomicOrdering::acquire);
  load.setSyncscope("device");
  return {b.uniform(load)};
}

static void lowerSyncWarp(ThreadBuilder &b, SyncWarpOp, Operands<SyncWarpOp>) {
  synchronizeWarp(b);
}

void tile::addSlotLowerings(Lowerings &lowerings) {
  lowerings.add(lowerSortSlots, lowerCountSlots, lowerSelectSlots,
                lowerMatchSlots, lowerSumCounts, lowerFindExpert, lowerClaim,
                lowerSignal, lowerPoll, lowerSyncWarp);
}
