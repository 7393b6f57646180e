//===- Routing.cpp - The formula of `route` -------------------------------===//

#include "Routing.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using kernel::Score;

Layout lowering::getSlotLayout(const Layout &layout, int64_t slots) {
  return {layout.getFactors(0),
          {{Owner::Thread, static_cast<int64_t>(llvm::PowerOf2Ceil(slots))}}};
}

/// The columns and the values of the best of each row.
static Routed rank(lowering::Builder &b, Tile source, int64_t columns,
                   const kernel::Routing &routing) {
  Layout slots = getSlotLayout(source.getLayout(), routing.top);
  auto best =
      tile::TopKOp::create(b, tile::getTileType(slots, b.getI32Type()),
                           tile::getTileType(slots, b.getF32Type()), source,
                           columns, routing.top, routing.groups, routing.keep);
  return {{b, best.getIndices()}, {b, best.getValues()}};
}

/// Of each row's first `columns` elements.
static Tile sum(lowering::Builder &b, Tile terms, int64_t columns) {
  const Layout &layout = terms.getLayout();
  Pair shape = layout.getShape();
  if (shape[1] == 1)
    return terms;
  Value masked = terms;
  if (columns < shape[1])
    masked = tile::MaskOp::create(b, terms, Index::get(b, shape[0]),
                                  Index::get(b, columns));
  return {b, tile::ReduceOp::create(
                 b, tile::getTileType(getSlotLayout(layout, 1), b.getF32Type()),
                 tile::Combiner::Add, masked, Value(), IntegerAttr(),
                 IntegerAttr())};
}

Routed lowering::route(lowering::Builder &b, const kernel::Routing &routing,
                       int64_t experts, Tile logits, Tile bias) {
  auto invert = [](Tile x) {
    return x.approximate(tile::Function::Reciprocal);
  };
  Tile x = logits.widen(), largest, share;
  if (routing.score == Score::Softmax) {
    largest = rank(b, logits, experts, {}).weights;
    share = invert(sum(b, (x - largest).apply<math::ExpOp>(), experts));
  }
  auto score = [&](Tile logit) {
    switch (routing.score) {
    case Score::Softmax:
      return (logit - largest).apply<math::ExpOp>() * share;
    case Score::Sigmoid:
      return invert((-logit).apply<math::ExpOp>() + 1.0F);
    case Score::SqrtSoftplus:
      // Above 20, f32 cannot tell the softplus from the logit.
      return (logit > 20.0F)
          .select(logit, logit.apply<math::ExpOp>().apply<math::Log1pOp>())
          .apply<math::SqrtOp>();
    }
    llvm_unreachable("unknown score");
  };

  Routed routed;
  Tile &weights = routed.weights;
  if (routing.ranksLogits) {
    routed = rank(b, logits, experts, routing);
    weights = score(weights);
  } else {
    Tile s = score(x);
    routed = rank(b, bias ? s + bias : s, experts, routing);
    if (bias)
      weights = {
          b, tile::TakeOp::create(b, Value(weights).getType(), s, routed.ids)};
  }
  if (routing.normalize)
    weights = weights / (sum(b, weights, routing.top) + 1e-20F);
  if (routing.times != 1)
    weights = weights * routing.times;
  return routed;
}
