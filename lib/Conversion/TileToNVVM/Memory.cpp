//===- Memory.cpp - Loads, stores and the edges of a tile -----------------===//

#include "Patterns.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/IR/Matchers.h"

#include <map>
#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// Where a thread's registers lie in a tile, and which of them exist. What is
/// known at compile time costs no instruction.
class Window {
public:
  template <typename Adaptor>
  Window(ThreadBuilder &b, const Layout &layout, Adaptor operands)
      : b(b), layout(layout),
        extents{operands.getRows().front(), operands.getColumns().front()},
        firsts{b.getIndex(layout.getFactors(0)),
               b.getIndex(layout.getFactors(1))} {}

  /// Whether the register with this index exists; null if it always does.
  /// Registers that exist together get the same value.
  Value exists(Pair index) {
    Pair key = {getThreshold(0, index[0]), getThreshold(1, index[1])};
    auto [entry, isNew] = predicates.try_emplace(key);
    if (isNew)
      for (int dim : {0, 1})
        if (key[dim] != kAlways)
          entry->second =
              b.both(entry->second,
                     b.less(b.add(firsts[dim], key[dim]), extents[dim]));
    return entry->second;
  }

  /// The place of a register along `dim`: the thread's part and a constant.
  std::pair<Value, int64_t> getPlace(int dim, int64_t index) const {
    return {firsts[dim], layout.getRegisterOffset(dim, index)};
  }

  /// The same, but the place of the last `width` elements for registers that
  /// do not exist. Loading those and masking them later keeps loads free of
  /// branches, so that they are all in flight at once.
  std::pair<Value, int64_t> getClampedPlace(int dim, int64_t index,
                                            int64_t width) {
    auto [first, offset] = getPlace(dim, index);
    if (getThreshold(dim, index) == kAlways)
      return {first, offset};
    return {LLVM::UMinOp::create(b, b.add(first, offset),
                                 b.add(extents[dim], -width)),
            0};
  }

private:
  static constexpr int64_t kAlways = -1;

  /// The offset that decides whether a register exists along `dim`.
  int64_t getThreshold(int dim, int64_t index) const {
    int64_t offset = layout.getRegisterOffset(dim, index);
    APInt known;
    if (!matchPattern(extents[dim], m_ConstantInt(&known)))
      return offset;
    int64_t extent = known.getSExtValue();
    if (layout.getMaxThreadOffset(dim) + offset < extent)
      return kAlways;
    return llvm::alignDown(offset, std::gcd(extent, layout.getRun(dim)));
  }

  ThreadBuilder &b;
  const Layout &layout;
  std::array<Value, 2> extents, firsts;
  std::map<Pair, Value> predicates;
};

/// Turns places in a tile into addresses, in 64 bits.
class Addresses {
public:
  template <typename Adaptor>
  Addresses(ThreadBuilder &b, Type element, Adaptor operands)
      : Addresses(b, element, operands,
                  static_cast<int>(operands.getContiguous())) {}
  template <typename Adaptor>
  Addresses(ThreadBuilder &b, Type element, Adaptor operands, int inner)
      : b(b), inner(inner), bits(element.getIntOrFloatBitWidth()),
        stride(measure(operands.getStride().front())),
        origin{operands.getRow().front(), operands.getColumn().front()},
        corner(operands.getPointer().front()) {
    if constexpr (requires { operands.getSwizzled(); })
      isSwizzled = operands.getSwizzled();
    if (isSwizzled)
      return;
    corner = b.advance(corner, b.add(b.mul(origin[1 - inner], stride),
                                     measure(origin[inner])));
  }

  using Place = std::pair<Value, int64_t>;

  /// Constants are added last, where they become the instruction's immediate.
  /// An element of 4 bits must be the first of its byte.
  Value get(Place outerPlace, Place innerPlace) {
    if (isSwizzled)
      return getSwizzled(locate(1 - inner, outerPlace),
                         locate(inner, innerPlace));
    Value &base = bases[{outerPlace.first, innerPlace.first}];
    if (!base)
      base = b.advance(corner, b.add(b.mul(widen(outerPlace.first), stride),
                                     measure(widen(innerPlace.first))));
    Value line = outerPlace.second == 0
                     ? base
                     : b.advance(base, b.mul(stride, outerPlace.second));
    return b.advance(line, innerPlace.second * bits / 8);
  }

  /// Reads an element of 4 bits from either half of its byte.
  Value loadHalfByte(Place outerPlace, Place innerPlace, bool streaming) {
    Value isOdd =
        LLVM::TruncOp::create(b, b.getI32Type(), b.rem(origin[inner], 2));
    Value place = b.add(b.add(innerPlace.first, innerPlace.second), isOdd);
    Registers halves =
        b.load(get(outerPlace, {place, 0}), b.getIntegerType(4), 2, streaming);
    return b.select(b.equal(b.rem(place, 2), 0), halves[0], halves[1]);
  }

private:
  /// The bytes of `count` elements, rounded down.
  Value measure(Value count) {
    return bits < 8 ? b.div(count, 8 / bits) : b.mul(count, bits / 8);
  }

  Value locate(int dim, Place place) {
    return b.add(origin[dim], widen(b.add(place.first, place.second)));
  }

  /// In a tile of 128 lines by 4, lines that are 32 apart lie side by side.
  Value getSwizzled(Value line, Value place) {
    constexpr int64_t kLines = kSwizzledLines, kLength = kSwizzledLength;
    Value tile = b.add(b.mul(b.mul(b.div(line, kLines), kLines), stride),
                       b.mul(b.div(place, kLength), kLines * kLength));
    Value run = b.add(b.mul(b.rem(line, 32), kLines / 32),
                      b.div(b.rem(line, kLines), 32));
    return b.advance(
        corner, b.add(tile, b.add(b.mul(run, kLength), b.rem(place, kLength))));
  }

  Value widen(Value value) {
    return LLVM::ZExtOp::create(b, b.getI64Type(), value);
  }

  ThreadBuilder &b;
  int inner;
  int64_t bits;
  bool isSwizzled = false;
  Value stride;
  std::array<Value, 2> origin;
  Value corner;
  DenseMap<std::pair<Value, Value>, Value> bases;
};

/// The rows of an access that has a number for each.
class NumberedRows {
public:
  template <typename Adaptor>
  NumberedRows(ThreadBuilder &b, Adaptor operands)
      : b(b), numbers(operands.getRowNumbers()), skips(operands.getSkips()) {}

  explicit operator bool() const { return !numbers.empty() && !isMask(); }
  Addresses::Place getPlace(int64_t index) const { return {numbers[index], 0}; }
  /// The same for rows that are numbered, and else the place in `window`.
  Addresses::Place getPlace(const Window &window, int dim, Pair index) const {
    return dim == 0 && *this ? getPlace(index[0])
                             : window.getPlace(dim, index[dim]);
  }
  /// Whether the row is not skipped; null if none is.
  Value isTaken(int64_t index) const {
    if (!skips)
      return {};
    if (isMask())
      return numbers[index];
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::sge, numbers[index],
                                b.i32(0));
  }

private:
  bool isMask() const { return numbers.front().getType().isInteger(1); }

  ThreadBuilder &b;
  ValueRange numbers;
  bool skips;
};

/// The registers that one instruction moves.
struct Access {
  Pair index;
  SmallVector<int64_t> numbers;
};

} // namespace

static SmallVector<Access> getAccesses(const Layout &layout, int inner,
                                       int64_t width) {
  SmallVector<Access> accesses;
  Pair index;
  for (int64_t line = 0; line < layout.getNumRegisters(1 - inner); ++line) {
    index[1 - inner] = line;
    for (int64_t i = 0; i < layout.getNumRegisters(inner); ++i) {
      index[inner] = i;
      if (i % width == 0)
        accesses.push_back({index, {}});
      accesses.back().numbers.push_back(getRegisterNumber(layout, index));
    }
  }
  return accesses;
}

static Registers gather(ValueRange registers, ArrayRef<int64_t> numbers) {
  return llvm::map_to_vector(numbers, [&](int64_t i) { return registers[i]; });
}

/// The branch yields whole words, so that it holds nothing but the load and
/// becomes a predicate.
static Registers loadOrZero(ThreadBuilder &b, Value condition,
                            function_ref<Registers()> load, Type element,
                            int64_t width) {
  Type packed;
  Registers chosen = b.choose(
      condition,
      [&] {
        Value words = b.pack(load());
        packed = words.getType();
        return Registers{words};
      },
      [&] { return Registers{LLVM::ZeroOp::create(b, packed)}; });
  return width == 1 ? chosen : b.unpack(chosen.front(), element);
}

static Registers lowerLoad(ThreadBuilder &b, LoadOp op,
                           Operands<LoadOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Type element = op.getType().getElementType();
  int inner = static_cast<int>(op.getContiguous());
  int64_t width = op.getVector();
  Window window(b, layout, operands);
  Addresses addresses(b, element, operands);
  NumberedRows rows(b, operands);

  Registers registers(layout.getNumRegisters());
  for (auto &[index, numbers] : getAccesses(layout, inner, width)) {
    auto getPlace = [&](int dim, int64_t run) {
      if (dim == 0 && rows)
        return rows.getPlace(index[0]);
      auto place = window.getClampedPlace(dim, index[dim], run);
      if (std::optional<uint64_t> period = op.getPeriod();
          period && op.getType().getDimSize(dim) > 1)
        place = {b.rem(b.add(place.first, place.second), *period), 0};
      return place;
    };
    auto place = getPlace(inner, width);
    if (width * element.getIntOrFloatBitWidth() < 8) {
      registers[numbers.front()] = addresses.loadHalfByte(
          getPlace(1 - inner, 1), place, op.getStreaming());
      continue;
    }
    Value address = addresses.get(getPlace(1 - inner, 1), place);
    auto load = [&] {
      return b.load(address, element, width, op.getStreaming());
    };
    Value isTaken = rows.isTaken(index[0]);
    for (auto [number, value] : llvm::zip(
             numbers,
             isTaken ? loadOrZero(b, isTaken, load, element, width) : load()))
      registers[number] = value;
  }
  return registers;
}

/// Whether a thread has an element or two of each of many rows, as the sums of
/// swapped operands have.
static bool hasManyShortRows(const Layout &layout) {
  return layout.getNumRegisters(0) >= 16 && layout.getRun(0) == 2 &&
         layout.getRun(1) <= 2;
}

/// A line of the cache for each access, dealt out to all threads.
static Layout spreadLines(Pair shape, int inner, int64_t bits,
                          int64_t threads) {
  int64_t run = std::gcd(shape[inner], 8 * 128 / bits);
  int64_t along = std::gcd(shape[inner] / run, threads);
  int64_t across = std::gcd(shape[1 - inner], threads / along);
  Layout layout({{Owner::Register, shape[1 - inner] / across},
                 {Owner::Thread, across, along}},
                {{Owner::Register, shape[inner] / run / along},
                 {Owner::Thread, along, 1},
                 {Owner::Register, run}});
  return inner == 1 ? layout : layout.transpose();
}

static void lowerPrefetch(ThreadBuilder &b, PrefetchOp op,
                          Operands<PrefetchOp> operands) {
  Layout layout = getLayout(op.getTile());
  int inner = static_cast<int>(op.getContiguous());
  // An address for each row would wait in registers throughout the main loop.
  if (hasManyShortRows(layout))
    layout =
        spreadLines(layout.getShape(), inner,
                    cast<ShapedType>(op.getTile()).getElementTypeBitWidth(),
                    getNumThreads(op));
  Window window(b, layout, operands);
  Addresses addresses(b, cast<ShapedType>(op.getTile()).getElementType(),
                      operands);
  auto level = NVVM::PrefetchCacheLevelAttr::get(b.getContext(),
                                                 NVVM::PrefetchCacheLevel::L2);
  for (auto &[index, _] : getAccesses(layout, inner, layout.getRun(inner))) {
    Value address =
        addresses.get(window.getClampedPlace(1 - inner, index[1 - inner], 1),
                      window.getClampedPlace(inner, index[inner], 1));
    NVVM::PrefetchOp::create(b, level, NVVM::CacheEvictionPriorityAttr(),
                             address, Value());
  }
}

static void lowerDiscard(ThreadBuilder &b, DiscardOp op,
                         Operands<DiscardOp> operands) {
  constexpr int64_t lineBytes = 128;
  const Layout &layout = getLayout(op.getTile());
  Window window(b, layout, operands);
  Addresses addresses(b, cast<ShapedType>(op.getTile()).getElementType(),
                      operands, /*inner=*/1);
  Registers starts;
  for (auto &[index, _] : getAccesses(layout, 1, layout.getRun(1)))
    starts.push_back(addresses.get(window.getClampedPlace(0, index[0], 1),
                                   window.getClampedPlace(1, index[1], 1)));
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  Value first = LLVM::PtrToIntOp::create(b, b.getI64Type(), starts.front());
  b.when(b.equal(b.rem(first, lineBytes), 0), [&] {
    for (Value start : starts)
      LLVM::CallIntrinsicOp::create(
          b, b.getStringAttr("llvm.nvvm.discard.global.L2"),
          ValueRange{start, b.constant(b.getI64Type(), lineBytes)});
  });
}

/// ptxas moves no instruction across a profiler's event, and this one signals
/// none.
static void lowerIssueLoads(ThreadBuilder &b, IssueLoadsOp,
                            Operands<IssueLoadsOp>) {
  NVVM::PMEventOp::create(b, b.getI16IntegerAttr(0), IntegerAttr());
}

static Registers lowerIsAligned(ThreadBuilder &b, IsAlignedOp op,
                                Operands<IsAlignedOp> operands) {
  Value address = LLVM::PtrToIntOp::create(b, b.getI64Type(),
                                           operands.getPointer().front());
  return {b.equal(b.rem(address, op.getBytes()), 0)};
}

/// Stores elements of 4 bits where not every line may end on a whole byte, or
/// where a byte's halves lie in two lanes.
static void storeHalfBytes(ThreadBuilder &b, StoreOp op,
                           Operands<StoreOp> operands) {
  const Layout &layout = getLayout(op.getTile());
  int inner = static_cast<int>(op.getContiguous());
  Window window(b, layout, operands);
  Addresses addresses(b, op.getTile().getType().getElementType(), operands);
  NumberedRows rows(b, operands);
  std::optional<Factor> lanes;
  if (layout.getRun(inner) == 1 && layout.getShape()[inner] > 1)
    lanes = Factor{Owner::Thread, 2, layout.getFactors(inner).back().stride};
  Value writes = b.both(b.isFirstCopy(layout, getNumThreads(op)),
                        lanes ? b.equal(b.getIndex(*lanes), 0) : Value());

  auto get = [&](Pair index) {
    Value code = LLVM::ZExtOp::create(
        b, b.getI32Type(),
        operands.getTile()[getRegisterNumber(layout, index)]);
    Value exists = window.exists(index);
    return exists ? b.select(exists, code, b.i32(0)) : code;
  };
  for (auto &[index, numbers] :
       getAccesses(layout, inner, std::min<int64_t>(layout.getRun(inner), 2))) {
    Pair next = index;
    ++next[inner];
    Value low = get(index);
    Value high = lanes                ? b.shuffleXor(low, lanes->stride)
                 : numbers.size() > 1 ? get(next)
                                      : b.i32(0);
    Value byte =
        LLVM::TruncOp::create(b, b.getI8Type(), b.add(low, b.mul(high, 16)));
    Value address = addresses.get(rows.getPlace(window, 1 - inner, index),
                                  rows.getPlace(window, inner, index));
    Value exists = b.both(window.exists(index), rows.isTaken(index[0]));
    b.when(b.both(writes, exists),
           [&] { b.store(byte, address, op.getStreaming()); });
  }
}

static void lowerStore(ThreadBuilder &b, StoreOp op,
                       Operands<StoreOp> operands) {
  if (op.getVector() * op.getTile().getType().getElementTypeBitWidth() < 8)
    return storeHalfBytes(b, op, operands);
  const Layout &layout = getLayout(op.getTile());
  int inner = static_cast<int>(op.getContiguous());
  Window window(b, layout, operands);
  Addresses addresses(b, op.getTile().getType().getElementType(), operands);

  NumberedRows rows(b, operands);

  // By their condition, and by their row if it may be skipped.
  llvm::MapVector<std::pair<Value, int64_t>,
                  SmallVector<std::pair<Registers, Value>>>
      stores;
  for (auto &[index, numbers] : getAccesses(layout, inner, op.getVector()))
    stores[{window.exists(index), op.getSkips() ? index[0] : 0}].emplace_back(
        gather(operands.getTile(), numbers),
        addresses.get(rows.getPlace(window, 1 - inner, index),
                      rows.getPlace(window, inner, index)));

  Value first = b.isFirstCopy(layout, getNumThreads(op));
  auto store = [&](auto &entry) {
    auto &[key, group] = entry;
    b.when(b.both(b.both(first, key.first), rows.isTaken(key.second)), [&] {
      for (auto &[registers, address] : group)
        b.store(registers, address, op.getStreaming());
    });
  };
  Type element = op.getTile().getType().getElementType();
  constexpr size_t rowsInBatch = 8;
  if (!hasManyShortRows(layout) || op.getVector() != 2 ||
      element.getIntOrFloatBitWidth() != 16) {
    llvm::for_each(stores, store);
    return;
  }

  // LLVM would sink each row's arithmetic into its branch, where nothing hides
  // its latency. So some rows at a time are computed first.
  for (MutableArrayRef rest(&stores.front(), stores.size()); !rest.empty();) {
    auto batch = rest.take_front(rowsInBatch);
    rest = rest.drop_front(batch.size());
    for (auto &[key, group] : batch)
      for (Registers &registers : llvm::make_first_range(group))
        registers = b.unpack(b.pin(b.pack(registers)), element);
    llvm::for_each(batch, store);
  }
}

static Registers lowerAdvance(ThreadBuilder &b, AdvanceOp,
                              Operands<AdvanceOp> operands) {
  return {
      b.advance(operands.getPointer().front(), operands.getBytes().front())};
}

static Registers lowerMask(ThreadBuilder &b, MaskOp op,
                           Operands<MaskOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Type element = op.getType().getElementType();
  bool inPairs = element.getIntOrFloatBitWidth() == 16 &&
                 layout.getNumRegisters(1) % 2 == 0;
  Window window(b, layout, operands);
  auto keep = [&](Value exists, Value value) {
    if (!exists)
      return value;
    return b.select(exists, value, LLVM::ZeroOp::create(b, value.getType()));
  };

  Registers masked;
  for (auto &[index, numbers] : getAccesses(layout, 1, inPairs ? 2 : 1)) {
    Registers values = gather(operands.getSource(), numbers);
    Value exists = window.exists(index);
    if (!inPairs) {
      masked.push_back(keep(exists, values[0]));
      continue;
    }
    Value nextExists = window.exists({index[0], index[1] + 1});
    if (exists == nextExists)
      masked.append(b.unpack(keep(exists, b.pack(values)), element));
    else
      masked.append({keep(exists, values[0]), keep(nextExists, values[1])});
  }
  return masked;
}

/// Calls `move` for each access to the first rows and columns of a plain
/// buffer.
static void
forEachSharedAccess(ThreadBuilder &b, const Layout &layout, SharedType type,
                    Value buffer,
                    function_ref<void(ArrayRef<int64_t>, Value)> move) {
  int64_t columns = type.getColumns(), bytes = type.getRowBytes() / columns;
  int inner = columns == 1 ? 0 : 1;
  int64_t width = std::gcd(layout.getRun(inner), kMaxAccessBytes / bytes);
  Value first = b.add(b.mul(b.getIndex(layout.getFactors(0)), columns),
                      b.getIndex(layout.getFactors(1)));
  Value base = b.advance(buffer, b.mul(first, bytes));
  for (auto &[index, numbers] : getAccesses(layout, inner, width)) {
    int64_t offset = layout.getRegisterOffset(0, index[0]) * columns +
                     layout.getRegisterOffset(1, index[1]);
    move(numbers, b.advance(base, offset * bytes));
  }
}

/// Stores 16-bit elements that lie as a swapped product leaves them. An
/// instruction transposes four squares of 8×8, and each lane names one row.
static void writeTransposing(ThreadBuilder &b, WriteOp op,
                             Operands<WriteOp> operands) {
  const Layout &layout = getLayout(op.getTile());
  int64_t rowBytes = op.getBuffer().getType().getRowBytes();
  int64_t squares = layout.getNumRegisters() / 2;
  Value lane = b.rem(b.threadId(), kWarpSize);
  Value row = b.add(b.rem(lane, 8), b.mul(b.div(lane, 16), 8));
  Value eighth =
      b.add(b.mul(b.div(b.threadId(), kWarpSize), 2), b.rem(b.div(lane, 8), 2));
  Value base = b.advance(operands.getBuffer().front(),
                         b.add(b.mul(row, rowBytes), b.mul(eighth, 16)));
  for (int64_t first = 0; first < squares; first += 4) {
    Registers words;
    for (int64_t i = first; i < std::min(first + 4, squares); ++i)
      words.push_back(
          b.pack(gather(operands.getTile(),
                        {getRegisterNumber(layout, {i / 2 * 2, i % 2}),
                         getRegisterNumber(layout, {i / 2 * 2 + 1, i % 2})})));
    NVVM::StMatrixOp::create(b, b.advance(base, first * 4 * rowBytes), words,
                             NVVM::MMALayout::col,
                             b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                             NVVM::LdStMatrixEltType::B16);
  }
}

static void lowerWrite(ThreadBuilder &b, WriteOp op,
                       Operands<WriteOp> operands) {
  const Layout &layout = getLayout(op.getTile());
  auto [rows, columns] = layout.getShape();
  if (op.getTile().getType().getElementTypeBitWidth() == 16 && rows % 8 == 0 &&
      columns % 64 == 0 && getNumThreads(op) == 2 * columns &&
      layout == Layout::accumulator({columns, rows}, columns / 64).transpose())
    return writeTransposing(b, op, operands);
  b.when(b.isFirstCopy(layout, getNumThreads(op)), [&] {
    forEachSharedAccess(b, layout, op.getBuffer().getType(),
                        operands.getBuffer().front(),
                        [&](ArrayRef<int64_t> numbers, Value address) {
                          b.store(gather(operands.getTile(), numbers), address);
                        });
  });
}

static Registers lowerRead(ThreadBuilder &b, ReadOp op,
                           Operands<ReadOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Registers registers(layout.getNumRegisters());
  forEachSharedAccess(
      b, layout, op.getBuffer().getType(), operands.getBuffer().front(),
      [&](ArrayRef<int64_t> numbers, Value address) {
        Registers values =
            b.load(address, op.getType().getElementType(), numbers.size());
        for (auto [number, value] : llvm::zip(numbers, values))
          registers[number] = value;
      });
  return registers;
}

void tile::addMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerLoad, lowerIssueLoads, lowerIsAligned, lowerPrefetch,
                lowerDiscard, lowerStore, lowerAdvance, lowerMask, lowerWrite,
                lowerRead);
}
