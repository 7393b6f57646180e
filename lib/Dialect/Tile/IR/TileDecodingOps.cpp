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

/// Whether `columns` are whole slabs, dealt out to warpgroups.
static bool areSlabs(const Factors &columns) {
  int64_t count = product(columns);
  int64_t warpgroups = product(columns, Owner::Thread) / 32;
  return warpgroups > 0 && count % (kSlabLines * warpgroups) == 0 &&
         Layout({}, columns) == Layout({}, getSlabColumns(count, warpgroups));
}

static bool hasWords(Value tile, const Layout &layout) {
  return getElementTypeOrSelf(tile).isInteger(32) && getLayout(tile) == layout;
}

static bool isHalf(Type type) { return isa<BFloat16Type, Float16Type>(type); }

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
      !hasWords(getResult(), getCodeWords(columns, isArranged)))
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
      !areSlabs(layout.getFactors(1)) || layout.getNumRegisters(0) != groups ||
      groups * kSlabLines * getType().getElementTypeBitWidth() >
          8 * buffer.getColumns())
    return emitOpError("requires whole slabs, and a register for each of some "
                       "groups that lie within a plain row");
  return verifyBytes(*this, buffer);
}

LogicalResult PickGroupOp::verify() {
  const Layout &layout = getLayout(getSource());
  const Factors &columns = layout.getFactors(1);
  int64_t registers = layout.getNumRegisters(0);
  int64_t lanes = layout.getShape()[0] / registers;
  if (layout != Layout({{Owner::Register, registers}, {Owner::Thread, lanes}},
                       columns) ||
      kWarpSize % lanes != 0 ||
      getRow() >= static_cast<uint64_t>(layout.getShape()[0]) ||
      getType() !=
          getTileType({{}, columns}, getElementTypeOrSelf(getSource())))
    return emitOpError("requires one of some rows that lie in neighbouring "
                       "lanes, and then in registers");
  return success();
}

bool DecodeOp::isArranged() {
  return getWords().getType().getDimSize(1) != getType().getDimSize(1);
}

LogicalResult DecodeOp::verify() {
  const Factors &columns = getLayout(getType()).getFactors(1);
  if (!areSlabs(columns) || !hasWords(getResult(), getFragment(columns)) ||
      !hasWords(getWords(), getCodeWords(columns, isArranged())))
    return emitOpError(
        "requires words of codes, and a fragment of their slabs");
  const ElementInfo *code = findElementInfo(getCode());
  if (!code || !code->isCode() || !isHalf(getWeight()) ||
      getStep() >=
          static_cast<uint64_t>(countStepsInRead(code->bits, isArranged())))
    return emitOpError("requires a type of codes, weights of bf16 or f16, and "
                       "a step that the words hold");
  for (Value table : {Value(getScales()), Value(getZeros())})
    if (table && (!findElementInfo(table.getType()) ||
                  getLayout(table) != Layout({}, columns)))
      return emitOpError("requires one row of scales and of zero points, for "
                         "the same columns");
  if ((getZeros() &&
       (!code->isInteger() || !getInfo(getZeros().getType()).isInteger())) ||
      getInfo(getScales().getType()).isInteger() ||
      (getGlobal() && getLayout(getGlobal()) != Layout()))
    return emitOpError("requires float scales, integer zero points for integer "
                       "codes alone, and one global scale");
  Type scale = getElementTypeOrSelf(getScales());
  if (getHeadroom() &&
      (!isArranged() || code->bits != 4 || !getWeight().isBF16() ||
       !(scale.isBF16() ||
         (isa<Float8E8M0FNUType>(scale) && !code->isInteger())) ||
       getGlobal() ||
       (getZeros() && getZeros().getType().getElementTypeBitWidth() != 4)))
    return emitOpError(
        "has headroom only for arranged codes and zero points "
        "of 4 bits, bf16 weights, and scales of bf16 or of MXFP4");
  return success();
}

static LogicalResult verifyProduct(Operation *op, int64_t tokens,
                                   ValueRange weights) {
  const Layout &sums = getLayout(op->getResult(0));
  const Factors &columns = sums.getFactors(1);
  if (!areSlabs(columns) || tokens % 8 != 0 || tokens > 256 ||
      sums != getFragmentSums(tokens, columns, sums.getShape()[0] / tokens) ||
      weights.empty() || !llvm::all_of(weights, [&](Value fragment) {
        return hasWords(fragment, getFragment(columns));
      }))
    return op->emitOpError("requires fragments of whole slabs, and sums of "
                           "their columns and of the tokens");
  return success();
}

LogicalResult FragmentMmaOp::verify() {
  SharedType tokens = getTokens().getType();
  if (!(*this)->getParentOfType<RolesOp>())
    return emitOpError("requires a role");
  if (tokens.getArrangement() == Arrangement::Plain ||
      !isHalf(tokens.getElementType()) || tokens.getRowBytes() != 128 ||
      getFirstStep() > 4 || getFirstStep() + getWeights().size() > 4)
    return emitOpError(
        "requires swizzled tokens of bf16 or f16, with 128 bytes "
        "of K that hold all its steps");
  return verifyProduct(*this, tokens.getRows(), getWeights());
}

LogicalResult WarpFragmentMmaOp::verify() {
  int64_t tokens = getTokens().getType().getDimSize(0);
  if (!isHalf(getElement()) || tokens % 8 != 0 ||
      !hasWords(getTokens(), getTokenWords(tokens)))
    return emitOpError("requires words of bf16 or f16, with all the tokens in "
                       "each warp");
  return verifyProduct(*this, tokens, getWeights());
}
