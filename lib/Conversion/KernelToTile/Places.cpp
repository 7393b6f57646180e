//===- Places.cpp - Elements at places that an op works out ---------------===//

#include "Places.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

Integers Integers::toLong() const {
  if (tile.getElementType().isInteger(64))
    return *this;
  Type type = tile::getTileType(tile.getLayout(), b->getI64Type());
  return {*b, arith::ExtSIOp::create(*b, type, tile)};
}

Tile Integers::like(int64_t number) const {
  return Tile::constant(*b, b->getIntegerAttr(tile.getElementType(), number));
}

Tile Integers::like(Index number) const {
  return {*b, tile::IndicesOp::create(
                  *b, tile::getTileType({}, tile.getElementType()), number,
                  /*step=*/0)};
}

Tile Integers::isBelow(Tile other) const {
  Values both = Tile::align({tile, other});
  return {*b, arith::CmpIOp::create(*b, arith::CmpIPredicate::ult, both[0],
                                    both[1])};
}

Places::Places(Body &body, Operation *op, Layout layout, int64_t run)
    : body(body), b(body.getBuilder()), layout(std::move(layout)),
      across(!body.getDomain().place(op, {}).transposed), run(run) {}

Places Places::of(Body &body, OpOperand &operand) {
  kernel::Port port = body.getKernel().plan.getLookup(operand);
  return of(body, operand, body.getLayout(port.placement.block));
}

Places Places::of(Body &body, OpOperand &operand, const Layout &layout) {
  KernelBuilder &kernel = body.getKernel();
  kernel::Port port = kernel.plan.getLookup(operand);
  return {body, operand.getOwner(), layout,
          kernel.chooseWidth(port, layout.getRun(port.contiguous))};
}

Layout Places::getLayout(int dim) const {
  Pair block = layout.getShape();
  block[getDomainDim(dim)] = dim == 1 ? run : 1;
  return *layout.reduce(block);
}

Index Places::getOrigin(int dim) const {
  return body.getWindow().origin[getDomainDim(dim)];
}

Integers Places::count(int dim, Index first) const {
  Type type = tile::getTileType(getLayout(dim), Value(first).getType());
  return {b, tile::IndicesOp::create(b, type, first, dim == 1 ? run : 1)};
}

Tile Places::exists(int dim) const {
  Index size = body.getWindow().size[getDomainDim(dim)];
  return count(dim, size.like(0)) < size;
}

Integers Places::countWithin(int dim) const {
  Index size = body.getWindow().size[getDomainDim(dim)];
  Index last = size - (dim == 1 ? run : 1);
  return count(dim, size.like(0)).min(last).toLong() + getOrigin(dim);
}

std::array<Index, 2> Places::getStrides(Value buffer) const {
  std::array strides = {body.getKernel().getLeadingDimension(buffer),
                        Index::get(b, 1, 64)};
  if (kernel::getBufferLayout(buffer).columnMajor)
    std::swap(strides[0], strides[1]);
  return strides;
}

std::array<Value, 2> Places::orient(Integers rows, Integers columns) const {
  std::array<Value, 2> offsets;
  offsets[1 - across] = Tile(rows).broadcast(getLayout(0));
  offsets[across] = Tile(columns).broadcast(getLayout(1));
  return offsets;
}

Tile Places::gather(OpOperand &operand, Integers rows, Integers columns) const {
  KernelBuilder &kernel = body.getKernel();
  kernel::Port port = kernel.plan.getLookup(operand);
  std::array<Index, 2> strides = getStrides(port.buffer);
  if (kernel::skipTransposes(operand.get()).transposed)
    std::swap(strides[0], strides[1]);
  std::array<Value, 2> offsets =
      orient(rows.toLong() * strides[0], columns.toLong() * strides[1]);
  return {b, tile::LoadAtOp::create(
                 b, tile::getTileType(layout, port.getElementType()),
                 kernel.getPointer(port.getView()), offsets[0], offsets[1])};
}

void Places::scatter(const kernel::Port &port, Tile tile, Integers rowOffsets,
                     Integers columnOffsets) const {
  std::array<Value, 2> offsets = orient(rowOffsets.where(exists(0), -1),
                                        columnOffsets.where(exists(1), -1));
  tile::StoreAtOp::create(b, tile, body.getKernel().getPointer(port.getView()),
                          offsets[0], offsets[1]);
}
