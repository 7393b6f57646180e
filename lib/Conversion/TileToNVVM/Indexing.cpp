//===- Indexing.cpp - Ops that depend on an element's place ---------------===//

#include "Patterns.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Layout/Exchange.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

/// Calls `visit` for each run of a thread's registers, with the row and column
/// of its first, and the numbers of all.
static void forEachRun(const Layout &layout, Pair run,
                       function_ref<void(Pair, ArrayRef<int64_t>)> visit) {
  for (int64_t row = 0; row < layout.getNumRegisters(0); row += run[0]) {
    for (int64_t col = 0; col < layout.getNumRegisters(1); col += run[1]) {
      SmallVector<int64_t> numbers;
      for (int64_t i = 0; i < run[0] * run[1]; ++i)
        numbers.push_back(
            getRegisterNumber(layout, {row + i % run[0], col + i % run[1]}));
      visit({row, col}, numbers);
    }
  }
}

static Registers take(ValueRange registers, ArrayRef<int64_t> numbers) {
  return llvm::map_to_vector(numbers, [&](int64_t i) { return registers[i]; });
}

static Registers lowerIndices(ThreadBuilder &b, IndicesOp op,
                              Operands<IndicesOp> operands) {
  const Layout &layout = getLayout(op.getType());
  int dim = layout.getShape()[0] == 1;
  Value first = operands.getFirst().front();
  Value own = b.getIndex(layout.getFactors(dim));
  if (own.getType() != first.getType())
    own = LLVM::ZExtOp::create(b, first.getType(), own);
  auto step = static_cast<int64_t>(op.getStep());
  first = b.add(first, b.mul(own, step));
  Registers indices;
  for (int64_t i = 0; i < layout.getNumRegisters(); ++i)
    indices.push_back(b.add(first, layout.getRegisterOffset(dim, i) * step));
  return indices;
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

/// Calls `move` with each access's registers, its two offsets and its address.
template <typename Op, typename Move>
static void forEachAccess(ThreadBuilder &b, Op op, Operands<Op> operands,
                          Move move) {
  Type type = op.getTile().getType();
  int64_t bytes = toBytes(getElementTypeOrSelf(type));
  Pair run = {getBlock(type, op.getRows().getType())[0],
              getBlock(type, op.getColumns().getType())[1]};
  forEachRun(getLayout(type), run, [&](Pair index, ArrayRef<int64_t> numbers) {
    Value row = operands.getRows()[index[0] / run[0]];
    Value column = operands.getColumns()[index[1] / run[1]];
    Value line = b.advance(operands.getPointer().front(), b.mul(row, bytes));
    move(numbers, std::array{row, column},
         b.advance(line, b.mul(column, bytes)));
  });
}

static Registers lowerLoadAt(ThreadBuilder &b, LoadAtOp op,
                             Operands<LoadAtOp> operands) {
  Registers registers(getLayout(op.getType()).getNumRegisters());
  forEachAccess(
      b, op, operands, [&](ArrayRef<int64_t> numbers, auto, Value address) {
        Registers values =
            b.load(address, op.getType().getElementType(), std::ssize(numbers));
        for (auto [number, value] : llvm::zip(numbers, values))
          registers[number] = value;
      });
  return registers;
}

static void lowerStoreAt(ThreadBuilder &b, StoreAtOp op,
                         Operands<StoreAtOp> operands) {
  Value first = b.isFirstCopy(getLayout(op.getTile()), getNumThreads(op));
  auto isWanted = [&](Value offset) {
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::sge, offset,
                                b.constant(offset.getType(), 0));
  };
  // A row's stores share a branch. LLVM often knows that no column is skipped.
  struct Store {
    Registers values;
    Value column, address;
  };
  llvm::MapVector<Value, SmallVector<Store>> rows;
  forEachAccess(b, op, operands,
                [&](ArrayRef<int64_t> numbers, auto offsets, Value address) {
                  rows[offsets[0]].push_back(
                      {take(operands.getTile(), numbers), offsets[1], address});
                });
  for (auto &[row, stores] : rows)
    b.when(b.both(first, isWanted(row)), [&] {
      for (const Store &store : stores)
        b.when(isWanted(store.column),
               [&] { b.store(store.values, store.address); });
    });
}

//===----------------------------------------------------------------------===//
// Within a tile
//===----------------------------------------------------------------------===//

/// The `registers` of the lane whose number differs by `mask`. Narrow elements
/// travel together.
static Registers shuffle(ThreadBuilder &b, ValueRange registers, Type element,
                         int64_t mask) {
  size_t perWord = 32 / element.getIntOrFloatBitWidth();
  Registers received;
  for (size_t first = 0; first < registers.size(); first += perWord) {
    Registers word;
    for (size_t i = 0; i < perWord; ++i)
      word.push_back(registers[std::min(first + i, registers.size() - 1)]);
    received.append(b.unpack(b.shuffleXor(b.pack(word), mask), element));
  }
  received.truncate(registers.size());
  return received;
}

/// Each thread writes its runs of registers side by side, in the order of the
/// threads, so that no layout has bank conflicts. A reader works out from its
/// partner's index which thread wrote it, and where.
static Registers exchangeInSharedMemory(ThreadBuilder &b, ExchangeOp op,
                                        ValueRange source) {
  const Layout &layout = getLayout(op.getType());
  Type element = op.getType().getElementType();
  int dim = static_cast<int>(op.getDim());
  auto period = static_cast<int64_t>(op.getPeriod());
  auto distance = static_cast<int64_t>(op.getDistance());
  int64_t bytes = toBytes(element), threads = getNumThreads(op);

  // A run is moved whole, so it lies across `dim` or within `distance`.
  Pair run = {1, 1};
  run[dim] = std::gcd(std::gcd(layout.getRun(dim), 16 / bytes),
                      std::gcd(period, distance));
  if (run[dim] == 1)
    run[1 - dim] = std::gcd(layout.getNumRegisters(1 - dim), 16 / bytes);
  int64_t runBytes = run[0] * run[1] * bytes;
  int64_t along = layout.getNumRegisters(dim) / run[dim];
  auto getSlot = [&](Pair index) {
    return (index[1 - dim] / run[1 - dim] * along + index[dim] / run[dim]) *
           threads * runBytes;
  };
  Value scratch = b.shared(static_cast<int64_t>(*op.getScratch()));
  Value mine = b.advance(scratch, b.mul(b.threadId(), runBytes));
  forEachRun(layout, run, [&](Pair index, ArrayRef<int64_t> numbers) {
    b.store(take(source, numbers), b.advance(mine, getSlot(index)));
  });
  b.synchronize(op);

  // The digits of an index along `dim`, as bytes of the scratch memory.
  auto locate = [&](Value index) {
    Value offset = b.i32(0);
    int64_t registers = 1;
    index = b.div(index, run[dim]);
    Factors digits = layout.split(dim, run[dim])->first;
    for (Factor factor : llvm::reverse(digits)) {
      int64_t weight = factor.owner == Owner::Thread ? factor.stride : 0;
      if (factor.owner == Owner::Register)
        weight = threads * std::exchange(registers, registers * factor.size);
      offset =
          b.add(offset, b.mul(b.rem(index, factor.size), weight * runBytes));
      index = b.div(index, factor.size);
    }
    return offset;
  };
  Value first = b.getIndex(layout.getFactors(dim));
  Value others = b.add(b.mul(b.threadId(), runBytes), b.mul(locate(first), -1));
  Registers results(source.size());
  forEachRun(layout, run, [&](Pair index, ArrayRef<int64_t> numbers) {
    Value own = b.add(first, layout.getRegisterOffset(dim, index[dim]));
    Value partner = b.select(b.less(b.rem(own, period), b.i32(distance)),
                             b.add(own, distance), b.add(own, -distance));
    index[dim] = 0;
    Value address = b.advance(
        b.advance(scratch, b.add(others, locate(partner))), getSlot(index));
    for (auto [number, value] :
         llvm::zip(numbers, b.load(address, element, std::ssize(numbers))))
      results[number] = value;
  });

  // The next iteration writes the same slots.
  if (op->getParentOfType<LoopLikeOpInterface>())
    b.synchronize(op);
  return results;
}

static Registers lowerExchange(ThreadBuilder &b, ExchangeOp op,
                               Operands<ExchangeOp> operands) {
  const Layout &layout = getLayout(op.getType());
  int dim = static_cast<int>(op.getDim());
  auto period = static_cast<int64_t>(op.getPeriod());
  auto distance = static_cast<int64_t>(op.getDistance());
  ValueRange source = operands.getSource();
  Exchange exchange = Exchange::plan(layout, dim, period, distance);
  if (exchange.route == Exchange::Route::Lanes)
    return shuffle(b, source, op.getType().getElementType(), exchange.stride);
  if (exchange.route == Exchange::Route::SharedMemory)
    return exchangeInSharedMemory(b, op, source);

  Registers results(source);
  forEachRun(layout, {1, 1}, [&](Pair index, ArrayRef<int64_t> numbers) {
    if (layout.getRegisterOffset(dim, index[dim]) % period >= distance)
      return;
    index[dim] += exchange.stride;
    std::swap(results[numbers[0]], results[getRegisterNumber(layout, index)]);
  });
  return results;
}

/// The registers' digits of the index choose a register, and each bit of the
/// lanes' takes a shuffle.
static Registers lowerPick(ThreadBuilder &b, PickOp op,
                           Operands<PickOp> operands) {
  const Layout &layout = getLayout(op.getSource());
  Pair block = getBlock(op.getSource().getType(), op.getType());
  int dim = block[0] == 1;
  auto index = static_cast<int64_t>(op.getIndex());
  Pair run = {1, 1};
  int64_t number = 0;
  SmallVector<std::pair<int64_t, int64_t>> laneBits;
  Factors digits = layout.split(dim, block[dim])->second;
  for (Factor digit : llvm::reverse(digits)) {
    int64_t value = std::exchange(index, index / digit.size) % digit.size;
    if (digit.owner == Owner::Register)
      number += value * std::exchange(run[dim], run[dim] * digit.size);
    else
      for (int64_t bit = 1; bit < digit.size; bit *= 2)
        laneBits.emplace_back(bit * digit.stride, value / bit % 2);
  }

  Registers picked;
  forEachRun(layout, run, [&](Pair, ArrayRef<int64_t> numbers) {
    picked.push_back(operands.getSource()[numbers[number]]);
  });
  for (auto [mask, wanted] : laneBits) {
    Value isOwn = b.equal(b.getIndex(Factor{Owner::Thread, 2, mask}), wanted);
    Registers others = shuffle(b, picked, op.getType().getElementType(), mask);
    for (auto [own, other] : llvm::zip(picked, others))
      own = b.select(isOwn, own, other);
  }
  return picked;
}

void tile::addIndexingLowerings(Lowerings &lowerings) {
  lowerings.add(lowerIndices, lowerLoadAt, lowerStoreAt, lowerExchange,
                lowerPick);
}
