//===- Layouts.cpp - Which values get buffers, and of what layout ---------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"

#include <map>

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Why the copy engine and the tensor cores cannot read a buffer, if they
/// cannot. `wanted` is the layout in which K is contiguous.
static std::optional<std::string>
checkOperand(RankedTensorType type, BufferLayout layout, BufferLayout wanted) {
  if (isFP8(type) && layout.columnMajor != wanted.columnMajor)
    return std::string(
               "the tensor cores read FP8 only with K contiguous; store "
               "it so, and declare it #kernel.layout<") +
           (wanted.columnMajor ? "col_major>" : "row_major>");
  std::optional<int64_t> leading = getLeadingDimension(type, layout);
  if (!leading || *leading % wanted.pad == 0)
    return std::nullopt;
  return "its leading dimension is " +
         std::to_string(*leading * type.getElementTypeBitWidth() / 8) +
         " bytes, and the copy engine needs a multiple of 16; " +
         (type.getRank() == 2
              ? "pad it, and declare that with pad = " +
                    std::to_string(wanted.pad)
              : "fold its batch dimensions into rows, and pad those");
}

namespace {

class LayoutAssigner {
public:
  LayoutAssigner(func::FuncOp function, ValueFacts &facts)
      : function(function), facts(facts) {}

  LogicalResult run() {
    for (OpOperand &result :
         function.front().getTerminator()->getOpOperands()) {
      if (!isComputed(result.get()) || facts.layouts.contains(result.get()))
        result.set(copy(result.get()));
      facts.layouts[result.get()] =
          getResultInfo(function, result.getOperandNumber()).layout;
    }
    for (Operation &op : function.front()) {
      if (!isProduct(&op))
        continue;
      // Each side is a matrix, followed by its scales if it has any.
      unsigned perSide = op.getNumOperands() / 2;
      for (OpOperand &operand : op.getOpOperands()) {
        unsigned number = operand.getOperandNumber();
        if (number % perSide != 0)
          placeScales(operand, number / perSide);
        else if (failed(placeMatrix(operand, number / perSide)))
          return failure();
      }
    }
    return success();
  }

private:
  static bool isComputed(Value value) {
    return value.getDefiningOp() && !isFree(value.getDefiningOp());
  }

  Value copy(Value value) {
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    Value result =
        CopyOp::create(builder, value.getLoc(), value.getType(), value);
    facts.divisors[result] = facts.divisors.lookup(value);
    return result;
  }

  /// Makes `operand` read a copy in `layout`, which products share.
  void redirect(OpOperand &operand, BufferLayout layout) {
    Value &shared =
        copies[{operand.get().getAsOpaquePointer(), layout.columnMajor}];
    if (!shared)
      shared = copy(operand.get());
    facts.layouts[shared] = layout;
    operand.set(shared);
  }

  LogicalResult placeMatrix(OpOperand &operand, unsigned side) {
    auto [source, transposed] = skipTransposes(operand.get());
    auto type = cast<RankedTensorType>(source.getType());
    int64_t pad = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
    BufferLayout wanted = {.columnMajor = (side == 1) != transposed,
                           .pad = pad};
    auto argument = dyn_cast<BlockArgument>(source);

    if (argument || type.getRank() != 2) {
      std::optional<std::string> why = checkOperand(
          type, argument ? getBufferLayout(source) : BufferLayout(), wanted);
      if (!why) {
        if (!argument && !isComputed(source))
          redirect(operand, {});
        return success();
      }
      InFlightDiagnostic error = operand.getOwner()->emitError("cannot read ");
      if (argument)
        error << "'" << getArgumentInfo(function, argument.getArgNumber()).name
              << "' as ";
      return error << "the " << (side ? "right" : "left")
                   << " operand of this product: " << *why;
    }

    // Elements of 16 bits are read either way, so they stay as they are made.
    BufferLayout own = {.columnMajor = wanted.columnMajor && isFP8(type),
                        .pad = pad};
    if (isComputed(source)) {
      BufferLayout layout =
          facts.layouts.try_emplace(source, own).first->second;
      bool isPadded = getLeadingDimension(type, layout) || layout.strided ||
                      layout.pad % pad == 0;
      if (isPadded && !checkOperand(type, layout, wanted))
        return success();
    }
    redirect(operand, {.columnMajor = side == 1, .pad = pad});
    return success();
  }

  /// A stage takes the rows' scales of one block of K, so those lie together,
  /// in lines that the copy engine can read. Those of square blocks lie
  /// along K.
  void placeScales(OpOperand &operand, unsigned side) {
    bool byColumn =
        side == 1 &&
        ProductOperands(operand.getOwner()).blocks[1] == Pair{1, 128};
    auto [source, transposed] = skipTransposes(operand.get());
    if (isa<BlockArgument>(source))
      return;
    bool isMatrix = cast<ShapedType>(source.getType()).getRank() == 2;
    if (!isComputed(source))
      redirect(operand, {});
    else if (isMatrix)
      facts.layouts.try_emplace(
          source,
          BufferLayout{.columnMajor = byColumn == transposed, .pad = 4});
  }

  func::FuncOp function;
  ValueFacts &facts;
  std::map<std::pair<void *, bool>, Value> copies;
};

} // namespace

LogicalResult kernel::assignLayouts(func::FuncOp function, ValueFacts &facts) {
  return LayoutAssigner(function, facts).run();
}
