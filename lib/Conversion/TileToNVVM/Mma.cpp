//===- Mma.cpp - Products on the tensor cores, by wgmma -------------------===//

#include "Patterns.h"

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
  Descriptor(ThreadBuilder &b, SharedType type, Value pointer)
      : b(b), type(type) {
    Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
    Value start = b.div(LLVM::AndOp::create(b, address, b.i32(0x3FFFF)), 16);
    // The leading offset leads from one box of 64 rows to the next.
    int64_t leading = isKMajor() ? 1 : kSlabRows * type.getRowBytes() / 16;
    low = b.add(start, leading << 16);
  }

  void skipSlabs(Value count) {
    low = b.add(low, b.mul(count, kSlabRows * type.getRowBytes() / 16));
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
  std::array<Descriptor, 2> sides = {
      Descriptor(b, op.getLhs().getType(), operands.getLhs().front()),
      Descriptor(b, op.getRhs().getType(), operands.getRhs().front())};
  Descriptor &tall = sides[tallDim], &wide = sides[1 - tallDim];
  int64_t warpgroups = getNumThreads(op) / RolesOp::kWarpgroupSize;
  if (warpgroups > 1)
    tall.skipSlabs(operands.getWarpgroup().front());

  int64_t n = layout.getShape()[1 - tallDim];
  auto shape =
      MMAShapeAttr::get(b.getContext(), kSlabRows, n,
                        op.getLhs().getType().getColumns() / kStepsPerBuffer);
  auto fragmentType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(n / 2, b.getF32Type()));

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
    for (int64_t step = 0; step < kStepsPerBuffer; ++step) {
      bool overwrite = step == 0 && op.getOverwrite();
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

/// The wait has no operands, so only the pins hold the uses below it.
static Registers lowerMmaWait(ThreadBuilder &b, MmaWaitOp op,
                              Operands<MmaWaitOp> operands) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
  Registers sums;
  for (ValueRange tile : operands.getSums())
    for (Value sum : tile)
      sums.push_back(b.pin(sum));
  return sums;
}

void tile::addMmaLowerings(Lowerings &lowerings) {
  lowerings.add(lowerMma, lowerMmaWait);
}
