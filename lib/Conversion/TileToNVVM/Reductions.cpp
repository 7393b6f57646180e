//===- Reductions.cpp - Combining registers, lanes, warps and blocks ------===//

#include "Patterns.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// The first steps of a reduction, which stay within a warp. Magnitudes of
/// 16 bits are combined two to a word, whose sign bits are then junk.
class WarpReduction {
public:
  template <typename Op>
  WarpReduction(ThreadBuilder &b, Op op, Operands<Op> operands)
      : b(b), combiner(op.getCombiner()),
        element(op.getSource().getType().getElementType()),
        hasMaxOfMagnitudes(getGpu(op).major > 8 || getGpu(op).minor >= 6) {
    const Layout &from = getLayout(op.getSource()),
                 &to = getLayout(op.getType());
    Pair folded = {from.getNumRegisters(0) / to.getNumRegisters(0),
                   from.getNumRegisters(1) / to.getNumRegisters(1)};
    if (!element.isF32() && from.getNumRegisters(1) % 2 == 0)
      packing = folded[1] % 2 == 0 ? Packing::OneResult
                : folded[1] == 1   ? Packing::TwoResults
                                   : Packing::None;

    // Gather the terms of each partial result.
    int64_t step = packing == Packing::None ? 1 : 2;
    int64_t share = packing == Packing::TwoResults ? 2 : 1;
    SmallVector<Registers> terms(to.getNumRegisters() / share);
    SmallVector<Registers> factors(terms.size());
    for (int64_t row = 0; row < from.getNumRegisters(0); ++row) {
      for (int64_t col = 0; col < from.getNumRegisters(1); col += step) {
        int64_t source = getRegisterNumber(from, {row, col});
        int64_t target =
            getRegisterNumber(to, {row / folded[0], col / folded[1]}) / share;
        terms[target].push_back(
            prepare(operands.getSource().slice(source, step)));
        if (op.getFactor())
          factors[target].push_back(operands.getFactor()[source]);
      }
    }
    for (auto [some, others] : llvm::zip(terms, factors))
      partials.push_back(others.empty() ? combine(some) : dot(some, others));
  }

  void shuffle(ArrayRef<Factor> lanes) {
    for (Value &partial : partials)
      for (Factor factor : lanes)
        partial = shuffle(partial, factor);
  }

  /// Afterwards every lane holds the same bits: both combiners commute.
  Value shuffle(Value value, Factor lanes) {
    for (int64_t bit = lanes.size / 2; bit > 0; bit /= 2)
      value = combine({value, b.shuffleXor(value, bit * lanes.stride)});
    return value;
  }

  Registers finish() {
    if (packing == Packing::None)
      return partials;
    Registers results;
    for (Value word : partials) {
      Value magnitudes = LLVM::AndOp::create(b, word, b.i32(0x7FFF7FFF));
      Registers pair = b.unpack(magnitudes, element);
      for (Value &half : pair)
        half = b.toF32(half, element);
      if (packing == Packing::OneResult)
        results.push_back(combine(pair));
      else
        results.append(pair);
    }
    return results;
  }

  /// A balanced tree, which is short and rounds least.
  Value combine(ArrayRef<Value> values) {
    if (values.size() == 1)
      return values.front();
    Value x = combine(values.take_front(values.size() / 2));
    Value y = combine(values.drop_front(values.size() / 2));
    if (combiner == Combiner::Add)
      return b.add(x, y);
    if (x.getType().isF32())
      return LLVM::MaximumOp::create(b, x, y);
    Type pair = VectorType::get(2, element);
    if (!hasMaxOfMagnitudes)
      return b.bitcast(
          LLVM::MaximumOp::create(b, b.bitcast(x, pair), b.bitcast(y, pair)),
          b.getI32Type());
    StringRef name = element.isBF16() ? "fmax.nan.xorsign.abs.bf16x2"
                                      : "fmax.nan.xorsign.abs.f16x2";
    return b.bitcast(
        b.intrinsic(name, pair, {b.bitcast(x, pair), b.bitcast(y, pair)}),
        b.getI32Type());
  }

private:
  enum class Packing { None, OneResult, TwoResults };

  Value prepare(ValueRange registers) {
    if (packing != Packing::None && !hasMaxOfMagnitudes)
      return LLVM::AndOp::create(b, b.pack(registers), b.i32(0x7FFF7FFF));
    if (packing != Packing::None || combiner == Combiner::Add)
      return b.pack(registers);
    return LLVM::FAbsOp::create(b, b.toF32(registers.front(), element));
  }

  /// Explicit FMAs, so that every kernel with this layout rounds alike, in a
  /// few chains to hide their latency.
  Value dot(ArrayRef<Value> xs, ArrayRef<Value> ys) {
    constexpr size_t numChains = 4;
    Registers chains;
    for (auto [i, x, y] : llvm::enumerate(xs, ys)) {
      if (i < numChains)
        chains.push_back(b.mul(x, y));
      else
        chains[i % numChains] =
            LLVM::FMAOp::create(b, x, y, chains[i % numChains]);
    }
    return combine(chains);
  }

  ThreadBuilder &b;
  Combiner combiner;
  Type element;
  bool hasMaxOfMagnitudes;
  Packing packing = Packing::None;
  Registers partials;
};

} // namespace

static Registers lowerFold(ThreadBuilder &b, FoldOp op,
                           Operands<FoldOp> operands) {
  return WarpReduction(b, op, operands).finish();
}

static Registers loadFloats(ThreadBuilder &b, Value pointer, int64_t count) {
  int64_t width = std::gcd(count, int64_t{4});
  Registers values;
  for (int64_t i = 0; i < count; i += width)
    values.append(
        b.load(b.advance(pointer, i * kFloatBytes), b.getF32Type(), width));
  return values;
}

/// The address of each result's partials in the scratch memory of `op`.
static Registers getSlots(ThreadBuilder &b, ReduceOp op, int64_t partials) {
  const Layout &layout = getLayout(op.getType());
  int64_t columns = layout.getShape()[1], slotBytes = partials * kFloatBytes;
  Value first = b.add(b.mul(b.getIndex(layout.getFactors(0)), columns),
                      b.getIndex(layout.getFactors(1)));
  Value base = b.advance(b.shared(*op.getScratch()), b.mul(first, slotBytes));
  Registers slots;
  for (int64_t row = 0; row < layout.getNumRegisters(0); ++row)
    for (int64_t col = 0; col < layout.getNumRegisters(1); ++col)
      slots.push_back(b.advance(
          base, slotBytes * (layout.getRegisterOffset(0, row) * columns +
                             layout.getRegisterOffset(1, col))));
  return slots;
}

static Registers lowerReduce(ThreadBuilder &b, ReduceOp op,
                             Operands<ReduceOp> operands) {
  ReduceOp::Digits digits = op.getDigits();
  WarpReduction reduction(b, op, operands);
  reduction.shuffle(digits.lanes);
  Registers results = reduction.finish();
  int64_t count = digits.getNumPartials();
  if (count == 1)
    return results;

  // One lane of each warp publishes its partial, to every block that shares it.
  Registers slots = getSlots(b, op, count);
  Factors senders = digits.blocks;
  senders.append(digits.warps);
  Value mine = b.mul(b.getIndex(senders), kFloatBytes);
  Value barrier = op.getBarrier() ? b.shared(*op.getBarrier()) : Value();
  Value publishes = b.equal(b.getIndex(digits.lanes), 0);
  publishes = b.both(
      publishes, b.isFirstCopy(getLayout(op.getSource()), getNumThreads(op)));
  b.when(publishes, [&] {
    for (auto [result, slot] : llvm::zip(results, slots)) {
      if (!barrier)
        b.store(result, b.advance(slot, mine));
      else
        for (int64_t rank = 0; rank < product(digits.blocks); ++rank)
          b.send(result, b.advance(slot, mine), barrier, b.i32(rank));
    }
  });
  if (barrier)
    b.receive(barrier, op.getType().getNumElements() * count * kFloatBytes);
  else
    b.synchronize(op);

  // Few partials are read by every lane; many are shared out and shuffled.
  Factor readers = {Owner::Thread, 1};
  if (count > 16 && !digits.lanes.empty()) {
    readers = digits.lanes.back();
    readers.size = std::gcd(readers.size, std::max(count / 4, int64_t{1}));
    readers.size = std::gcd(readers.size, count);
  }
  int64_t each = count / readers.size;
  Value start = b.mul(b.getIndex(readers), each * kFloatBytes);
  for (auto [result, slot] : llvm::zip(results, slots))
    result = reduction.shuffle(
        reduction.combine(loadFloats(b, b.advance(slot, start), each)),
        readers);

  // The next iteration writes the same slots.
  if (op->getParentOfType<LoopLikeOpInterface>())
    b.synchronize(op);
  return results;
}

/// Those of a thread's `sums` that block `rank` keeps.
static Registers pickShare(ReduceScatterOp op, ValueRange sums, int64_t rank) {
  const Layout &from = getLayout(op.getSource()), &to = getLayout(op.getType());
  std::array<SmallVector<int64_t>, 2> kept;
  for (int dim : {0, 1}) {
    for (int64_t i = 0; i < from.getNumRegisters(dim); ++i) {
      int64_t rest = from.getRegisterOffset(dim, i);
      bool isKept = true;
      for (Factor factor : llvm::reverse(to.getFactors(dim))) {
        if (factor.owner == Owner::Block)
          isKept &= rest % factor.size == rank / factor.stride % factor.size;
        rest /= factor.size;
      }
      if (isKept)
        kept[dim].push_back(i);
    }
  }
  Registers share;
  for (int64_t row : kept[0])
    for (int64_t column : kept[1])
      share.push_back(sums[getRegisterNumber(from, {row, column})]);
  return share;
}

static Registers lowerReduceScatter(ThreadBuilder &b, ReduceScatterOp op,
                                    Operands<ReduceScatterOp> operands) {
  ValueRange sums = operands.getSource();
  auto kernel = op->getParentOfType<KernelOp>();
  int64_t ranks = kernel.getCluster();
  int64_t share = sums.size() / ranks, width = std::gcd(share, int64_t{4});

  // The inbox is indexed by sender, then access, then thread.
  int64_t accessBytes = getNumThreads(op) * width * kFloatBytes;
  int64_t senderBytes = share / width * accessBytes;
  Value inbox = b.advance(b.shared(*op.getScratch()),
                          b.mul(b.threadId(), width * kFloatBytes));
  Value barrier = b.shared(*op.getBarrier()), rank = b.clusterRank();

  // Selecting, not branching: a send's operands must be adjacent registers,
  // and sums placed like that would share banks with their addends over all of
  // K.
  auto getShare = [&](Value owner) {
    Registers part = pickShare(op, sums, 0);
    for (int64_t other = 1; other < ranks; ++other)
      for (auto [value, theirs] : llvm::zip(part, pickShare(op, sums, other)))
        value = b.select(b.equal(owner, other), theirs, value);
    return part;
  };
  for (int64_t distance = 1; distance < ranks; ++distance) {
    Value receiver = b.rem(b.add(rank, distance), ranks);
    Registers part = getShare(receiver);
    for (int64_t i = 0; i < share; i += width)
      b.send(ArrayRef(part).slice(i, width),
             b.advance(inbox,
                       (distance - 1) * senderBytes + i / width * accessBytes),
             barrier, receiver);
  }

  Registers totals = getShare(rank);
  b.receive(barrier, (ranks - 1) * senderBytes);
  if (kernel.getSumsByRank()) {
    Registers own = totals;
    for (int64_t sender = 0; sender < ranks; ++sender) {
      // For its own addends, a block reads some other's and drops them.
      Value place = b.rem(b.add(rank, 2 * ranks - 1 - sender), ranks);
      Value first =
          b.advance(inbox, b.mul(b.rem(place, ranks - 1), senderBytes));
      Value isOwn = b.equal(rank, sender);
      for (int64_t i = 0; i < share; i += width) {
        Value address = b.advance(first, i / width * accessBytes);
        for (auto [j, theirs] :
             llvm::enumerate(loadFloats(b, address, width))) {
          Value addend = b.select(isOwn, own[i + j], theirs);
          totals[i + j] = sender == 0 ? addend : b.add(totals[i + j], addend);
        }
      }
    }
    return totals;
  }
  for (int64_t sender = 0; sender < ranks - 1; ++sender) {
    for (int64_t i = 0; i < share; i += width) {
      Value address =
          b.advance(inbox, sender * senderBytes + i / width * accessBytes);
      for (auto [j, theirs] : llvm::enumerate(loadFloats(b, address, width)))
        totals[i + j] = b.add(totals[i + j], theirs);
    }
  }
  return totals;
}

void tile::addReductionLowerings(Lowerings &lowerings) {
  lowerings.add(lowerFold, lowerReduce, lowerReduceScatter);
}
