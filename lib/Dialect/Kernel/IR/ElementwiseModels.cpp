//===- ElementwiseModels.cpp - The interfaces of arith's and math's ops ---===//

#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Dialect/Kernel/IR/KernelInterfaces.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kiln::kernel;

#include "kiln/Dialect/Kernel/IR/KernelInterfaces.cpp.inc"

namespace {
template <typename Op>
struct EqualShapes : SizeTiesOpInterface::ExternalModel<EqualShapes<Op>, Op> {
  void tieSizes(Operation *op, SizeTies &ties) const { ties.tieAllShapes(op); }
};

template <typename Op, int Work>
struct Pointwise
    : FootprintOpInterface::ExternalModel<Pointwise<Op, Work>, Op> {
  Footprint getFootprint(Operation *op) const {
    return Footprint::getPointwise(op, Work);
  }
};
} // namespace

template <int Work, typename... Ops>
static void attach(MLIRContext &context) {
  (Ops::template attachInterface<EqualShapes<Ops>, Pointwise<Ops, Work>>(
       context),
   ...);
}

void KernelDialect::attachElementwiseModels() {
  using namespace arith;
  attach</*Work=*/3, AddFOp, SubFOp, MulFOp, DivFOp, RemFOp, NegFOp, MaximumFOp,
         MinimumFOp, MaxNumFOp, MinNumFOp, ExtFOp, TruncFOp, CmpFOp, SelectOp,
         ConstantOp>(*getContext());
  attach</*Work=*/12,
#define GET_OP_LIST
#include "mlir/Dialect/Math/IR/MathOps.cpp.inc"
         >(*getContext());
}
