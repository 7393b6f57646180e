//===- Combine.cpp - The weighted sum of each row's slots -----------------===//

#include "Body.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// The slots whose loads are in flight together.
static constexpr int64_t kSlotsAtOnce = 8;

/// Each column of an [M, k] operand, for the rows at hand.
static SmallVector<Tile> loadColumns(Body &body, kernel::CombineOp op,
                                     Value operand) {
  KernelBuilder &kernel = body.getKernel();
  lowering::Builder &b = kernel.b;
  Value buffer = kernel.plan.getBuffer(operand);
  Type element = getElementTypeOrSelf(buffer);
  int64_t count = cast<ShapedType>(buffer.getType()).getDimSize(1);
  bool isRowMajor = !kernel::getBufferLayout(buffer).columnMajor;
  Index stride = kernel.getLeadingDimension(buffer);
  int64_t vector = isRowMajor && kernel::isWorkspace(buffer)
                       ? std::gcd(std::gcd(count, *stride.getConstant()),
                                  kMaxAccessBytes / toBytes(element))
                       : 1;
  // A tensor's only row is in all of the tile's.
  int64_t side =
      kernel.plan.getDomain().getPlacement(op.getSlotsMutable())->block[0];
  Layout layout(body.getLayout({side, kAll}).getFactors(0),
                {{Owner::Register, count}});
  const Window &window = body.getWindow();
  Tile all(b, tile::LoadOp::create(
                  b, tile::getTileType(layout, element),
                  kernel.getPointer(buffer), stride, window.origin[0],
                  stride.like(0), window.size[0], Index::get(b, count),
                  isRowMajor, vector, /*streaming=*/false, IntegerAttr()));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t column) {
    return all.getColumns(column, count);
  });
}

Tile lowering::combineSlots(Body &body, kernel::CombineOp op) {
  lowering::Builder &b = body.getBuilder();
  SmallVector<Tile> weights = loadColumns(body, op, op.getWeights());
  int64_t count = std::ssize(weights);
  SmallVector<Tile> taken(count);
  if (op.getIds()) {
    auto number = [&](int64_t value) {
      return Tile::constant(
          b, b.getIntegerAttr(getElementTypeOrSelf(op.getIds()), value));
    };
    for (auto [isTaken, id] :
         llvm::zip(taken, loadColumns(body, op, op.getIds()))) {
      Values both = Tile::align({id.apply<arith::SubIOp>(number(op.getFirst())),
                                 number(op.getExperts())});
      isTaken = {b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, both[0],
                                          both[1])};
    }
  }

  Tile sum = Tile::constant(b, 0.0F);
  for (int64_t first = 0; first < count; first += kSlotsAtOnce) {
    SmallVector<Tile> rows;
    for (int64_t j = first; j < std::min(first + kSlotsAtOnce, count); ++j)
      rows.push_back(body.loadLayer(op.getSlotsMutable(), j, taken[j]));
    tile::IssueLoadsOp::create(b);
    for (auto [j, row] : llvm::zip(llvm::seq(first, count), rows)) {
      Tile weight = weights[j].widen();
      sum = sum +
            row.widen() * (taken[j] ? taken[j].select(weight, 0.0F) : weight);
    }
  }
  return sum;
}
