//===- WideProducts.cpp - Products of f32 on the tensor cores -------------===//
//
// An f32 is the exact sum of three bf16, each 2^8 times smaller than the last,
// and an f16 of two. The product of terms i and j is exact in f32, and lies
// below f32's last bit unless i + j < 3.
//
//===----------------------------------------------------------------------===//

#include "WideProducts.h"

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static constexpr size_t kTerms = 3;

static Value skipWidening(Value value) {
  auto widened = value.getDefiningOp<arith::ExtFOp>();
  return widened &&
                 hasElements(widened.getIn().getType(), &ElementInfo::isFloat)
             ? widened.getIn()
             : value;
}

static Value convert(ImplicitLocOpBuilder &b, Value value, Type element) {
  Type type = cast<ShapedType>(value.getType()).clone(element);
  if (type == value.getType())
    return value;
  if (element.isF32())
    return arith::ExtFOp::create(b, type, value);
  return arith::TruncFOp::create(b, type, value);
}

/// The largest first.
static SmallVector<Value> cutIntoTerms(ImplicitLocOpBuilder &b, Value value) {
  Type element = getElementTypeOrSelf(value);
  if (element.isBF16())
    return {value};
  SmallVector<Value> terms;
  Value rest = convert(b, value, b.getF32Type());
  for (size_t left = element.isF16() ? 1 : kTerms - 1; left > 0; --left) {
    terms.push_back(convert(b, rest, b.getBF16Type()));
    rest = arith::SubFOp::create(b, rest,
                                 convert(b, terms.back(), b.getF32Type()));
  }
  terms.push_back(convert(b, rest, b.getBF16Type()));
  return terms;
}

static Value narrow(MatmulOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto multiply = [&](Type type, Value lhs, Value rhs) {
    auto product = MatmulOp::create(b, type, lhs, rhs);
    product->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return product;
  };
  Value lhs = skipWidening(op.getLhs()), rhs = skipWidening(op.getRhs());
  if (Type element = getElementTypeOrSelf(lhs);
      !element.isF32() && element == getElementTypeOrSelf(rhs))
    return multiply(op.getType(), lhs, rhs);

  // A term is no value of the program's, and its location says so.
  b.setLoc(NameLoc::get(b.getStringAttr("a term"), op.getLoc()));
  SmallVector<Value> left = cutIntoTerms(b, lhs), right = cutIntoTerms(b, rhs);
  Value sum;
  for (size_t i = left.size(); i-- > 0;) {
    for (size_t j = std::min(right.size(), kTerms - i); j-- > 0;) {
      Value term =
          multiply(op.getType().clone(b.getF32Type()), left[i], right[j]);
      sum = sum ? arith::AddFOp::create(b, sum, term) : term;
    }
  }
  return convert(b, sum, op.getType().getElementType());
}

void kernel::narrowProducts(mlir::Block &body) {
  for (auto op : llvm::make_early_inc_range(body.getOps<MatmulOp>())) {
    if (!op.isWide())
      continue;
    op.replaceAllUsesWith(narrow(op));
    op.erase();
  }
}
