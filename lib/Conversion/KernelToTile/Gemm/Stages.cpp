//===- Stages.cpp - The planned stages, in shared memory ------------------===//

#include "Stages.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using tile::Arrangement;

Value Slot::get(unsigned buffer, int64_t firstRow, int64_t rows) const {
  return stages.getBuffer(*this, stages.gemm.plan.stage.getInSpan(buffer, span),
                          firstRow, rows);
}

Stages::Stages(const Gemm &gemm) : gemm(gemm) {
  const Stage &stage = gemm.plan.stage;
  for (auto [number, buffer] : llvm::enumerate(stage.buffers)) {
    Type element = gemm.b.getF32Type();
    Arrangement arrangement = Arrangement::Plain;
    for (auto [operand, place] : llvm::zip(gemm.operands, stage.operands)) {
      if (place.buffer != number)
        continue;
      element = getElementTypeOrSelf(operand.codes.buffer);
      arrangement =
          operand.facts.isKMajor ? Arrangement::KMajor : Arrangement::MnMajor;
    }
    if (stage.holdsBoxes(number)) {
      element = gemm.b.getI8Type();
      arrangement =
          buffer.isSwizzled ? Arrangement::KMajor : Arrangement::Plain;
    }
    types.push_back(gemm.b.getType<tile::SharedType>(
        buffer.rows, buffer.columns, element, arrangement));
  }
}

SmallVector<Slot> Stages::getSlots(Value cursor) const {
  return llvm::map_to_vector(
      llvm::seq(gemm.plan.stage.shape.depth),
      [&](int64_t number) { return getSlot(cursor, number); });
}

SmallVector<Slot> Stages::getSpans(Value cursor) const {
  const Stage &stage = gemm.plan.stage;
  return llvm::map_to_vector(
      llvm::seq(stage.shape.depth * stage.spans), [&](int64_t i) {
        return Slot{*this, cursor, i / stage.spans, i % stage.spans};
      });
}

Ring::Ring(const Gemm &gemm) : Stages(gemm) {
  auto all = llvm::map_to_vector(
      gemm.plan.stage.listAll(),
      [&](unsigned buffer) -> Type { return types[buffer]; });
  ring = tile::RingOp::create(gemm.b, gemm.plan.stages,
                              gemm.b.getTypeArrayAttr(all), DenseI64ArrayAttr(),
                              IntegerAttr(), IntegerAttr());
}

Value Ring::getBuffer(const Slot &slot, unsigned buffer, int64_t firstRow,
                      int64_t rows) const {
  tile::SharedType whole = types[buffer];
  auto type = gemm.b.getType<tile::SharedType>(
      rows ? rows : whole.getRows(), whole.getColumns(), whole.getElementType(),
      whole.getArrangement());
  return tile::BufferOp::create(
      gemm.b, type, ring, slot.cursor,
      gemm.plan.stage.getPosition(slot.number, buffer), firstRow);
}

PlainStages::PlainStages(const Gemm &gemm) : Stages(gemm) {
  for (unsigned buffer : gemm.plan.stage.listAll())
    buffers.push_back(tile::StagesOp::create(gemm.b, types[buffer],
                                             gemm.plan.stages, IntegerAttr()));
}

Value PlainStages::getBuffer(const Slot &slot, unsigned buffer,
                             int64_t firstRow, int64_t rows) const {
  assert(firstRow == 0 && (rows == 0 || rows == types[buffer].getRows()));
  return tile::PickStageOp::create(
      gemm.b, buffers[gemm.plan.stage.getPosition(slot.number, buffer)],
      slot.cursor);
}
