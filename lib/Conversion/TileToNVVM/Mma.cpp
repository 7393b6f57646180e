//===- Mma.cpp - The tensor cores, and their results' way out ------------===//

#include "Patterns.h"

#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Fragments.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// One instruction multiplies 64 rows by 32 bytes of K.
constexpr int64_t kSlabRows = 64;
constexpr int64_t kStepsPerBuffer = 4;

/// The 64 bits by which wgmma finds an operand under the 128-byte swizzle.
/// They count in units of 16 bytes. Only the low word varies, which keeps
/// carry chains out from between a barrier and the first instruction.
class Descriptor {
public:
  /// `firstSlab` may be null.
  Descriptor(ThreadBuilder &b, SharedType type, Value pointer, Value firstSlab)
      : b(b), type(type) {
    // Offsets stay outside the mask, so that a loop keeps just one product and
    // one sum between its stage and its first instruction.
    SmallVector<Value> offsets;
    while (auto step = pointer.getDefiningOp<LLVM::GEPOp>()) {
      offsets.push_back(step.getDynamicIndices().front());
      pointer = step.getBase();
    }
    Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
    Value start = b.div(LLVM::AndOp::create(b, address, b.i32(0x3FFFF)), 16);
    // The leading offset leads from one box of 64 rows to the next.
    int64_t leading = isKMajor() ? 1 : kSlabRows * type.getRowBytes() / 16;
    low = b.add(start, leading << 16);
    if (firstSlab)
      low = b.add(low, b.mul(firstSlab, kSlabRows * type.getRowBytes() / 16));
    for (Value offset : offsets)
      low = b.add(low, countUnits(offset));
  }

  Value get(int64_t slab, int64_t step) const {
    // The stride offset is the 1024 bytes of eight lines; mode 1 is 128 bytes.
    constexpr int64_t high = 1024 / 16 | 1 << 30;
    int64_t stepBytes = isKMajor() ? 32 : 16 * 128;
    int64_t bytes = slab * kSlabRows * type.getRowBytes() + step * stepBytes;
    return b.bitcast(b.makeVector({b.add(low, bytes / 16), b.i32(high)}),
                     b.getI64Type());
  }

  bool isKMajor() const { return type.getArrangement() == Arrangement::KMajor; }

  NVVM::WGMMATypes getElementType() const {
    Type element = type.getElementType();
    if (element.isBF16())
      return NVVM::WGMMATypes::bf16;
    if (element.isF16())
      return NVVM::WGMMATypes::f16;
    return isa<Float8E4M3FNType>(element) ? NVVM::WGMMATypes::e4m3
                                          : NVVM::WGMMATypes::e5m2;
  }

private:
  Value countUnits(Value bytes) {
    APInt known;
    if (matchPattern(bytes, m_ConstantInt(&known)))
      return b.i32(known.getSExtValue() / 16);
    if (auto product = bytes.getDefiningOp<LLVM::MulOp>();
        product && matchPattern(product.getRhs(), m_Constant()))
      return b.mul(product.getLhs(), countUnits(product.getRhs()));
    return b.div(bytes, 16);
  }

  ThreadBuilder &b;
  SharedType type;
  Value low;
};

} // namespace

static Registers lowerMma(ThreadBuilder &b, MmaOp op,
                          Operands<MmaOp> operands) {
  using namespace NVVM;
  const Layout &layout = getLayout(op.getType());
  int tallDim = op.getSwapped() ? 1 : 0;
  int64_t warpgroups = getNumThreads(op) / RolesOp::kWarpgroupSize;
  std::array types = {op.getLhs().getType(), op.getRhs().getType()};
  std::array pointers = {operands.getLhs().front(), operands.getRhs().front()};
  Descriptor tall(b, types[tallDim], pointers[tallDim],
                  warpgroups > 1 ? operands.getWarpgroup().front() : Value());
  Descriptor wide(b, types[1 - tallDim], pointers[1 - tallDim], Value());

  int64_t n = layout.getShape()[1 - tallDim];
  auto shape =
      MMAShapeAttr::get(b.getContext(), kSlabRows, n,
                        op.getLhs().getType().getColumns() / kStepsPerBuffer);
  auto fragmentType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(n / 2, b.getF32Type()));

  int64_t steps = kStepsPerBuffer / static_cast<int64_t>(op.getSpans());
  int64_t firstStep = steps * static_cast<int64_t>(op.getSpan());
  Registers sums(operands.getSums());
  WgmmaFenceAlignedOp::create(b);
  for (int64_t slab = 0; slab < layout.getNumRegisters(tallDim) / 2; ++slab) {
    // The instruction's registers go two columns, two rows, then the rest.
    auto at = [&](int64_t i) -> Value & {
      Pair index;
      index[tallDim] = 2 * slab + i / 2 % 2;
      index[1 - tallDim] = i / 4 * 2 + i % 2;
      return sums[getRegisterNumber(layout, index)];
    };
    Value fragment = LLVM::PoisonOp::create(b, fragmentType);
    for (int64_t i = 0; i < n / 2; ++i)
      fragment = LLVM::InsertValueOp::create(b, fragment, at(i), i);
    for (int64_t step = firstStep; step < firstStep + steps; ++step) {
      bool overwrite = step == firstStep && op.getOverwrite();
      fragment = WgmmaMmaAsyncOp::create(
          b, fragmentType, fragment, tall.get(slab * warpgroups, step),
          wide.get(0, step), shape, tall.getElementType(),
          wide.getElementType(), WGMMATypes::f32,
          overwrite ? WGMMAScaleOut::zero : WGMMAScaleOut::one,
          WGMMAScaleIn::one, WGMMAScaleIn::one,
          tall.isKMajor() ? MMALayout::row : MMALayout::col,
          wide.isKMajor() ? MMALayout::col : MMALayout::row,
          MMAIntOverflowAttr());
    }
    for (int64_t i = 0; i < n / 2; ++i)
      at(i) = LLVM::ExtractValueOp::create(b, fragment, i);
  }
  WgmmaGroupSyncAlignedOp::create(b);
  return sums;
}

/// NVVM's op takes both operands from shared memory, so this is inline PTX. Its
/// operands are the sums, which its results are tied to, the four registers of
/// weights, and the tokens' descriptor.
static Registers multiplyFromRegisters(ThreadBuilder &b, ValueRange operands,
                                       const Descriptor &tokens,
                                       bool overwrite) {
  size_t sums = operands.size() - 5;
  auto list = [](size_t first, size_t count, StringRef prefix) {
    auto name = [&](size_t i) { return (prefix + Twine(i)).str(); };
    return llvm::join(llvm::map_range(llvm::seq(first, first + count), name),
                      ",");
  };
  StringRef type = NVVM::stringifyWGMMATypes(tokens.getElementType());
  // FP8 cannot be transposed, so its instructions do not say whether it is.
  bool isHalf = type.ends_with("16");
  std::string text = llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{0}{1}.{2} {{{3}}, {{{4}}, ${5}, {6}, "
      "1, 1{7};",
      2 * sums, isHalf ? "k16.f32." + type.str() : "k32.f32.e4m3", type,
      list(0, sums, "$"), list(2 * sums, 4, "$"), 2 * sums + 4,
      overwrite ? 0 : 1,
      !isHalf             ? ""
      : tokens.isKMajor() ? ", 0"
                          : ", 1");
  std::string constraints =
      llvm::join(SmallVector<StringRef>(sums, "=f"), ",") + "," +
      list(0, sums, "") + ",r,r,r,r,l";
  auto resultType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(sums, b.getF32Type()));
  Value results =
      LLVM::InlineAsmOp::create(
          b, resultType, operands, text, constraints, /*has_side_effects=*/true,
          /*is_align_stack=*/false, LLVM::TailCallKind::None,
          LLVM::AsmDialectAttr(), ArrayAttr())
          .getResult(0);
  return llvm::map_to_vector(llvm::seq<int64_t>(sums), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, results, i);
  });
}

static Registers lowerFragmentMma(ThreadBuilder &b, FragmentMmaOp op,
                                  Operands<FragmentMmaOp> operands) {
  const Layout &layout = getLayout(op.getType());
  const Layout &fragment = getLayout(op.getWeights().front());
  Descriptor tokens(b, op.getTokens().getType(), operands.getTokens().front(),
                    Value());
  // The fence must follow every write to the instructions' registers.
  SmallVector<Registers> steps;
  for (ValueRange weights : operands.getWeights())
    steps.push_back(
        llvm::map_to_vector(weights, [&](Value word) { return b.pin(word); }));
  NVVM::WgmmaFenceAlignedOp::create(b);

  Registers sums(operands.getSums());
  int64_t count = 2 * layout.getNumRegisters(0);
  int64_t each = countStepsInMma(
      op.getTokens().getType().getElementType().getIntOrFloatBitWidth());
  for (int64_t step = 0; step < std::ssize(steps); step += each) {
    SmallVector<ValueRange> weights(ArrayRef(steps).slice(step, each));
    Value descriptor =
        tokens.get(0, (op.getFirstStepAttr().getInt() + step) / each);
    for (int64_t slab = 0; slab < layout.getNumRegisters(1) / 2; ++slab) {
      auto at = [&](int64_t i) -> Value & {
        return sums[getRegisterNumber(
            layout, {i / 4 * 2 + i % 2, 2 * slab + i / 2 % 2})];
      };
      Registers inputs;
      for (int64_t i = 0; i < count; ++i)
        inputs.push_back(at(i));
      inputs.append(getSlabOperand(fragment, weights, slab));
      inputs.push_back(descriptor);
      Registers results = multiplyFromRegisters(b, inputs, tokens,
                                                op.getOverwrite() && step == 0);
      for (int64_t i = 0; i < count; ++i)
        at(i) = results[i];
    }
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return sums;
}

static void lowerMmaWaitEarlier(ThreadBuilder &b, MmaWaitEarlierOp,
                                Operands<MmaWaitEarlierOp>) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
}

/// The wait has no operands, so only the pins hold the uses below it.
static Registers lowerMmaWait(ThreadBuilder &b, MmaWaitOp,
                              Operands<MmaWaitOp> operands) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
  Registers sums;
  for (ValueRange tile : operands.getSums())
    for (Value sum : tile)
      sums.push_back(b.pin(sum));
  return sums;
}

/// Each warp stages and sends its own 16 rows of every slab, in boxes of 64
/// columns under the 128-byte swizzle, so no barrier spans warps.
static void lowerCopyOut(ThreadBuilder &b, CopyOutOp op,
                         Operands<CopyOutOp> operands) {
  using namespace NVVM;
  constexpr int64_t lineBytes = 128, boxBytes = CopyOutOp::kBox[0] * lineBytes;
  const Layout &layout = getLayout(op.getTile());
  int64_t boxes = layout.getShape()[1] / CopyOutOp::kBox[1];
  int64_t warps = getNumThreads(op) / kWarpSize;
  Value lane = b.rem(b.threadId(), kWarpSize),
        warp = b.div(b.threadId(), kWarpSize);
  Value isFirstLane = b.equal(lane, 0);
  auto syncWarp = [&] { NVVM::SyncWarpOp::create(b, b.i32(-1)); };

  // The copies of the buffer's last turn must have read it.
  CpAsyncBulkWaitGroupOp::create(b, op.getPending(), b.getUnitAttr());
  syncWarp();
  for (int64_t slab = 0; slab < layout.getNumRegisters(0) / 2; ++slab) {
    Value strip = b.add(warp, slab * warps);
    for (int64_t box = 0; box < boxes; ++box) {
      Value staging = b.advance(b.shared(*op.getScratch() + box * boxBytes),
                                b.mul(strip, boxes * boxBytes));
      // One instruction stores 16×16, and each lane names one row of an 8×8.
      for (int64_t part = 0; part < 4; ++part) {
        Registers words;
        for (int64_t i = 0; i < 4; ++i)
          words.push_back(b.pack(operands.getTile().slice(
              getRegisterNumber(
                  layout, {2 * slab + i % 2, 16 * box + 4 * part + i / 2 * 2}),
              2)));
        Value chunk = LLVM::XOrOp::create(b, b.add(b.div(lane, 16), 2 * part),
                                          b.rem(lane, 8));
        StMatrixOp::create(
            b,
            b.advance(staging, b.add(b.mul(b.rem(lane, 16), lineBytes),
                                     b.mul(chunk, 16))),
            words, MMALayout::row, b.getAttr<LdStMatrixShapeAttr>(8, 8),
            LdStMatrixEltType::B16);
      }
      b.fenceAsyncProxy(/*globalToo=*/op.getInPlace());
      syncWarp();
      b.when(isFirstLane, [&] {
        Registers coordinates = {
            b.add(operands.getColumn().front(), box * CopyOutOp::kBox[1]),
            b.add(operands.getRow().front(), b.mul(strip, CopyOutOp::kBox[0]))};
        llvm::append_range(coordinates, operands.getLayer());
        CpAsyncBulkTensorSharedCTAToGlobalOp::create(
            b, operands.getMap().front(), staging, coordinates,
            op.getStreaming() ? b.streamingPolicy() : Value(),
            TMAStoreMode::TILE, Value());
      });
    }
  }
  CpAsyncBulkCommitGroupOp::create(b);
}

static void lowerFlush(ThreadBuilder &b, FlushOp, Operands<FlushOp>) {
  NVVM::CpAsyncBulkWaitGroupOp::create(b, 0, UnitAttr());
}

void tile::addMmaLowerings(Lowerings &lowerings) {
  lowerings.add(lowerMma, lowerFragmentMma, lowerMmaWait, lowerMmaWaitEarlier,
                lowerCopyOut, lowerFlush);
}
