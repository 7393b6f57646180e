//===- TileDecodingOps.cpp - What the ops on encoded weights require ------===//

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Fragments.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

static LogicalResult verifyBytes(Operation *op, SharedType buffer) {
  bool isValid =
      buffer.getArrangement() == Arrangement::Plain
          ? buffer.getColumns() % 16 == 0
          : buffer.getArrangement() == Arrangement::KMajor &&
                llvm::is_contained({32, 64, 128}, buffer.getColumns());
  if (!isValid || !buffer.getElementType().isInteger(8))
    return op->emitOpError("requires a buffer of i8, whose rows are plain and "
                           "of whole 16 bytes, or kmajor and of 32, 64 or 128");
  return success();
}

/// Whether `columns` are whole slabs, dealt out to warpgroups or paired.
static bool areSlabs(const Factors &columns) {
  if (columns == getPairedColumns())
    return true;
  int64_t count = product(columns);
  int64_t warpgroups = product(columns, Owner::Thread) / 32;
  return warpgroups > 0 && count % (kSlabLines * warpgroups) == 0 &&
         Layout({}, columns) == Layout({}, getSlabColumns(count, warpgroups));
}

static bool hasWords(Value tile, const Layout &layout) {
  return getElementTypeOrSelf(tile).isInteger(32) && getLayout(tile) == layout;
}

static bool isHalf(Type type) { return isa<BFloat16Type, Float16Type>(type); }
static bool isFP8(Type type) { return hasElements(type, &ElementInfo::isFP8); }
static bool isMultiplied(Type type) { return isHalf(type) || isFP8(type); }

/// Whether the rows of `layout` lie in neighbouring lanes, and then in
/// registers.
static bool hasRowsInLanes(const Layout &layout) {
  int64_t registers = layout.getNumRegisters(0);
  int64_t lanes = layout.getShape()[0] / registers;
  return kWarpSize % lanes == 0 &&
         layout ==
             Layout({{Owner::Register, registers}, {Owner::Thread, lanes}},
                    layout.getFactors(1));
}

LogicalResult FillBytesOp::verify() {
  SharedType buffer = getBuffer().getType();
  int64_t first = getFirstRowAttr().getInt(), rows = getBoxRowsAttr().getInt();
  if (first < 0 || rows < 1 || first > buffer.getRows() - rows)
    return emitOpError("requires rows that lie within the buffer");
  if ((*this)->getParentOfType<RolesOp>())
    return emitOpError("requires all the threads of a kernel");
  return verifyBytes(*this, buffer);
}

LogicalResult ReadCodesOp::verify() {
  SharedType buffer = getBuffer().getType();
  bool isArranged = buffer.getArrangement() == Arrangement::Plain;
  Factors columns = getLayout(getType()).getFactors(1);
  if (isArranged)
    columns.push_back({Owner::Register, 2});
  if (!areSlabs(columns) ||
      !(hasWords(getResult(), getCodeWords(columns, isArranged, 16)) ||
        hasWords(getResult(), getCodeWords(columns, isArranged, 8))))
    return emitOpError("requires words of codes, for whole slabs");
  if (isArranged
          ? getChunk() != 0 || buffer.getColumns() != kArrangedChunkBytes
          : getChunk() >= static_cast<uint64_t>(buffer.getColumns() / 16))
    return emitOpError("requires a chunk that lies within a row, which is all "
                       "of it if the codes are arranged");
  return verifyBytes(*this, buffer);
}

LogicalResult ReadGroupsOp::verify() {
  SharedType buffer = getBuffer().getType();
  const Layout &layout = getLayout(getType());
  int64_t groups = layout.getShape()[0];
  if (buffer.getArrangement() != Arrangement::Plain ||
      !areSlabs(layout.getFactors(1)) || !hasRowsInLanes(layout) ||
      groups * kSlabLines * getType().getElementTypeBitWidth() >
          8 * buffer.getColumns())
    return emitOpError("requires whole slabs, and lanes and registers for "
                       "some groups that lie within a plain row");
  return verifyBytes(*this, buffer);
}

LogicalResult PickGroupOp::verify() {
  const Layout &layout = getLayout(getSource());
  const Factors &columns = layout.getFactors(1);
  if (!hasRowsInLanes(layout) ||
      getRow() >= static_cast<uint64_t>(layout.getShape()[0]) ||
      getType() !=
          getTileType({{}, columns}, getElementTypeOrSelf(getSource())))
    return emitOpError("requires one of some rows that lie in neighbouring "
                       "lanes, and then in registers");
  return success();
}

LogicalResult FoldScalesOp::verify() {
  const ElementInfo *code = findElementInfo(getCode());
  Type scale = getElementTypeOrSelf(getScales());
  if (!code || code->bits != 4 ||
      !(isa<BFloat16Type, Float8E4M3FNType>(scale) ||
        (isa<Float8E8M0FNUType>(scale) && !code->isInteger())) ||
      !areSlabs(getLayout(getScales()).getFactors(1)))
    return emitOpError("requires codes of 4 bits, and whole slabs of scales of "
                       "bf16, of f8E4M3FN or of MXFP4");
  if (getGlobal() && (code->isInteger() || !isFP8(scale) ||
                      getLayout(getGlobal()) != Layout()))
    return emitOpError("takes one global scale, and only for NVFP4");
  Type folded =
      getTileType(getLayout(getScales()), BFloat16Type::get(getContext()));
  if (getResultTypes() != TypeRange(SmallVector(getNumOperands(), folded)))
    return emitOpError("gives bf16 in the scales' layout, with remainders if "
                       "it has a global scale");
  return success();
}

LogicalResult TabulateOp::verify() {
  const ElementInfo *code = findElementInfo(getCode());
  if (!code || code->bits != 4 || (getZeros() && !code->isInteger()))
    return emitOpError(
        "requires codes of 4 bits, and integers if it has zero points");
  const Factors &columns = getLayout(getType()).getFactors(1);
  if (!areSlabs(columns) ||
      !hasWords(getResult(), getWeightTable(columns, code->isInteger())) ||
      llvm::any_of(getOperands(), [&](Value row) {
        return getLayout(row) != Layout({}, columns);
      }))
    return emitOpError("requires one row of whole slabs, and gives words of a "
                       "table for each column");
  return success();
}

bool DecodeOp::isArranged() {
  return getWords().getType().getDimSize(1) != getType().getDimSize(1);
}

LogicalResult DecodeOp::verify() {
  const ElementInfo *code = findElementInfo(getCode());
  bool isNarrow = isa<Float8E4M3FNType>(getWeight());
  if (!code || !code->isCode() ||
      !(isNarrow ? code->bits == 4 : isHalf(getWeight())) ||
      getStep() >=
          static_cast<uint64_t>(countStepsInRead(code->bits, isArranged())))
    return emitOpError(
        "requires a type of codes, weights of bf16 or f16 or from 4 bits of "
        "f8E4M3FN, and a step that the words hold");
  const Factors &columns = getLayout(getType()).getFactors(1);
  int64_t bits = getWeight().getIntOrFloatBitWidth();
  if (!areSlabs(columns) ||
      !hasWords(getResult(), getFragment(columns, bits)) ||
      !hasWords(getWords(), getCodeWords(columns, isArranged(), bits)))
    return emitOpError(
        "requires words of codes, and a fragment of their slabs");
  if (isNarrow) {
    if (getNumOperands() > 2 || getHeadroom() ||
        !hasWords(getScales(), getWeightTable(columns, code->isInteger())))
      return emitOpError("takes only a table of weights for FP8");
    return success();
  }
  for (Value table : getOperands().drop_front())
    if (!findElementInfo(table.getType()) ||
        getLayout(table) != Layout({}, columns))
      return emitOpError("requires one row of scales and of zero points, for "
                         "the same columns");
  if ((getZeros() &&
       (!code->isInteger() || !getInfo(getZeros().getType()).isInteger())) ||
      getInfo(getScales().getType()).isInteger())
    return emitOpError("requires float scales, and integer zero points for "
                       "integer codes alone");
  if (getHeadroom() &&
      (!isArranged() || code->bits != 4 || !getWeight().isBF16() ||
       !getElementTypeOrSelf(getScales()).isBF16() ||
       (getZeros() && getZeros().getType().getElementTypeBitWidth() != 4)))
    return emitOpError("has headroom only for arranged codes and zero points "
                       "of 4 bits, and weights and scales of bf16");
  if (getRemainders() && (!getHeadroom() || code->isInteger() ||
                          getRemainders().getType() != getScales().getType()))
    return emitOpError(
        "takes remainders only for f4E2M1FN with headroom, in bf16");
  return success();
}

static LogicalResult verifyProduct(Operation *op, int64_t tokens, Type element,
                                   ValueRange weights) {
  const Layout &sums = getLayout(op->getResult(0));
  const Factors &columns = sums.getFactors(1);
  int64_t bits = element.getIntOrFloatBitWidth();
  if (!areSlabs(columns) || tokens % 8 != 0 || tokens > 256 ||
      sums != getFragmentSums(tokens, columns, sums.getShape()[0] / tokens) ||
      weights.empty() || !llvm::all_of(weights, [&](Value fragment) {
        return hasWords(fragment, getFragment(columns, bits));
      }))
    return op->emitOpError("requires fragments of whole slabs, and sums of "
                           "their columns and of the tokens");
  return success();
}

LogicalResult FragmentMmaOp::verify() {
  SharedType tokens = getTokens().getType();
  Type element = tokens.getElementType();
  if (!(*this)->getParentOfType<RolesOp>())
    return emitOpError("requires a role");
  if (tokens.getArrangement() == Arrangement::Plain || !isMultiplied(element) ||
      (isFP8(element) && tokens.getArrangement() != Arrangement::KMajor) ||
      tokens.getRowBytes() != 128)
    return emitOpError("requires swizzled tokens with 128 bytes of K, of bf16 "
                       "or f16, or of FP8 and kmajor");
  uint64_t all = tokens.getColumns() / kStepElements;
  uint64_t each = countStepsInMma(element.getIntOrFloatBitWidth());
  if (getFirstStep() > all || getFirstStep() + getWeights().size() > all ||
      getFirstStep() % each != 0 || getWeights().size() % each != 0)
    return emitOpError(
        "requires the steps of whole instructions, within the tokens' K");
  return verifyProduct(*this, tokens.getRows(), element, getWeights());
}

LogicalResult WarpFragmentMmaOp::verify() {
  int64_t tokens = getTokens().getType().getDimSize(0);
  if (!isMultiplied(getElement()) || tokens % 8 != 0 ||
      !hasWords(getTokens(), getTokenWords(tokens)))
    return emitOpError("requires words of bf16, f16 or FP8, with all the "
                       "tokens in each warp");
  if (std::ssize(getWeights()) !=
      countStepsInMma(getElement().getIntOrFloatBitWidth()))
    return emitOpError("requires the steps of one instruction");
  return verifyProduct(*this, tokens, getElement(), getWeights());
}

LogicalResult UnpairOp::verify() {
  int64_t tokens = getFirst().getType().getDimSize(0);
  if (tokens % 16 != 0 || getLayout(getFirst()) != getUnpairedSums(tokens) ||
      getLayout(getSource()) != getFragmentSums(tokens, getPairedColumns(), 2))
    return emitOpError(
        "requires the sums of paired products, for a multiple of 16 tokens");
  return success();
}
