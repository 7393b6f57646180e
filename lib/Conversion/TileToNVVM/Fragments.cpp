//===- Fragments.cpp - Encoded weights' way through shared memory ---------===//

#include "Patterns.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Fragments.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static constexpr int64_t kChunkBytes = kMaxAccessBytes;

/// The offset in bytes of a row's `chunk`. A swizzle exchanges the chunks of a
/// row by the number of the 128 bytes that it lies in, as TMA does.
static Value locate(ThreadBuilder &b, SharedType type, Value row, Value chunk) {
  int64_t bytes = type.getRowBytes();
  if (type.getArrangement() != Arrangement::Plain)
    chunk = LLVM::XOrOp::create(
        b, chunk, b.rem(b.div(row, 128 / bytes), bytes / kChunkBytes));
  return b.add(b.mul(row, bytes), b.mul(chunk, kChunkBytes));
}

/// The box's chunks are dealt out to the threads in turn.
static void lowerFillBytes(ThreadBuilder &b, FillBytesOp op,
                           Operands<FillBytesOp> operands) {
  SharedType type = op.getBuffer().getType();
  int64_t perRow = type.getRowBytes() / kChunkBytes;
  int64_t chunks = op.getBoxRowsAttr().getInt() * perRow;
  int64_t threads = getNumThreads(op);
  auto widen = [&](Value x) {
    return LLVM::ZExtOp::create(b, b.getI64Type(), x);
  };
  Value corner =
      b.advance(operands.getPointer().front(), operands.getOffset().front());
  for (int64_t first = 0; first < chunks; first += threads) {
    Value number = b.add(b.threadId(), first);
    Value row = b.div(number, perRow), chunk = b.rem(number, perRow);
    Value along = b.mul(chunk, kChunkBytes);
    Value left = LLVM::USubSat::create(b, operands.getBytes().front(), along);
    Value size =
        b.select(b.less(row, operands.getRows().front()),
                 LLVM::UMinOp::create(b, left, b.i32(kChunkBytes)), b.i32(0));
    Value target = b.advance(
        operands.getBuffer().front(),
        locate(b, type, b.add(row, op.getFirstRowAttr().getInt()), chunk));
    Value source =
        b.advance(corner, b.add(b.mul(widen(row), operands.getStride().front()),
                                widen(along)));
    b.when(first + threads > chunks ? b.less(number, b.i32(chunks)) : Value(),
           [&] {
             NVVM::CpAsyncOp::create(b, target, source, kChunkBytes,
                                     NVVM::LoadCacheModifierKind::CG, size);
           });
  }
}

static Registers lowerReadCodes(ThreadBuilder &b, ReadCodesOp op,
                                Operands<ReadCodesOp> operands) {
  SharedType type = op.getBuffer().getType();
  const Layout &layout = getLayout(op.getType());
  Value start = b.advance(operands.getBuffer().front(),
                          b.mul(operands.getRow().front(), type.getRowBytes()));
  Value first = b.getIndex(layout.getFactors(1));
  Registers words(layout.getNumRegisters());
  int64_t reads = layout.getNumRegisters(0) / 4;
  auto locateWords = [&](int64_t further, int64_t read) {
    if (type.getArrangement() != Arrangement::Plain) {
      // Whole slabs keep the swizzle, and so become immediate offsets.
      Value offset = locate(b, type, b.add(first, further % kSlabLines),
                            b.i32(op.getChunkAttr().getInt()));
      return b.advance(b.advance(start, offset),
                       (further - further % kSlabLines) * type.getRowBytes());
    }
    // Four lanes share a pair of columns.
    Value lane = b.mul(b.rem(b.threadId(), 4 / reads), reads);
    if (reads > 1)
      lane = b.add(lane, b.rem(b.add(b.div(b.threadId(), 8), read), 2));
    Value thread = b.add(b.mul(first, 4), lane);
    return b.advance(b.advance(start, b.mul(thread, kChunkBytes)),
                     4 * further * kChunkBytes);
  };
  for (int64_t i = 0; i < layout.getNumRegisters(1); ++i) {
    for (int64_t read = 0; read < reads; ++read) {
      Registers loaded = b.load(
          locateWords(layout.getRegisterOffset(1, i), read), b.getI32Type(), 4);
      for (int64_t word = 0; word < 4; ++word)
        words[getRegisterNumber(layout, {4 * read + word, i})] = loaded[word];
    }
  }
  return words;
}

static Registers lowerReadGroups(ThreadBuilder &b, ReadGroupsOp op,
                                 Operands<ReadGroupsOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Type element = op.getType().getElementType();
  int64_t rowBytes = op.getBuffer().getType().getRowBytes();
  int64_t pairBytes = toBytes(element.getIntOrFloatBitWidth(), 2);
  Value first = b.getIndex(layout.getFactors(1));
  Value row = b.add(operands.getRow().front(), b.div(first, kSlabLines));
  int64_t groupBytes = kSlabLines / 2 * pairBytes;
  Value start = b.advance(
      operands.getBuffer().front(),
      b.add(b.mul(row, rowBytes),
            b.add(b.mul(b.getIndex(layout.getFactors(0)), groupBytes),
                  b.mul(b.div(b.rem(first, kSlabLines), 2), pairBytes))));
  Registers registers;
  for (int64_t group = 0; group < layout.getNumRegisters(0); ++group) {
    for (int64_t i = 0; i < layout.getNumRegisters(1); i += 2) {
      int64_t slabs = layout.getRegisterOffset(1, i) / kSlabLines;
      int64_t offset =
          slabs * rowBytes + layout.getRegisterOffset(0, group) * groupBytes;
      registers.append(b.load(b.advance(start, offset), element, 2));
    }
  }
  return registers;
}

Value tile::shuffleWithin(ThreadBuilder &b, Value word, int64_t lanes,
                          int64_t source) {
  int64_t segments = (kWarpSize - lanes) << 8 | (kWarpSize - 1);
  return NVVM::ShflOp::create(b, word.getType(), b.i32(-1), word, b.i32(source),
                              b.i32(segments), NVVM::ShflKind::idx, UnitAttr());
}

static Registers lowerPickGroup(ThreadBuilder &b, PickGroupOp op,
                                Operands<PickGroupOp> operands) {
  const Layout &layout = getLayout(op.getSource());
  int64_t lanes = product(layout.getFactors(0), Owner::Thread);
  int64_t row = op.getRowAttr().getInt(), count = layout.getNumRegisters(1);
  ValueRange own = operands.getSource().slice(row / lanes * count, count);
  if (lanes == 1)
    return own;

  Type element = op.getType().getElementType();
  int64_t together = element.isF32() || count % 2 != 0 ? 1 : 2;
  Registers picked;
  for (int64_t i = 0; i < count; i += together) {
    Value word = b.pack(own.slice(i, together));
    Type type = word.getType();
    bool isNarrow = type.getIntOrFloatBitWidth() < 32;
    if (isNarrow)
      word = LLVM::ZExtOp::create(b, b.getI32Type(), word);
    word = shuffleWithin(b, word, lanes, row % lanes);
    if (isNarrow)
      word = LLVM::TruncOp::create(b, type, word);
    picked.append(b.unpack(word, element));
  }
  return picked;
}

Registers tile::getSlabOperand(const Layout &fragment,
                               ArrayRef<ValueRange> steps, int64_t slab) {
  Registers words;
  for (ValueRange step : steps)
    for (int64_t row = 0; row < fragment.getNumRegisters(0); ++row)
      llvm::append_range(
          words, step.slice(getRegisterNumber(fragment, {row, 2 * slab}), 2));
  return words;
}

Type tile::getDecodedType(Type tokens) {
  return getInfo(tokens).isFP8() ? Float8E4M3FNType::get(tokens.getContext())
                                 : tokens;
}

static Registers lowerWarpFragmentMma(ThreadBuilder &b, WarpFragmentMmaOp op,
                                      Operands<WarpFragmentMmaOp> operands) {
  const Layout &layout = getLayout(op.getType());
  const Layout &fragment = getLayout(op.getWeights().front());
  Registers sums(operands.getSums());
  for (int64_t token = 0; token < layout.getNumRegisters(0); token += 2) {
    for (int64_t slab = 0; slab < layout.getNumRegisters(1) / 2; ++slab) {
      auto at = [&](int64_t i) -> Value & {
        return sums[getRegisterNumber(layout,
                                      {token + i % 2, 2 * slab + i / 2})];
      };
      Registers words = getSlabOperand(fragment, operands.getWeights(), slab);
      llvm::append_range(words, operands.getTokens().slice(token, 2));
      Registers results =
          multiplyInWarp(b, getDecodedType(op.getElement()), op.getElement(),
                         words, {at(0), at(1), at(2), at(3)});
      for (int64_t i = 0; i < 4; ++i)
        at(i) = results[i];
    }
  }
  return sums;
}

static Registers lowerHalfWarp(ThreadBuilder &b, HalfWarpOp,
                               Operands<HalfWarpOp>) {
  return {b.getIndex(kHalfWarp)};
}

/// The halves of a warp keep alternate runs of 8 tokens, and send the others.
static Registers lowerUnpair(ThreadBuilder &b, UnpairOp,
                             Operands<UnpairOp> operands) {
  constexpr size_t inRun = 4;
  ValueRange sums = operands.getSource();
  Value isLower = b.equal(b.getIndex(kHalfWarp), 0);
  Registers first, second;
  for (size_t i = 0; i < sums.size() / 2; ++i) {
    Value even = sums[i + i / inRun * inRun];
    Value odd = sums[i + i / inRun * inRun + inRun];
    Value received =
        b.shuffleXor(b.select(isLower, odd, even), kHalfWarp.stride);
    first.push_back(b.select(isLower, even, received));
    second.push_back(b.select(isLower, received, odd));
  }
  first.append(second);
  return first;
}

void tile::addFragmentLowerings(Lowerings &lowerings) {
  lowerings.add(lowerFillBytes, lowerReadCodes, lowerReadGroups, lowerPickGroup,
                lowerWarpFragmentMma, lowerHalfWarp, lowerUnpair);
}
