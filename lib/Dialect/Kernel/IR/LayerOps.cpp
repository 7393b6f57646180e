//===- LayerOps.cpp - Columns, RoPE and the cache -------------------------===//
//
// The verifiers, size ties and footprints of KernelLayerOps.td.
//
//===----------------------------------------------------------------------===//

#include "OpChecks.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static constexpr int64_t kAll = kernel::Block::kAll;
static constexpr Placement kFull = {};
static constexpr Placement kOneColumn = {{1, kAll}};

static int64_t countColumns(Value tensor) { return shapeOf(tensor).back(); }

//===----------------------------------------------------------------------===//
// Columns
//===----------------------------------------------------------------------===//

static LogicalResult verifyParts(Operation *op, Value whole, StringRef name,
                                 ValueRange parts) {
  if (parts.empty() || std::ssize(parts) > kMaxParts)
    return refuse(op) << "takes 1 to " << kMaxParts << " parts, not "
                      << parts.size();
  Type element = getElementTypeOrSelf(whole);
  if (!isa<FloatType>(element) && !element.isInteger(8) &&
      !element.isInteger(4))
    return refuse(op) << "moves floats and quantized codes, not " << element;
  auto hasFixedColumns = [&](Value value) {
    if (!shapeOf(value).empty() && countColumns(value) > 0)
      return true;
    refuse(op) << "expects a static number of columns, not " << value.getType();
    return false;
  };
  if (!hasFixedColumns(whole) || !llvm::all_of(parts, hasFixedColumns))
    return failure();

  uint64_t total = 0;
  for (auto [i, part] : llvm::enumerate(parts)) {
    std::string what = "part " + std::to_string(i + 1);
    if (failed(expectElement(op, part, what, whole, name)) ||
        failed(expectShape(op, part, what,
                           withColumns(shapeOf(whole), countColumns(part)),
                           "the rows of " + name)))
      return failure();
    total = llvm::SaturatingAdd<uint64_t>(total, countColumns(part));
  }
  if (total != static_cast<uint64_t>(countColumns(whole)))
    return refuse(op) << "expects the parts' columns to add up to the "
                      << countColumns(whole) << " of " << name << ", not "
                      << total;
  return success();
}

/// Every part starts and ends on a multiple of this many columns.
static int64_t getCommonRun(ValueRange parts) {
  int64_t run = 0;
  for (Value part : parts)
    run = std::gcd(run, countColumns(part));
  return run;
}

LogicalResult SplitOp::verify() {
  if (failed(verifyParts(*this, getInput(), "x", getParts())))
    return failure();
  if (getInterleaved() && !llvm::all_equal(getResultTypes()))
    return refuse(*this) << "deals out columns in turn, so its parts must be "
                            "equally wide";
  return success();
}

void SplitOp::tieSizes(SizeTies &ties) {
  for (Value part : getParts()) {
    ties.tieRows(getInput(), part);
    // `--shape` cannot tell how to share out other columns.
    if (llvm::all_equal(getResultTypes()))
      ties.tieColumns(getInput(), part, getNumResults());
  }
}

/// Interleaved parts stay in registers, if a layout can have their number as a
/// digit. Any other part goes straight to memory.
Footprint SplitOp::getFootprint() {
  Footprint footprint = {
      .points = getInput(), .operands = {kFull}, .work = 0.5};
  int64_t count = getNumResults();
  Placement part = {.run = getInterleaved() ? 1 : getCommonRun(getParts())};
  if (getInterleaved() && llvm::isPowerOf2_64(count) && count > 1 &&
      countColumns(getInput()) > count) {
    part = {.block = {1, count}, .pitch = count};
    footprint.reductions = {
        {.block = part.block, .isSum = false, .isGroup = true, .picks = true}};
  }
  footprint.results.assign(count, part);
  return footprint;
}

LogicalResult ConcatOp::verify() {
  return verifyParts(*this, getOutput(), "y", getParts());
}

void ConcatOp::tieSizes(SizeTies &ties) {
  for (Value part : getParts())
    ties.tieRows(part, getOutput());
}

/// Decomposition leaves only those whose parts all lie in memory.
Footprint ConcatOp::getFootprint() {
  Footprint footprint = {.points = getOutput(),
                         .results = {kFull},
                         .work = 0.5 * getNumOperands()};
  footprint.operands.resize(getNumOperands());
  for (unsigned i = 0; i < getNumOperands(); ++i)
    footprint.lookups.push_back({i, {.run = getCommonRun(getParts())}});
  return footprint;
}

LogicalResult RepeatOp::verify() {
  if (getElementTypeOrSelf(getInput()) != getType().getElementType() ||
      getInput().getType().getRank() < 2 ||
      !canRepeat(shapeOf(getInput()), shapeOf(getOutput())))
    return emitOpError("must repeat a matrix or a batch where its size is 1");
  return success();
}

void RepeatOp::tieSizes(SizeTies &ties) {
  ties.tieRepeated(getInput(), getOutput());
}

Footprint RepeatOp::getFootprint() {
  Placement input = {.run = 1};
  if (countColumns(getInput()) == 1)
    input.block = kOneColumn.block;
  else if (countColumns(getInput()) > 0)
    input.run = countColumns(getInput());
  return {.points = getOutput(),
          .operands = {std::nullopt},
          .results = {kFull},
          .work = 0.5,
          .lookups = {{0, input}}};
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

/// Only the generic form can give the options of `gated_act`.
static LogicalResult verifyUngated(Operation *op, Activation activation) {
  if (activation !=
      Activation{.kind = activation.kind, .alpha = activation.alpha})
    return refuse(op) << "takes only the options kind and alpha";
  return success();
}

LogicalResult ActivationOp::verify() {
  return failure(
      failed(verifyUngated(*this, getActivation())) ||
      failed(expectSameShape(*this, getOutput(), "y", getInput(), "x")));
}

void ActivationOp::tieSizes(SizeTies &ties) { ties.tieAllShapes(*this); }

Footprint ActivationOp::getFootprint() {
  return Footprint::getPointwise(*this, 7);
}

LogicalResult ActivationBackwardOp::verify() {
  return failure(
      failed(verifyUngated(*this, getActivation())) ||
      failed(expectSameShape(*this, getOutputGrad(), "dy", getInput(), "x")) ||
      failed(expectSameShape(*this, getInputGrad(), "dx", getInput(), "x")));
}

void ActivationBackwardOp::tieSizes(SizeTies &ties) {
  ties.tieAllShapes(*this);
}

Footprint ActivationBackwardOp::getFootprint() {
  return Footprint::getPointwise(*this, 12);
}

//===----------------------------------------------------------------------===//
// Around attention
//===----------------------------------------------------------------------===//

LogicalResult RopeOp::verify() {
  // A thread block holds a whole head.
  constexpr int64_t largestHead = 1024;
  if (failed(expectRows(*this, getInput(), "x")) ||
      failed(expectMatrix(*this, getTable(), "the table")) ||
      failed(expectSameShape(*this, getOutput(), "y", getInput(), "x")) ||
      failed(expectShape(*this, getPositions(), "the positions",
                         shapeOf(getInput()).drop_back(),
                         "one for each row of x")))
    return failure();
  int64_t head = getHead(), columns = countColumns(getInput());
  if (head < 2 || head > largestHead || head % 2 != 0)
    return refuse(*this) << "expects head(" << head
                         << ") to be an even number from 2 to " << largestHead;
  if (ShapedType::isDynamic(columns) || columns % head != 0)
    return refuse(*this) << "expects head(" << head
                         << ") to divide the columns of "
                         << getInput().getType();
  int64_t rotated = countColumns(getTable());
  if (!getTable().getType().hasStaticShape() || rotated < 2 ||
      rotated % 2 != 0 || rotated > head)
    return refuse(*this) << "expects a table of static sizes whose rows hold "
                            "R/2 cosines and then R/2 sines, with R at most "
                         << head << ", not " << getTable().getType();
  return success();
}

void RopeOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getInput(), getOutput());
  ties.tieRows(getInput(), getPositions());
}

/// Only neighbours meet in the interleaved form, so its tiles may cut a head.
Footprint RopeOp::getFootprint() {
  int64_t half = countColumns(getTable()) / 2;
  int64_t pitch = getInterleaved() ? 2 : 1;
  Placement table = {.block = {1, pitch},
                     .pitch = pitch,
                     .run = std::gcd(half, getHead() / pitch)};
  return {.points = getInput(),
          .operands = {kFull, std::nullopt, kOneColumn},
          .results = {kFull},
          .reductions = {{.block = {1, getInterleaved() ? 2 : getHead()},
                          .isSum = false,
                          .isGroup = true,
                          .distance = getInterleaved() ? 1 : half}},
          .work = 6,
          .lookups = {{getTableMutable().getOperandNumber(), table}}};
}

LogicalResult CacheWriteOp::verify() {
  Value x = getInput();
  if (failed(expectRows(*this, x, "x")) ||
      failed(expectSameShape(*this, getValues(), "v", x, "x")) ||
      failed(expectShape(*this, getSlots(), "the slots", shapeOf(x).drop_back(),
                         "one for each row of x")))
    return failure();
  for (Value part : getParts())
    if (getElementTypeOrSelf(part) != getElementTypeOrSelf(getCache()))
      return refuse(*this) << "writes " << getElementTypeOrSelf(part)
                           << " to a cache of "
                           << getElementTypeOrSelf(getCache())
                           << "; convert it first, with arith.truncf or "
                              "kernel.quantize_static";
  RankedTensorType cache = getCache().getType();
  if (getType() != cache)
    return refuse(*this) << "expects the result to have the cache's type, "
                         << cache << ", not " << getType();
  if (!cache.hasStaticShape() || cache.getRank() != (getValues() ? 5 : 4) ||
      (getValues() && cache.getDimSize(1) != 2))
    return refuse(*this) << "expects a cache of the static shape [pages, "
                         << (getValues() ? "2, " : "")
                         << (getHeadsFirst() ? "heads, tokens"
                                             : "tokens, heads")
                         << ", head size], not " << cache;
  int64_t columns = 0;
  if (llvm::MulOverflow(getHeads(), getHeadSize(), columns) ||
      columns != countColumns(x))
    return refuse(*this) << "has a cache of " << getHeads() << " heads of "
                         << getHeadSize() << ", which are not the columns of "
                         << x.getType() << "; "
                         << (getHeadsFirst() ? "remove heads_first if tokens "
                                               "come before heads"
                                             : "add heads_first if heads come "
                                               "before tokens");
  return success();
}

void CacheWriteOp::tieSizes(SizeTies &ties) {
  ties.tieShapes(getInput(), getValues());
  ties.tieRows(getInput(), getSlots());
  ties.tieShapes(getCache(), getOutput());
}

/// No kernel reads the cache: the result starts as a copy of it, or is it.
Footprint CacheWriteOp::getFootprint() {
  Footprint footprint = {.points = getInput(),
                         .results = {{.run = getHeadSize()}},
                         .pieces = std::ssize(getParts())};
  footprint.operands.assign(footprint.pieces, kFull);
  footprint.operands.append({std::nullopt, kOneColumn});
  return footprint;
}
