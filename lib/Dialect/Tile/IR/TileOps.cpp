//===- TileOps.cpp - What the tile ops require ----------------------------===//

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Hardware/Gpu.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static LogicalResult require(Operation *op, bool condition, const Twine &what) {
  if (condition)
    return success();
  return op->emitOpError("requires ") << what;
}

LogicalResult KernelOp::verify() {
  constexpr uint64_t maxPortableCluster = 8;
  if (getThreads() == 0 || getThreads() > kMaxThreadsPerBlock ||
      getThreads() % kWarpSize != 0)
    return emitOpError("requires whole warps, of at most ")
           << kMaxThreadsPerBlock << " threads";
  if (getCluster() == 0 || getCluster() > maxPortableCluster)
    return emitOpError("requires a cluster of 1 to ") << maxPortableCluster;
  if (getResident() && getResidentAttr().getInt() < 1)
    return emitOpError("requires one or more resident blocks");
  if (getTarget())
    if (llvm::Error error = findGpu(*getTarget()).takeError())
      return emitOpError("has an ") << llvm::toString(std::move(error));
  auto isParameter =
      llvm::IsaPred<PointerType, TensorMapType, IntegerType, Float32Type>;
  return require(*this,
                 llvm::all_of(getBody()->getArgumentTypes(), isParameter),
                 "pointers, tensor maps, integers and f32 as its parameters");
}

/// Whether each element has an owner among `count` threads or blocks: no two
/// digits may use the same part of the id, nor any reach beyond it.
static bool fits(const Layout &layout, Owner owner, int64_t count) {
  Factors digits = layout.getFactors(0);
  digits.append(layout.getFactors(1));
  llvm::sort(digits, [](Factor a, Factor b) { return a.stride < b.stride; });
  int64_t span = 1;
  for (Factor digit : digits) {
    if (digit.owner != owner)
      continue;
    if (digit.stride % span != 0)
      return false;
    span = digit.stride * digit.size;
  }
  return span <= count;
}

LogicalResult KernelOp::verifyRegions() {
  DenseSet<std::pair<Type, Region *>> seen;
  WalkResult result = getBody()->walk([&](Operation *op) -> WalkResult {
    for (Type type : op->getResultTypes()) {
      if (!isa<RankedTensorType>(type) ||
          !seen.insert({type, op->getParentRegion()}).second)
        continue;
      if (!isTile(type))
        return op->emitOpError("requires a #tile.layout of its result's shape");
      if (!fits(getLayout(type), Owner::Thread, getNumThreads(op)) ||
          !fits(getLayout(type), Owner::Block, getCluster()))
        return op->emitOpError("requires a layout whose digits are distinct "
                               "parts of ")
               << getNumThreads(op) << " threads and " << getCluster()
               << " blocks";
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

template <typename Op>
static LogicalResult verifyContiguous(Op op) {
  return require(op, op.getContiguous() <= 1, "`contiguous` to be 0 or 1");
}

template <typename Op>
static LogicalResult verifyAccess(Op op) {
  if (failed(verifyContiguous(op)))
    return failure();
  if (Value numbers = op.getRowNumbers()) {
    const Layout &layout = getLayout(op.getTile());
    if (layout.reduce({1, layout.getShape()[1]}) != getLayout(numbers) ||
        !(getElementTypeOrSelf(numbers).isInteger(32) ||
          (getElementTypeOrSelf(numbers).isInteger(1) && op.getSkips())) ||
        (op.getContiguous() == 0 && op.getVector() > 1))
      return op.emitOpError("requires a number for each row, in the rows' "
                            "layout, and no vectors across rows");
  } else if (op.getSkips()) {
    return op.emitOpError("requires row numbers to skip by");
  }
  int64_t vector = op.getVector();
  int64_t run = getLayout(op.getTile()).getRun(op.getContiguous());
  int64_t bits = op.getTile().getType().getElementTypeBitWidth();
  if (op.getSwizzled() && (bits != 8 || vector > kSwizzledLength))
    return op.emitOpError("requires bytes, at most 4 at once, to swizzle");
  return require(op,
                 llvm::isPowerOf2_64(vector) && run % vector == 0 &&
                     vector * bits <= 8 * kMaxAccessBytes,
                 "a vector of at most 16 bytes that is a power of two and "
                 "divides the layout's run of " +
                     Twine(run));
}

LogicalResult LoadOp::verify() {
  if (getPeriod() && (getPeriodAttr().getInt() < 1 ||
                      !llvm::is_contained(getType().getShape(), 1)))
    return emitOpError("requires a positive period, of one row or one column");
  return verifyAccess(*this);
}

LogicalResult PrefetchOp::verify() { return verifyContiguous(*this); }

LogicalResult StoreOp::verify() {
  if (failed(verifyAccess(*this)))
    return failure();
  const Factors &digits = getLayout(getTile()).getFactors(getContiguous());
  if (getTile().getType().getElementTypeBitWidth() >= 8 || digits.empty())
    return success();
  Factor lowest = digits.back();
  return require(*this,
                 lowest.size % 2 == 0 && lowest.owner != Owner::Block &&
                     lowest.stride < kWarpSize,
                 "the halves of a byte in one thread, or in one warp");
}

static bool isReductionOf(Type small, Type large) {
  return getLayout(large).reduce(getBlock(large, small)) == getLayout(small);
}

template <typename Op>
static LogicalResult verifyCombination(Op op) {
  Type element = getElementTypeOrSelf(op.getSource());
  bool valid = op.getCombiner() == Combiner::Add
                   ? element.isF32()
                   : !op.getFactor() &&
                         isa<Float32Type, Float16Type, BFloat16Type>(element);
  return require(op, valid && getElementTypeOrSelf(op.getType()).isF32(),
                 "an f32 result, f32 addends, and no factor for absmax");
}

LogicalResult ReduceOp::verify() {
  if (!isReductionOf(getType(), getSource().getType()))
    return emitOpError("requires the result's layout to be the source's "
                       "without its lowest digits");
  return verifyCombination(*this);
}

ReduceOp::Digits ReduceOp::getDigits() {
  Digits digits;
  Pair block = getBlock(getSource().getType(), getType());
  for (int dim : {0, 1}) {
    Factors removed = getLayout(getSource()).split(dim, block[dim])->second;
    for (Factor factor : removed) {
      if (factor.owner == Owner::Block)
        digits.blocks.push_back(factor);
      if (factor.owner != Owner::Thread)
        continue;
      auto [warps, lanes] = *splitAtWarp(factor);
      if (warps.size > 1)
        digits.warps.push_back(warps);
      if (lanes.size > 1)
        digits.lanes.push_back(lanes);
    }
  }
  return digits;
}

LogicalResult FoldOp::verify() {
  Layout expected = getLayout(getSource());
  for (int dim : {0, 1})
    if (getLayout(getType()).getNumRegisters(dim) == 1)
      expected = expected.foldRegisters(dim);
  if (expected != getLayout(getType()))
    return emitOpError("requires the result's layout to be the source's "
                       "without the registers of whole dimensions");
  return verifyCombination(*this);
}

static bool keepsElementType(Operation *op) {
  return getElementTypeOrSelf(op->getOperand(0)) ==
         getElementTypeOrSelf(op->getResult(0));
}

LogicalResult BroadcastOp::verify() {
  return require(*this,
                 keepsElementType(*this) &&
                     isReductionOf(getSource().getType(), getType()),
                 "the source to be the result without its lowest digits");
}

LogicalResult ConvertLayoutOp::verify() {
  const Layout &from = getLayout(getSource()), &to = getLayout(getType());
  return require(*this,
                 keepsElementType(*this) &&
                     (from.widen(1, to.getRun(1)) == to ||
                      to.widen(1, from.getRun(1)) == from),
                 "layouts that trade one digit of lanes for one of registers");
}

LogicalResult ExtractOp::verify() {
  int64_t count = getBlock(getSource().getType(), getType())[1];
  return require(
      *this,
      keepsElementType(*this) && getIndex() < static_cast<uint64_t>(count) &&
          getLayout(getSource()).part(1, count) == getLayout(getType()),
      "a range of columns that differs only in its registers");
}

LogicalResult ConcatenateOp::verify() {
  if (getSources().empty())
    return emitOpError("requires a source");
  int dim =
      getBlock(getType(),
               cast<RankedTensorType>(getSources().front().getType()))[0] == 1;
  return require(
      *this,
      keepsElementType(*this) &&
          getLayout(getType()).part(dim, getSources().size()) ==
              getLayout(getSources().front()),
      "ranges of rows or columns that differ only in their registers");
}

LogicalResult ReduceScatterOp::verify() {
  const Layout &shares = getLayout(getType());
  std::array whole = {shares.getFactors(0), shares.getFactors(1)};
  uint64_t ranks = 1;
  for (Factor &factor : llvm::concat<Factor>(whole[0], whole[1])) {
    if (factor.owner == Owner::Block) {
      ranks *= factor.size;
      factor = {Owner::Register, factor.size};
    }
  }
  return require(
      *this,
      getType().getElementType().isF32() && keepsElementType(*this) &&
          ranks == (*this)->getParentOfType<KernelOp>().getCluster() &&
          getLayout(getSource()) == Layout(whole[0], whole[1]),
      "f32, with digits of registers given to the cluster's ranks");
}

LogicalResult SaturateOp::verify() {
  Type from = getElementTypeOrSelf(getSource());
  if (getFactor() &&
      (getFactor().getType() != getSource().getType() || !from.isBF16() ||
       !isa<Float4E2M1FNType>(getType().getElementType())))
    return emitOpError("takes a factor only from bf16 to f4E2M1FN");
  return require(*this,
                 getLayout(getSource()) == getLayout(getType()) &&
                     (from.isF32() || getFactor()) &&
                     hasElements(getType(), &ElementInfo::isCode),
                 "tiles of f32 and of codes, of one layout");
}

LogicalResult WidenOp::verify() {
  Type from = getElementTypeOrSelf(getSource());
  return require(*this,
                 getLayout(getSource()) == getLayout(getType()) &&
                     from.isInteger() &&
                     hasElements(from, &ElementInfo::isCode) &&
                     getType().getElementType().isF32(),
                 "tiles of integer codes and of f32, of one layout");
}

LogicalResult PinOp::verify() {
  return require(*this, getType().getElementTypeBitWidth() <= 32,
                 "elements that fit a register");
}

LogicalResult ScalarOp::verify() {
  return require(*this, getLayout(getSource()) == Layout(), "one element");
}

LogicalResult RolesOp::verifyRegions() {
  int64_t threads = 0;
  for (Operation &op : *getBody()) {
    auto role = dyn_cast<RoleOp>(op);
    if (!role || (role.getTeam() == Team::Warpgroups) != (threads == 0))
      return emitOpError("requires roles only, of which the first, and no "
                         "other, is of warpgroups");
    int64_t own = role.getWarps() * kWarpSize;
    if (role.getTeam() == Team::Crew && threads % own != 0)
      return emitOpError("requires a crew to start at a multiple of its size");
    threads += own;
  }
  int64_t all = (*this)->getParentOfType<KernelOp>().getThreads();
  return require(*this,
                 getBody()->getOperations().size() > 1 && threads <= all &&
                     all % kWarpgroupSize == 0,
                 "two or more roles, within a kernel of whole warpgroups");
}

LogicalResult RoleOp::verify() {
  Block *body = getBody();
  if (body->getNumArguments() != 1 ||
      !body->getArgument(0).getType().isInteger(32))
    return emitOpError("requires one i32 argument");
  return require(*this,
                 getTeam() != Team::Warpgroups ||
                     getWarps() * kWarpSize % RolesOp::kWarpgroupSize == 0,
                 "whole warpgroups");
}

LogicalResult RingOp::verify() {
  if (getStagesAttr().getInt() < 1 || getBuffers().empty() ||
      !llvm::all_of(getBuffers().getAsValueRange<TypeAttr>(),
                    llvm::IsaPred<SharedType>))
    return emitOpError("requires one or more stages of shared buffers");
  return require(*this,
                 !getOffsets() || getOffsets()->size() == getBuffers().size(),
                 "an offset for each buffer");
}

LogicalResult BufferOp::verify() {
  ArrayAttr buffers = getRing().getDefiningOp<RingOp>().getBuffers();
  SharedType part = getType(), whole;
  if (getIndex() < buffers.size())
    whole =
        dyn_cast<SharedType>(cast<TypeAttr>(buffers[getIndex()]).getValue());
  int64_t first = getFirstRowAttr().getInt();
  if (!whole || first < 0 || first > whole.getRows() - part.getRows())
    return emitOpError(
        "requires rows that lie within one of the ring's buffers");
  return require(*this,
                 part.getColumns() == whole.getColumns() &&
                     part.getElementType() == whole.getElementType() &&
                     part.getArrangement() == whole.getArrangement(),
                 "the columns, elements and arrangement of the ring's buffer");
}

LogicalResult CopyOp::verify() {
  if (getNumThreads(*this) != 1)
    return emitOpError("requires a role of single threads");
  if (getMulticast() && (*this)->getParentOfType<KernelOp>().getCluster() == 1)
    return emitOpError("requires a cluster for its multicast");
  auto buffer = getBuffer().getDefiningOp<BufferOp>();
  return require(*this,
                 buffer && buffer.getRing() == getRing() &&
                     buffer.getCursor() == getCursor(),
                 "a tile.buffer of the same stage");
}

template <typename Op>
static LogicalResult verifyPlainAccess(Op op) {
  if (!isa_and_nonnull<BufferOp, StagesOp>(op.getBuffer().getDefiningOp()))
    return op.emitOpError(
        "requires the result of a tile.buffer or a tile.stages");
  SharedType buffer = op.getBuffer().getType();
  Pair shape = getLayout(op.getTile()).getShape();
  unsigned bits = buffer.getElementType().getIntOrFloatBitWidth();
  return require(
      op,
      buffer.getArrangement() == Arrangement::Plain &&
          (bits == 16 || bits == 32) &&
          getElementTypeOrSelf(op.getTile()) == buffer.getElementType() &&
          shape[0] <= buffer.getRows() &&
          (shape[1] == buffer.getColumns() ||
           (shape[1] < buffer.getColumns() && shape[1] > 1 &&
            buffer.getRowBytes() % kMaxAccessBytes == 0)),
      "a plain buffer that holds the tile, of its 16-bit or 32-bit type");
}

LogicalResult WriteOp::verify() { return verifyPlainAccess(*this); }
LogicalResult ReadOp::verify() { return verifyPlainAccess(*this); }

LogicalResult MmaOp::verify() {
  if (!(*this)->getParentOfType<RolesOp>())
    return emitOpError("requires a role");
  if (!llvm::is_contained<uint64_t>({1, 2, 4}, getSpans()) ||
      getSpan() >= getSpans())
    return emitOpError("requires one of 1, 2 or 4 spans");
  SharedType tall = getLhs().getType(), wide = getRhs().getType();
  Layout layout = getLayout(getType());
  if (getSwapped()) {
    std::swap(tall, wide);
    layout = layout.transpose();
  }
  int64_t warpgroups = getNumThreads(*this) / RolesOp::kWarpgroupSize;
  for (SharedType operand : {tall, wide})
    if (operand.getArrangement() == Arrangement::Plain ||
        operand.getRowBytes() != 128)
      return emitOpError("requires swizzled operands with 128 bytes of K");
  Type a = tall.getElementType(), b = wide.getElementType();
  auto isKMajorFP8 = [](SharedType operand) {
    return hasElements(operand.getElementType(), &ElementInfo::isFP8) &&
           operand.getArrangement() == Arrangement::KMajor;
  };
  if (!getType().getElementType().isF32() ||
      !((isKMajorFP8(tall) && isKMajorFP8(wide)) ||
        (a == b && isa<BFloat16Type, Float16Type>(a))))
    return emitOpError("requires f32 sums, and operands that are both kmajor "
                       "FP8, both bf16 or both f16");
  Pair shape = {tall.getRows(), wide.getRows()};
  return require(*this,
                 warpgroups > 0 && shape[0] % (64 * warpgroups) == 0 &&
                     shape[1] % 8 == 0 && shape[1] <= 256 &&
                     layout == Layout::accumulator(shape, warpgroups),
                 "sums in the accumulator layout of its operands' shape");
}

LogicalResult MmaWaitOp::verify() {
  return require(*this, getSums().getTypes() == getResultTypes(),
                 "results of its operands' types");
}

LogicalResult InitBarriersOp::verify() {
  return require(
      *this,
      getOffsets().size() == getArrivals().size() &&
          llvm::all_of(
              getOffsets(),
              [](int64_t x) { return x >= 0 && x % kBarrierBytes == 0; }) &&
          llvm::all_of(getArrivals(), [](int64_t x) { return x > 0; }),
      "an aligned offset and one or more arrivals for each barrier");
}

LogicalResult CopyOutOp::verify() {
  RankedTensorType type = getTile().getType();
  Pair shape = getLayout(type).getShape();
  int64_t warpgroups = (*this)->getParentOfType<RolesOp>()
                           ? getNumThreads(*this) / RolesOp::kWarpgroupSize
                           : 0;
  return require(*this,
                 warpgroups > 0 && type.getElementTypeBitWidth() == 16 &&
                     shape[0] % (64 * warpgroups) == 0 &&
                     shape[1] % kBox[1] == 0 &&
                     getLayout(type) == Layout::accumulator(shape, warpgroups),
                 "16-bit elements in an accumulator layout of whole boxes");
}
