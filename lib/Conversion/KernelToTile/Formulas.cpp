//===- Formulas.cpp - What each op computes -------------------------------===//
//
// The only arithmetic in the compiler. A formula knows nothing of threads,
// loops or memory, and so works in every skeleton.
//
//===----------------------------------------------------------------------===//

#include "Activations.h"
#include "Body.h"
#include "LayerFormulas.h"
#include "Quantizers.h"
#include "Routing.h"

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using namespace kiln::kernel;
using tile::Combiner;

namespace {

/// Results are in f32 until `applyFormula` rounds them.
using Results = SmallVector<Tile>;

class Formulas {
public:
  Formulas(Body &body, Operation *op)
      : body(body), b(body.getBuilder()), op(op) {}

  //===--------------------------------------------------------------------===//
  // Norms
  //===--------------------------------------------------------------------===//

  Results apply(RmsNormOp norm) {
    Tile x = in(norm.getInputMutable());
    Tile r = rsqrt(mean(x, x, norm.getGroup()) + norm.getEps());
    Tile h = x * r;
    if (norm.getRoundBeforeWeight()) {
      Type type = getElementTypeOrSelf(norm.getInput());
      h = h.narrow(type);
      if (h.isPaired() && norm.getWeight() && !norm.getBias() &&
          norm.getOffset() == 0 &&
          getElementTypeOrSelf(norm.getWeight()) == type &&
          getElementTypeOrSelf(norm.getOutput()) == type)
        return {h * raw(norm.getWeightMutable()[0]), r};
      h = h.widen();
    }
    return {affine(h, weight(norm.getWeightMutable(), norm.getOffset()),
                   in(norm.getBiasMutable())),
            r};
  }

  Results apply(LayerNormOp norm) {
    Tile x = in(norm.getInputMutable());
    Tile mu = mean(x), centred = x - mu;
    Tile r = rsqrt(mean(centred, centred) + norm.getEps());
    return {affine(centred * r, in(norm.getWeightMutable()),
                   in(norm.getBiasMutable())),
            mu, r};
  }

  Results apply(RmsNormBackwardOp norm) {
    Tile r = in(norm.getRstdMutable()), h = in(norm.getInputMutable()) * r;
    Tile dy = in(norm.getOutputGradMutable());
    Tile g = affine(dy, weight(norm.getWeightMutable(), norm.getOffset()));
    return {r * h.fma(-mean(g, h, norm.getGroup()), g), Tile()};
  }

  Results apply(LayerNormBackwardOp norm) {
    Tile r = in(norm.getRstdMutable());
    Tile h = (in(norm.getInputMutable()) - in(norm.getMeanMutable())) * r;
    Tile dy = in(norm.getOutputGradMutable());
    Tile g = affine(dy, in(norm.getWeightMutable()));
    Tile centred = g - mean(g);
    return {r * h.fma(-mean(g, h), centred), Tile()};
  }

  //===--------------------------------------------------------------------===//
  // Gated activations
  //===--------------------------------------------------------------------===//

  Results apply(ActivationOp one) {
    return {
        activate(one.getActivation(), in(one.getInputMutable())).value.get()};
  }

  Results apply(ActivationBackwardOp one) {
    return {activate(one.getActivation(), in(one.getInputMutable()))
                .slope.times(in(one.getOutputGradMutable()))};
  }

  Results apply(GatedActOp gated) {
    Activation activation = gated.getActivation();
    Multiplier a =
        activate(activation, limitGate(activation, in(gated.getGateMutable())))
            .value;
    if (activation.roundActivation)
      a = {a.get().round(getElementTypeOrSelf(gated.getType()))};
    return {a.times(limitUp(activation, in(gated.getUpMutable())))};
  }

  Results apply(GatedActBackwardOp gated) {
    Activation activation = gated.getActivation();
    Tile dy = in(gated.getOutputGradMutable());
    Tile g = in(gated.getGateMutable()), u = in(gated.getUpMutable());
    Activated a = activate(activation, limitGate(activation, g));
    Results grads = {a.slope.times(dy * limitUp(activation, u)),
                     a.value.times(dy)};
    if (activation.hasLimit())
      for (auto [grad, x] : llvm::zip(grads, Results{g, u.abs()}))
        grad =
            grad *
            indicate(x.compare(arith::CmpFPredicate::OLE, activation.limit), x);
    return grads;
  }

  //===--------------------------------------------------------------------===//
  // Quantization
  //===--------------------------------------------------------------------===//

  Results apply(QuantizeOp quantize) {
    Tile x = raw(quantize.getInputMutable());
    // Widening x again takes fewer registers than keeping a sibling's f32.
    if (llvm::any_of(Value(x).getUsers(), llvm::IsaPred<arith::ExtFOp>))
      x = {b, tile::PinOp::create(b, x)};
    Pair block = place({quantize.getBlock().rows, quantize.getBlock().columns});
    auto getAmax = [&](Tile terms) {
      return body.reduce(body.getTerms(Combiner::AbsMax, terms, {}, block));
    };
    Reach reach = quantize.getZero() ? Reach{getAmax(x.widen().max(0.0F)),
                                             getAmax(x.widen().min(0.0F))}
                                     : Reach{getAmax(x)};
    reach.global = in(quantize.getGlobalMutable());
    return lowering::quantize(b, x, reach, quantize.getRecipe(),
                              op->getResultTypes());
  }

  Results apply(PartialAmaxOp partial) {
    body.onPartial(op, body.getTerms(Combiner::AbsMax,
                                     raw(partial.getInputMutable()), {},
                                     {kAll, kAll}));
    return {Tile()};
  }

  Results apply(QuantizeByOp quantize) {
    Value amax = tile::ReduceOp::create(
        b, tile::getTileType({}, b.getF32Type()), Combiner::AbsMax,
        body.getWhole(quantize.getPartials()), Value(), IntegerAttr(),
        IntegerAttr());
    return lowering::quantize(b, raw(quantize.getInputMutable()), {{b, amax}},
                              quantize.getRecipe(), op->getResultTypes());
  }

  Results apply(QuantizeStaticOp quantize) {
    Tile x = in(quantize.getInputMutable()), s = in(quantize.getScaleMutable());
    return {quantize.getReciprocal()
                ? x * invert(s)
                : divideForCode(b, x, s, /*bounded=*/false)};
  }

  Results apply(DequantizeOp codes) {
    Tile q = in(codes.getInputMutable()), s = in(codes.getScalesMutable());
    if (Tile z = in(codes.getZeroMutable()))
      q = q - z;
    else if (int usual =
                 getInfo(codes.getInput().getType()).getDefaultZeroPoint())
      q = q - static_cast<float>(usual);
    Tile g = in(codes.getGlobalMutable());
    if (g)
      s = s * g;
    return {q * (isFP8(codes.getType()) ? s.infinityToNaN() : s)};
  }

  //===--------------------------------------------------------------------===//
  // Sums and products
  //===--------------------------------------------------------------------===//

  Results apply(SumRowsOp sums) {
    return {body.reduce(body.getTerms(Combiner::Add, in(sums.getInputMutable()),
                                      {}, place({kAll, 1})))};
  }

  Results apply(PartialSumsOp sums) {
    Tile h = in(sums.getXMutable());
    if (sums.getMean())
      h = h - in(sums.getMeanMutable());
    if (h)
      h = h * in(sums.getRstdMutable());
    body.onPartial(op, body.getTerms(Combiner::Add, in(sums.getInputMutable()),
                                     h, place({kAll, 1})));
    return {Tile()};
  }

  Results apply(MatmulOp) { return {{b, body.sums.at(op)}}; }
  Results apply(ScaledMatmulOp) { return scaleSums(); }
  Results apply(DecodingMatmulOp) { return scaleSums(); }

  /// The skeleton has applied the scales that change along K.
  Results scaleSums() {
    Tile y(b, body.sums.at(op));
    for (int side : {0, 1})
      if (OpOperand *scale = cast<ProductOpInterface>(op).getSide(side).scales;
          scale && body.getDomain().getPlacement(*scale))
        y = y * in(*scale);
    return {y};
  }

  Results apply(RouteOp op) {
    Tile logits = raw(op.getLogitsMutable()).broadcast(body.getLayout({1, 1}));
    auto [ids, weights] =
        route(b, op.getRouting(), op.getLogits().getType().getShape().back(),
              logits, in(op.getBiasMutable()));
    return {ids, weights};
  }

  Results apply(CombineOp op) { return {combineSlots(body, op)}; }
  Results apply(RopeOp rope) { return {applyRope(body, rope)}; }
  Results apply(SplitOp split) { return applySplit(body, split); }
  Results apply(ConcatOp) { return Results(body.getLookedUp(op)); }
  Results apply(RepeatOp) { return Results(body.getLookedUp(op)); }

  Results apply(CopyOp copy) {
    Tile x = raw(copy.getInputMutable());
    if (x.getElementType() == getElementTypeOrSelf(copy.getType()))
      return {x};
    return {x.widen() -
            static_cast<float>(getInfo(copy.getType()).getDefaultZeroPoint())};
  }

private:
  /// An operand as it is stored.
  Tile raw(OpOperand &operand) { return body.get(operand); }
  /// In f32; null if the op lacks it.
  Tile in(const MutableOperandRange &operand) {
    return operand.empty() ? Tile() : raw(operand[0]).widen();
  }

  Pair place(Pair block) { return body.getDomain().place(op, {block}).block; }

  /// Of x, or of x·y, over each row or group.
  Tile mean(Tile x, Tile y = {}, std::optional<int64_t> group = {}) {
    Pair block = place({1, group.value_or(kAll)});
    Tile sum = body.reduce(body.getTerms(Combiner::Add, x, y, block));
    Tile count = body.count(block, !body.getDomain().place(op, {}).transposed);
    // A plain mean is subtracted from x, so that of equal values must be exact.
    return y ? sum * invert(count) : sum / count;
  }

  static Tile invert(Tile x) { return x.like(1.0F) / x; }
  static Tile rsqrt(Tile x) { return x.approximate(tile::Function::Rsqrt); }

  Tile weight(const MutableOperandRange &operand, float offset) {
    Tile w = in(operand);
    return w && offset != 0 ? w + offset : w;
  }

  static Tile affine(Tile h, Tile w, Tile bias = {}) {
    if (w && bias)
      return h.fma(w, bias);
    return w ? h * w : bias ? h + bias : h;
  }

  static Tile limitGate(const Activation &activation, Tile g) {
    return activation.hasLimit() ? g.min(activation.limit) : g;
  }

  static Tile limitUp(const Activation &activation, Tile u) {
    if (activation.hasLimit())
      u = u.min(activation.limit).max(-activation.limit);
    return activation.upOffset != 0 ? u + activation.upOffset : u;
  }

  Body &body;
  lowering::Builder &b;
  Operation *op;
};

} // namespace

static Results round(Operation *op, Results results) {
  results.resize(op->getNumResults());
  for (auto [result, type] : llvm::zip(results, op->getResultTypes()))
    if (result)
      result = result.narrow(getElementTypeOrSelf(type));
  return results;
}

Results lowering::applyElementwise(lowering::Builder &b, Operation *op,
                                   ArrayRef<Tile> operands) {
  if (isa<arith::SelectOp>(op))
    return {operands[0].select(operands[1], operands[2])};
  Results wide =
      llvm::map_to_vector(operands, [](Tile x) { return x.widen(); });
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return round(op, wide);
  // This takes the least normal f16 to the least normal f32.
  if (isa<math::IsNormalOp>(op) && operands[0].getElementType().isF16())
    wide[0] = wide[0] * 0x1p-112F;

  Values aligned = Tile::align(wide);
  SmallVector<Type> types;
  for (Type type : op->getResultTypes()) {
    Type element = getElementTypeOrSelf(type);
    types.push_back(
        tile::getTileType(tile::getLayout(aligned.front()),
                          element.isInteger() ? element : b.getF32Type()));
  }
  Operation *scalar = b.create(b.getLoc(), op->getName().getIdentifier(),
                               aligned, types, op->getAttrs());
  return round(op, llvm::map_to_vector(scalar->getResults(),
                                       [&](Value x) { return Tile(b, x); }));
}

Results lowering::applyFormula(Body &body, Operation *op) {
  return TypeSwitch<Operation *, Results>(op)
      .Case<RmsNormOp, LayerNormOp, RmsNormBackwardOp, LayerNormBackwardOp,
            GatedActOp, GatedActBackwardOp, QuantizeOp, PartialAmaxOp,
            QuantizeByOp, QuantizeStaticOp, DequantizeOp, SumRowsOp,
            PartialSumsOp, MatmulOp, DecodingMatmulOp, ScaledMatmulOp, RouteOp,
            CombineOp, CopyOp, ActivationOp, ActivationBackwardOp, RopeOp,
            SplitOp, ConcatOp, RepeatOp>([&](auto known) {
        return round(op, Formulas(body, op).apply(known));
      })
      .Default([&](Operation *) {
        Results operands;
        for (OpOperand &operand : op->getOpOperands())
          operands.push_back(body.get(operand));
        return applyElementwise(body.getBuilder(), op, operands);
      });
}
