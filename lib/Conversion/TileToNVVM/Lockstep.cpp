//===- Lockstep.cpp - Products by cp.async, ldmatrix and mma.sync ---------===//
//
// A buffer is a sequence of lines of 128 bytes, each of eight chunks. Chunk c
// of line l lies at place c ^ (l % 8). So the eight threads that fill a line,
// and the eight lines that ldmatrix reads at once, each meet every bank once.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "kiln/Layout/WarpAccumulator.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static constexpr int64_t kLineBytes = 128;
static constexpr int64_t kChunkBytes = 16;
static constexpr int64_t kChunks = kLineBytes / kChunkBytes;
/// A box of an `mnmajor` buffer has this many rows, and as many lines.
static constexpr int64_t kBoxSide = 64;

static bool isKMajor(SharedType type) {
  return type.getArrangement() == Arrangement::KMajor;
}

/// The offset in bytes of a chunk.
static Value locate(ThreadBuilder &b, Value line, Value chunk) {
  Value place = LLVM::XOrOp::create(b, chunk, b.rem(line, kChunks));
  return b.add(b.mul(line, kLineBytes), b.mul(place, kChunkBytes));
}

//===----------------------------------------------------------------------===//
// Filling
//===----------------------------------------------------------------------===//

static Registers lowerStages(ThreadBuilder &b, StagesOp op,
                             Operands<StagesOp>) {
  return {b.shared(*op.getOffset())};
}

static Registers lowerPickStage(ThreadBuilder &b, PickStageOp op,
                                Operands<PickStageOp> operands) {
  return {
      b.advance(operands.getStages().front(),
                b.mul(operands.getIndex().front(), op.getType().getBytes()))};
}

static void lowerFreeStages(ThreadBuilder &b, FreeStagesOp op,
                            Operands<FreeStagesOp>) {
  b.synchronize(op);
}

static bool isAtLeast(Value count, int64_t least) {
  APInt known;
  return matchPattern(count, m_ConstantInt(&known)) && known.sge(least);
}

/// Eight threads take a line. cp.async reads only as many bytes as it is told,
/// none if need be, and fills the rest of the chunk with zeros.
static void lowerFill(ThreadBuilder &b, FillOp op, Operands<FillOp> operands) {
  SharedType type = op.getBuffer().getType();
  int64_t bytes = kLineBytes / type.getColumns();
  // Along the matrix's lines first, then across them.
  std::array origin = {operands.getColumn().front(), operands.getRow().front()};
  std::array extent = {operands.getColumns().front(),
                       operands.getRows().front()};
  if (!isKMajor(type)) {
    std::swap(origin[0], origin[1]);
    std::swap(extent[0], extent[1]);
  }
  auto widen = [&](Value x) {
    return LLVM::ZExtOp::create(b, b.getI64Type(), x);
  };
  Value chunk = b.rem(b.threadId(), kChunks),
        line = b.div(b.threadId(), kChunks);
  Value along = b.mul(chunk, kChunkBytes);
  Value stride = b.mul(operands.getStride().front(), bytes);
  Value source =
      b.advance(b.advance(operands.getPointer().front(),
                          b.add(b.mul(widen(line), stride), widen(along))),
                b.add(b.mul(origin[1], stride), b.mul(origin[0], bytes)));
  Value target =
      b.advance(operands.getBuffer().front(), locate(b, line, chunk));

  int64_t linesAtOnce = getNumThreads(op) / kChunks;
  int64_t linesInBox = isKMajor(type) ? type.getRows() : kBoxSide;
  for (int64_t first = 0; first < type.getRows(); first += linesAtOnce) {
    int64_t across = first % linesInBox;
    int64_t boxStart = first / linesInBox * kLineBytes;
    Value size;
    if (!isAtLeast(extent[0], (boxStart + kLineBytes) / bytes)) {
      Value left = LLVM::SubOp::create(b, b.mul(extent[0], bytes),
                                       b.add(along, boxStart));
      size = LLVM::SMinOp::create(b, LLVM::SMaxOp::create(b, left, b.i32(0)),
                                  b.i32(kChunkBytes));
    }
    if (!isAtLeast(extent[1], std::min(across + linesAtOnce, linesInBox)))
      size = b.select(b.less(b.add(line, across), extent[1]),
                      size ? size : b.i32(kChunkBytes), b.i32(0));

    Value hasLine;
    if (first + linesAtOnce > type.getRows())
      hasLine = b.less(line, b.i32(type.getRows() - first));
    b.when(hasLine, [&] {
      NVVM::CpAsyncOp::create(
          b, b.advance(target, first * kLineBytes),
          b.advance(b.advance(source, b.mul(stride, across)), boxStart),
          kChunkBytes, NVVM::LoadCacheModifierKind::CG, size);
    });
  }
}

/// Writes zeros if a `size` is given, and is 0.
static void copyWithinShared(ThreadBuilder &b, Value to, Value from,
                             int64_t bytes, Value size) {
  int64_t count = bytes / static_cast<int64_t>(sizeof(int32_t));
  auto load = [&] { return b.load(from, b.getI32Type(), count); };
  auto zeros = [&] { return Registers(count, b.i32(0)); };
  b.store(size ? b.choose(b.equal(size, 0), zeros, load) : load(), to);
}

/// Rows are skipped in groups, so that a copy needs no predicate of its own.
static void lowerGather(ThreadBuilder &b, GatherOp op,
                        Operands<GatherOp> operands) {
  constexpr int64_t rowsInGroup = 32;
  SharedType type = op.getBuffer().getType();
  const Layout &layout = getLayout(op.getRowNumbers());
  int64_t bytes = type.getRowBytes() / type.getColumns();
  int64_t threads = getNumThreads(op), copied = bytes;
  Value row = b.getIndex(layout.getFactors(0)), place, takesPart, size;
  // Unpinned, each gather in a loop gets a 64-bit counter of its own.
  Value source = b.advance(operands.getPointer().front(),
                           b.mul(b.pin(operands.getOffset().front()), bytes));
  auto widen = [&](Value x) {
    return LLVM::ZExtOp::create(b, b.getI64Type(), x);
  };
  if (isKMajor(type)) {
    Value chunk = b.rem(b.threadId(), kChunks);
    Value along = b.mul(chunk, kChunkBytes);
    copied = kChunkBytes;
    source = b.advance(source, widen(along));
    place = locate(b, row, chunk);
    int64_t needed = kChunks * product(layout.getFactors(0), Owner::Thread);
    if (needed < threads)
      takesPart = b.less(b.rem(b.threadId(), threads), b.i32(needed));
    if (Value columns = operands.getColumns().front();
        !isAtLeast(columns, type.getColumns())) {
      Value left = LLVM::SubOp::create(b, b.mul(columns, bytes), along);
      size = LLVM::SMinOp::create(b, LLVM::SMaxOp::create(b, left, b.i32(0)),
                                  b.i32(kChunkBytes));
    }
  } else {
    place = b.mul(row, bytes);
    takesPart = b.isFirstCopy(layout, threads);
  }
  Value target = b.advance(operands.getBuffer().front(), place);
  Value stride = b.mul(operands.getStride().front(), bytes);
  Value rows = operands.getRows().front();
  // Then one multiply-add makes each address.
  if (!isa<SharedType>(op.getPointer().getType()))
    source = b.pin(source);

  llvm::MapVector<int64_t, SmallVector<int64_t>> groups;
  for (int64_t i = 0; i < layout.getNumRegisters(0); ++i)
    groups[llvm::alignDown(layout.getRegisterOffset(0, i), rowsInGroup)]
        .push_back(i);
  for (auto &[first, members] : groups) {
    Value isNeeded = first == 0 || isAtLeast(rows, first + 1)
                         ? Value()
                         : b.less(b.i32(first), rows);
    b.when(b.both(takesPart, isNeeded), [&] {
      for (int64_t i : members) {
        // Hoisted out of the loop over K, addresses would take twice the
        // registers of the numbers.
        Value number = b.pin(operands.getRowNumbers()[i]);
        Value to = b.advance(target, layout.getRegisterOffset(0, i) *
                                         type.getRowBytes());
        Value from = b.advance(source, b.mul(widen(number), stride));
        if (isa<SharedType>(op.getPointer().getType()))
          copyWithinShared(b, to, from, copied, size);
        else
          NVVM::CpAsyncOp::create(b, to, from, copied,
                                  isKMajor(type)
                                      ? NVVM::LoadCacheModifierKind::CG
                                      : NVVM::LoadCacheModifierKind::CA,
                                  size);
      }
    });
  }
}

static void lowerGatherWait(ThreadBuilder &b, GatherWaitOp,
                            Operands<GatherWaitOp>) {
  NVVM::CpAsyncCommitGroupOp::create(b);
  NVVM::CpAsyncWaitGroupOp::create(b, 0);
}

static void lowerFillCommit(ThreadBuilder &b, FillCommitOp,
                            Operands<FillCommitOp>) {
  NVVM::CpAsyncCommitGroupOp::create(b);
}

static void lowerFillWait(ThreadBuilder &b, FillWaitOp op,
                          Operands<FillWaitOp>) {
  NVVM::CpAsyncWaitGroupOp::create(b, op.getPending());
  b.synchronize(op);
}

//===----------------------------------------------------------------------===//
// Multiplying
//===----------------------------------------------------------------------===//

static Registers unpackStruct(ThreadBuilder &b, Value value, int64_t count) {
  Registers members;
  for (int64_t i = 0; i < count; ++i)
    members.push_back(LLVM::ExtractValueOp::create(b, value, i));
  return members;
}

/// Each register holds 8 rows by 16 bytes. They are loaded in the order in
/// which mma.sync wants them: for the left operand both halves of 16 rows and
/// then the second half of K, for the right one both halves of K and then the
/// next 8 rows.
static Registers lowerReadQuarter(ThreadBuilder &b, ReadQuarterOp op,
                                  Operands<ReadQuarterOp> operands) {
  SharedType type = op.getBuffer().getType();
  const Layout &layout = getLayout(op.getType());
  Value buffer = operands.getBuffer().front();
  int64_t dim = op.getSide(), quarter = op.getQuarter();
  int64_t rows = 8 * layout.getNumRegisters(0);
  Factors warps = layout.split(0, rows)->first;
  // Lanes 8i to 8i + 7 give the addresses of the lines of register i.
  auto laneDigit = [&](int64_t size, int64_t stride) {
    return b.getIndex(Factor{Owner::Thread, size, stride});
  };
  Value line = laneDigit(8, 1), halfOfK = laneDigit(2, dim == 0 ? 16 : 8);
  Value firstRow = b.add(b.mul(b.getIndex(warps), rows),
                         b.mul(laneDigit(2, dim == 0 ? 8 : 16), 8));

  Registers fragments;
  for (int64_t row = 0; row < rows; row += 16) {
    // Steps of 8 lines keep the swizzle, and so become immediate offsets.
    Value offset;
    int64_t lines = row;
    if (isKMajor(type)) {
      offset = locate(b, b.add(firstRow, line), b.add(halfOfK, 2 * quarter));
    } else {
      Value at = b.add(firstRow, row);
      Value box = b.mul(b.div(at, kBoxSide), kBoxSide);
      offset = locate(b, b.add(box, b.add(b.mul(halfOfK, 8), line)),
                      b.div(b.rem(at, kBoxSide), 8));
      lines = 16 * quarter;
    }
    int64_t count = row + 16 <= rows ? 4 : 2;
    Value loaded = NVVM::LdMatrixOp::create(
        b,
        LLVM::LLVMStructType::getLiteral(
            b.getContext(), SmallVector<Type>(count, b.getI32Type())),
        b.advance(b.advance(buffer, offset), lines * kLineBytes), count,
        isKMajor(type) ? NVVM::MMALayout::row : NVVM::MMALayout::col,
        NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
        NVVM::LdStMatrixEltType::B16);
    Registers words = unpackStruct(b, loaded, count);
    if (dim == 0)
      std::swap(words[1], words[2]);
    fragments.append(words);
  }
  return fragments;
}

/// An intrinsic, because nvvm.mma.sync refuses FP8.
static std::string getInstruction(Type lhs, Type rhs) {
  if (lhs.isBF16())
    return "mma.m16n8k16.row.col.bf16";
  if (lhs.isF16())
    return "mma.m16n8k16.row.col.f32.f32";
  auto name = [](Type type) -> std::string {
    return isa<Float8E4M3FNType>(type) ? "e4m3" : "e5m2";
  };
  return "mma.m16n8k32.row.col.f32." + name(lhs) + "." + name(rhs) + ".f32";
}

Registers tile::multiplyInWarp(ThreadBuilder &b, Type lhs, Type rhs,
                               ValueRange words, ValueRange sums) {
  auto resultType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getF32Type()));
  Type word = b.getI32Type();
  if (lhs.isF16())
    word = VectorType::get(2, b.getF16Type());
  Registers inputs;
  for (Value value : words)
    inputs.push_back(b.bitcast(value, word));
  llvm::append_range(inputs, sums);
  return unpackStruct(
      b, b.intrinsic(getInstruction(lhs, rhs), resultType, inputs), 4);
}

static Registers lowerWarpMma(ThreadBuilder &b, WarpMmaOp op,
                              Operands<WarpMmaOp> operands) {
  const Layout &layout = getLayout(op.getType());
  Registers sums(operands.getSums());
  for (int64_t row = 0; row < layout.getNumRegisters(0); row += 2) {
    for (int64_t column = 0; column < layout.getNumRegisters(1); column += 2) {
      auto at = [&](int64_t i) -> Value & {
        return sums[getRegisterNumber(layout, {row + i / 2, column + i % 2})];
      };
      Registers words;
      for (int64_t i : {0, 2, 1, 3})
        words.push_back(operands.getLhs()[2 * row + i]);
      llvm::append_range(words, operands.getRhs().slice(column, 2));
      for (auto [i, sum] : llvm::enumerate(
               multiplyInWarp(b, op.getLhsElement(), op.getRhsElement(), words,
                              {at(0), at(1), at(2), at(3)})))
        at(i) = sum;
    }
  }
  return sums;
}

void tile::addLockstepLowerings(Lowerings &lowerings) {
  lowerings.add(lowerStages, lowerPickStage, lowerFreeStages, lowerFill,
                lowerGather, lowerGatherWait, lowerFillCommit, lowerFillWait,
                lowerReadQuarter, lowerWarpMma);
}
