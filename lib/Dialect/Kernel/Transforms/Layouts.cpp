//===- Layouts.cpp - Which values get buffers, and of what layout ---------===//

#include "Fusion.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"

#include <map>

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELASSIGNLAYOUTS
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Why the copy engine and the tensor cores cannot read a buffer, if they
/// cannot. `wanted` is the layout in which K is contiguous.
static std::optional<std::string>
checkOperand(RankedTensorType type, BufferLayout layout, BufferLayout wanted) {
  if (layout.swizzled)
    return "only scales can be swizzled; remove that from its layout";
  if (isFP8(type) && layout.columnMajor != wanted.columnMajor)
    return std::string(
               "the tensor cores read FP8 only with K contiguous; store "
               "it so, and declare it #kernel.layout<") +
           (wanted.columnMajor ? "col_major>" : "row_major>");
  std::optional<int64_t> leading = getLeadingDimension(type, layout);
  if (!leading || *leading % wanted.pad == 0)
    return std::nullopt;
  return "its leading dimension is " + std::to_string(toBytes(type, *leading)) +
         " bytes, and the copy engine needs a multiple of 16; pad it, and "
         "declare that with pad = " +
         std::to_string(wanted.pad);
}

namespace {

class LayoutAssigner {
public:
  explicit LayoutAssigner(func::FuncOp function) : function(function) {
    std::optional<Mapping> mapping = getMapping(function);
    gathers = mapping && mapping->slots;
  }

  LogicalResult run() {
    for (OpOperand &result :
         function.front().getTerminator()->getOpOperands()) {
      BufferLayout layout =
          getResultInfo(function, result.getOperandNumber()).layout;
      if (!isComputed(result.get()) || layouts.contains(result.get()) ||
          (layout.swizzled &&
           isa<JoinOp, SplitOp>(result.get().getDefiningOp())))
        result.set(copy(result.get()));
      layouts[result.get()] = layout;
    }
    for (auto map : function.getOps<MapOp>())
      layouts[map.getOutput()] = map.getLayout();
    for (SliceOp slice : function.getOps<SliceOp>())
      placeInLines(slice.getInputMutable());
    for (auto product : function.getOps<ProductOpInterface>()) {
      for (int side : {0, 1}) {
        ProductSide operands = product.getSide(side);
        if (failed(placeMatrix(*operands.matrix, side)))
          return failure();
        if (operands.scales)
          placeScales(*operands.scales, side);
      }
      // A decoder reads its tables from memory, in any layout but the swizzled.
      if (auto decoding = dyn_cast<DecodingMatmulOp>(*product))
        for (OpOperand &table : decoding->getOpOperands().drop_front(
                 decoding.getScalesMutable().getOperandNumber()))
          if (Value source = skipTransposes(table.get()).value;
              isa<BlockArgument>(source)
                  ? getBufferLayout(source).swizzled
                  : !isComputed(source) || layouts.lookup(source).swizzled)
            redirect(table, {});
    }
    for (auto map : function.getOps<MapOp>())
      placeInputs(map);
    for (auto combine : function.getOps<CombineOp>())
      for (OpOperand &operand : combine->getOpOperands())
        placeInMemory(operand);
    for (Operation &op : function.front().without_terminator())
      if (!isFree(&op))
        packStatistics(&op);
    for (Operation &op : function.front().without_terminator())
      if (!isFree(&op))
        for (const Footprint::Lookup &lookup : getFootprint(&op).lookups)
          placeInLines(op.getOpOperand(lookup.operand));
    record();
    return success();
  }

private:
  static bool isComputed(Value value) {
    return value.getDefiningOp() && !isFree(value.getDefiningOp());
  }

  static Value copy(Value value) {
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    return CopyOp::create(builder, value.getLoc(), value.getType(), value);
  }

  /// Makes `operand` read a copy in `layout`, which products share.
  void redirect(OpOperand &operand, BufferLayout layout) {
    Value &shared =
        copies[{operand.get().getAsOpaquePointer(), layout.columnMajor}];
    if (!shared)
      shared = copy(operand.get());
    BufferLayout &own = layouts[shared];
    own = {.columnMajor = layout.columnMajor,
           .pad = std::max(own.pad, layout.pad)};
    operand.set(shared);
  }

  LogicalResult placeMatrix(OpOperand &operand, int side) {
    auto [source, transposed, columns] = skipTransposes(operand.get());
    auto type = cast<RankedTensorType>(source.getType());
    int64_t pad = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
    BufferLayout wanted = {.columnMajor = (side == 1) != transposed,
                           .pad = pad};
    auto argument = dyn_cast<BlockArgument>(source);
    // A batch whose lines are aligned as they are stays packed.
    int64_t line = type.getShape().back();
    if (type.getRank() != 2 && ShapedType::isStatic(line) && line % pad == 0)
      pad = 1;

    // Only rows whose elements are adjacent can be gathered.
    if (side == 0 && isGathered(source) &&
        getBufferLayout(source).columnMajor) {
      redirect(operand, {.pad = pad});
      return success();
    }

    // TMA cannot start inside 16 bytes of a line.
    bool startsAligned = columns.first % wanted.pad == 0;

    // A router's weight has so few columns that a copy costs little. A batch is
    // copied too.
    constexpr int64_t fewColumns = 64;
    int64_t width = type.getShape().end()[transposed ? -2 : -1];
    bool isCopied = type.getRank() != 2 ||
                    (side == 1 && type.getElementTypeBitWidth() == 16 &&
                     type.hasStaticShape() && width < fewColumns);
    if (argument) {
      std::optional<std::string> why =
          checkOperand(type, getBufferLayout(source), wanted);
      if (!why && (startsAligned || View(source, columns).skipsLines()))
        return success();
      if (why && !isCopied)
        return operand.getOwner()->emitError("cannot read '")
               << getArgumentInfo(function, argument.getArgNumber()).name
               << "' as the " << (side ? "right" : "left")
               << " operand of this product: " << *why;
    }

    // Elements of 16 bits are read either way, so they stay as they are made.
    BufferLayout own = {.columnMajor = wanted.columnMajor && isFP8(type),
                        .pad = pad};
    if (isComputed(source)) {
      BufferLayout layout = layouts.try_emplace(source, own).first->second;
      bool isPadded = getLeadingDimension(type, layout) || layout.strided ||
                      layout.pad % pad == 0;
      if (isPadded && !checkOperand(type, layout, wanted) &&
          (startsAligned || layout.columnMajor))
        return success();
    }
    redirect(operand, {.columnMajor = side == 1,
                       .pad = columns.count ? wanted.pad : pad});
    return success();
  }

  /// Lines of scales are padded so that TMA can read them.
  void placeScales(OpOperand &operand, int side) {
    bool isKMajor = ProductOperands(operand.getOwner())
                        .getFormat(side)
                        .wantsKMajorScales(side);
    auto [source, transposed, columns] = skipTransposes(operand.get());
    bool isArgument = isa<BlockArgument>(source);
    if ((isArgument ? getBufferLayout(source) : layouts.lookup(source))
            .swizzled)
      return redirect(operand, {});
    if (isArgument)
      return;
    bool isMatrix = cast<ShapedType>(source.getType()).getRank() == 2;
    if (!isComputed(source))
      redirect(operand, {});
    else if (isMatrix && !isGathered(source))
      layouts.try_emplace(
          source,
          BufferLayout{.columnMajor = (isKMajor == (side == 1)) != transposed,
                       .pad = 4});
  }

  bool isGathered(Value value) const {
    return gathers && !cast<ShapedType>(value.getType()).hasStaticShape();
  }

  void placeInMemory(OpOperand &operand) {
    if (!isa<BlockArgument>(operand.get()) && !isComputed(operand.get()))
      operand.set(copy(operand.get()));
  }

  /// The function of `map` has been told how its inputs lie.
  void placeInputs(MapOp map) {
    for (OpOperand &operand : map->getOpOperands())
      placeInMemory(operand);
    for (auto [operand, attribute] :
         llvm::zip(map.getInputsMutable(),
                   map.getInputLayouts().getAsRange<LayoutAttr>())) {
      if (isa<BlockArgument>(operand.get()))
        continue;
      auto type = cast<RankedTensorType>(operand.get().getType());
      BufferLayout wanted = attribute.getValue();
      BufferLayout own =
          layouts.try_emplace(operand.get(), wanted).first->second;
      if (!own.columnMajor && !own.swizzled &&
          getLeadingDimension(type, own) == getLeadingDimension(type, wanted))
        continue;
      operand.set(copy(operand.get()));
      layouts[operand.get()] = wanted;
    }
  }

  /// For an op that finds an element by its row and column.
  void placeInLines(OpOperand &operand) {
    Value source = skipTransposes(operand.get()).value;
    if (isa<BlockArgument>(source)
            ? getBufferLayout(source).swizzled
            : !isComputed(source) || layouts.lookup(source).swizzled)
      redirect(operand, {});
  }

  bool isPacked(Value value) const {
    return (isa<BlockArgument>(value)
                ? getBufferLayout(value)
                : layouts.lookup(value)) == BufferLayout();
  }

  /// The statistics of a batch are one vector to their norm, which can neither
  /// step over padding nor turn or repeat them. A copy does that.
  void packStatistics(Operation *op) {
    Footprint footprint = getFootprint(op);
    for (auto [operand, local] :
         llvm::zip(op->getOpOperands(), footprint.operands)) {
      Value value = operand.get();
      if (!local || !isFolded(value, *local))
        continue;
      auto broadcast = value.getDefiningOp<BroadcastOp>();
      bool isRearranged =
          value.getDefiningOp<ViewOpInterface>() &&
          !(broadcast && (broadcast.hasOneRow() && broadcast.hasOneColumn()));
      if (isRearranged || !isPacked(value))
        operand.set(copy(value));
    }
    for (auto [result, local] :
         llvm::zip(op->getResults(), footprint.results)) {
      if (!isFolded(result, local) || isPacked(result))
        continue;
      Value other = copy(result);
      result.replaceUsesWithIf(
          other, [&](OpOperand &use) { return !isa<CopyOp>(use.getOwner()); });
      BufferLayout layout = std::exchange(layouts[result], {});
      layouts[other] = layout;
    }
  }

  void record() {
    Builder b(function);
    for (Operation &op : function.front()) {
      if (llvm::all_of(op.getResults(), [&](Value v) { return isPacked(v); }))
        continue;
      op.setAttr(KernelDialect::kLayoutsAttrName,
                 b.getArrayAttr(llvm::map_to_vector(
                     op.getResults(), [&](Value result) -> Attribute {
                       return b.getAttr<LayoutAttr>(layouts.lookup(result));
                     })));
    }
  }

  func::FuncOp function;
  /// Whether a map runs the function on the rows of slots.
  bool gathers;
  /// Of the values on which some reader has settled.
  DenseMap<Value, BufferLayout> layouts;
  std::map<std::pair<void *, bool>, Value> copies;
};

struct AssignLayoutsPass
    : kernel::impl::KernelAssignLayoutsBase<AssignLayoutsPass> {
  void runOnOperation() override {
    if (failed(takeStep(getOperation(), FusionStep::AssignLayouts,
                        [&](const Sizes &) {
                          return LayoutAssigner(getOperation()).run();
                        })))
      signalPassFailure();
  }
};

} // namespace
