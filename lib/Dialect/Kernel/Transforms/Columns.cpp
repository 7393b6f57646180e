//===- Columns.cpp - Dissolving splits and concats ------------------------===//
//
// Neither op computes anything, so each moves to where it is only an address.
// A split rises towards the arguments, and cuts the ops on its way:
//
//   q, k = split(x·w + b)     becomes     q = x·w[:, :n] + b[:n]
//                                         k = x·w[:, n:] + b[n:]
//
// So a joined weight and separate ones are the same program from here on. A
// concat sinks towards the results in the same way. An interleaved split sinks
// too, since its parts are best told apart in registers.
//
//===----------------------------------------------------------------------===//

#include "Cutting.h"
#include "Fusion.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Each op on the way becomes one for each part, so the way is bounded.
static constexpr int64_t kLongestWay = 16;

static PartWidths getWidths(ValueRange parts) {
  return llvm::map_to_vector(parts, getWidth);
}

static SplitOp asPlainSplit(Operation *op) {
  auto split = dyn_cast_if_present<SplitOp>(op);
  return split && !split.getInterleaved() ? split : SplitOp();
}

static bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

static SmallVector<Operation *> listOps(mlir::Block &body) {
  return llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
}

namespace {
/// What a split would meet if it rose from a value.
class Prospects {
public:
  explicit Prospects(mlir::Block &body) {
    for (Operation &op : body)
      add(&op);
  }

  /// For an op that follows its operands' own.
  void add(Operation *op) {
    Prospect &own = all[op];
    if (isa<ConcatOp>(op) || isProduct(op)) {
      own = {true, isProduct(op), 0};
      return;
    }
    if (op->getNumResults() == 1 && isTurnedArgument(op->getResult(0))) {
      own = {.dissolves = true};
      return;
    }
    if (asPlainSplit(op)) {
      own = get(op->getOperand(0));
      return;
    }
    std::optional<Cutting> cutting = Cutting::get(op);
    if (!cutting)
      return;
    Prospect joint = {true, false, 0};
    for (OpOperand &operand : op->getOpOperands()) {
      if (!cutting->getSide(operand))
        continue;
      Prospect one = get(operand.get());
      joint = {joint.dissolves && one.dissolves,
               joint.meetsProduct || one.meetsProduct,
               std::max(joint.way, one.way + 1)};
    }
    if (joint.way <= kLongestWay || isFree(op))
      own = joint;
  }

  /// A split that would only stop at an earlier op, such as a norm of whole
  /// rows, is better left where it is: it then fuses with all of them.
  bool isWorthCutting(Value value) const {
    return get(value).dissolves || get(value).meetsProduct;
  }

private:
  struct Prospect {
    bool dissolves = false, meetsProduct = false;
    int64_t way = 0;
  };

  Prospect get(Value value) const {
    Operation *op = value.getDefiningOp();
    return op ? all.lookup(op) : Prospect{.dissolves = true};
  }

  DenseMap<Operation *, Prospect> all;
};
} // namespace

//===----------------------------------------------------------------------===//
// Sinking
//===----------------------------------------------------------------------===//

/// Whether `value` is an argument, or will be a slice of one.
static bool liesInMemory(Value value) {
  while (asPlainSplit(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return isa<BlockArgument>(value) || value.getDefiningOp<SliceOp>();
}

static void flatten(ConcatOp outer) {
  SmallVector<Value> parts;
  for (Value part : outer.getParts()) {
    if (auto inner = part.getDefiningOp<ConcatOp>())
      llvm::append_range(parts, inner.getParts());
    else
      parts.push_back(part);
  }
  if (std::ssize(parts) <= kMaxParts)
    outer->setOperands(parts);
}

/// op(concat(a, b)) is concat(op(a), op(b)), which fuse with a's and b's
/// producers. `ways` says how far each concat has come.
static void sinkConcat(Operation *op, Prospects &prospects,
                       DenseMap<Operation *, int64_t> &ways) {
  constexpr size_t mostParts = 8;
  std::optional<Cutting> cutting = Cutting::get(op);
  if (!cutting)
    return;
  ConcatOp joined;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!cutting->getSide(operand))
      continue;
    if (!isProduct(op) && !prospects.isWorthCutting(operand.get()))
      return;
    if (!joined && cutting->getSide(operand) == 1)
      joined = operand.get().getDefiningOp<ConcatOp>();
  }
  if (!joined || joined.getNumOperands() > mostParts ||
      ways.lookup(joined) >= kLongestWay)
    return;
  // Any kernel can read parts from memory, but not as a matrix of weights.
  bool makesWeights =
      isProduct(op) ||
      (isa<DequantizeOp>(op) && llvm::any_of(op->getUsers(), isProduct));
  PartWidths widths = getWidths(joined.getParts());
  if ((!makesWeights && llvm::all_of(joined.getParts(), liesInMemory)) ||
      !cutting->allows(widths))
    return;

  OpBuilder b(op);
  for (auto [result, parts] :
       llvm::zip(op->getResults(), cutting->cut(widths, joined))) {
    if (result.use_empty())
      continue;
    Value whole = concat(b, locate(op, joined), parts);
    result.replaceAllUsesWith(whole);
    prospects.add(whole.getDefiningOp());
    ways[whole.getDefiningOp()] = ways.lookup(joined) + 1;
  }
}

/// If each part of `split` has one user, and these do the same to their own
/// columns: those ops.
static SmallVector<Operation *> findTwins(SplitOp split) {
  SmallVector<Operation *> twins;
  for (Value part : split.getParts()) {
    if (!part.hasOneUse())
      return {};
    twins.push_back(*part.user_begin());
  }
  Operation *first = twins.front();
  std::optional<Cutting> cutting = Cutting::get(first);
  if (!cutting || first->getNumResults() != 1 ||
      getElementTypeOrSelf(first->getResult(0)).isInteger(1) ||
      (!isProduct(first) && cutting->getUnit() > 1))
    return {};
  for (auto [i, twin] : llvm::enumerate(twins)) {
    if (twin->getName() != first->getName() ||
        twin->getAttrDictionary() != first->getAttrDictionary() ||
        twin->getResultTypes() != first->getResultTypes() ||
        twin->getNumOperands() != first->getNumOperands())
      return {};
    for (auto [model, operand] :
         llvm::zip(first->getOpOperands(), twin->getOperands())) {
      auto source = model.get().getDefiningOp<SplitOp>();
      int64_t side = cutting->getSide(model);
      bool isOwnPart = side == 1 && source && source.getInterleaved() &&
                       source.getNumResults() == twins.size() &&
                       operand == source.getResult(i);
      if (!isOwnPart && (side != 0 || operand != model.get()))
        return {};
    }
  }
  return twins;
}

/// Interleaved weights are read as one matrix, and their product is split.
static void sinkInterleaved(Operation *op) {
  for (Value operand : op->getOperands()) {
    auto split = operand.getDefiningOp<SplitOp>();
    if (!split || !split.getInterleaved())
      continue;
    SmallVector<Operation *> twins = findTwins(split);
    if (twins.empty() || llvm::any_of(twins, [&](Operation *twin) {
          return twin->isBeforeInBlock(op);
        }))
      continue;
    OpBuilder b(op);
    Cutting cutting = *Cutting::get(op);
    Operation *whole = b.clone(*op);
    whole->setLoc(locate(op, split));
    for (OpOperand &input : whole->getOpOperands())
      if (cutting.getSide(input))
        input.set(input.get().getDefiningOp()->getOperand(0));
    Value result = whole->getResult(0);
    SmallVector<Type> types(twins.size(), result.getType());
    result.setType(withWidth(result, getWidth(split.getInput())));
    auto later = SplitOp::create(b, whole->getLoc(), types, result,
                                 /*interleaved=*/true);
    for (auto [twin, part] : llvm::zip(twins, later.getParts()))
      twin->getResult(0).replaceAllUsesWith(part);
    return;
  }
}

static void sinkAll(mlir::Block &body) {
  Prospects prospects(body);
  DenseMap<Operation *, int64_t> ways;
  for (Operation *op : listOps(body)) {
    if (op->use_empty())
      continue;
    if (auto joined = dyn_cast<ConcatOp>(op))
      flatten(joined);
    sinkInterleaved(op);
    if (!op->use_empty())
      sinkConcat(op, prospects, ways);
  }
}

//===----------------------------------------------------------------------===//
// Rising
//===----------------------------------------------------------------------===//

static void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

static SmallVector<SplitOp> getSplits(Value value) {
  SmallVector<SplitOp> splits;
  for (Operation *user : value.getUsers())
    if (SplitOp split = asPlainSplit(user))
      splits.push_back(split);
  return splits;
}

/// Whether each use of `value` splits it at `widths`. The function may also
/// return it, if `mayReturn`.
static bool isOnlySplit(Value value, ArrayRef<int64_t> widths,
                        bool mayReturn = false) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    return asPlainSplit(user) ? getWidths(user->getResults()) == widths
                              : mayReturn && isa<func::ReturnOp>(user);
  });
}

/// Each part of a split concat is some of its operands, or pieces of them.
static void cancel(ConcatOp joined, SplitOp later) {
  OpBuilder b(joined);
  Location loc = locate(joined, later);
  PartWidths wanted = getWidths(later.getParts());
  SmallVector<SmallVector<Value>> pieces(wanted.size());
  size_t next = 0;
  for (Value operand : joined.getParts()) {
    PartWidths widths;
    size_t first = next;
    for (int64_t left = getWidth(operand); left > 0; left -= widths.back()) {
      widths.push_back(std::min(left, wanted[next]));
      wanted[next] -= widths.back();
      next += wanted[next] == 0;
    }
    for (auto [i, piece] : llvm::enumerate(split(b, loc, operand, widths)))
      pieces[first + i].push_back(piece);
  }
  replace(later, llvm::map_to_vector(pieces, [&](ArrayRef<Value> some) {
            return concat(b, loc, some);
          }));
}

/// Makes one split of `outer` and those that only cut its parts further.
static void absorbSplits(SplitOp outer) {
  PartWidths widths;
  SmallVector<size_t> counts;
  for (Value part : outer.getParts()) {
    PartWidths own = {getWidth(part)};
    if (SmallVector<SplitOp> inner = getSplits(part);
        !inner.empty() && isOnlySplit(part, getWidths(inner[0].getParts())))
      own = getWidths(inner[0].getParts());
    widths.append(own);
    counts.push_back(own.size());
  }
  if (widths.size() == counts.size() || std::ssize(widths) > kMaxParts)
    return;
  OpBuilder b(outer);
  SmallVector<Value> parts =
      split(b, locate(outer, outer), outer.getInput(), widths);
  ArrayRef<Value> rest = parts;
  for (auto [part, count] : llvm::zip(outer.getParts(), counts)) {
    if (count == 1)
      part.replaceAllUsesWith(rest.front());
    else
      for (SplitOp inner : getSplits(part))
        replace(inner, rest.take_front(count));
    rest = rest.drop_front(count);
  }
  outer.erase();
}

/// split(op(x)) is op on each part of split(x). Nothing is computed twice,
/// unless it is free.
static void raiseSplits(Operation *op) {
  std::optional<Cutting> cutting = Cutting::get(op);
  SmallVector<SplitOp> splits = getSplits(op->getResult(0));
  if (!cutting || splits.empty() || cutting->getSide(op->getOpResult(0)) != 1)
    return;
  if (isFree(op)) {
    for (SplitOp one : splits)
      replace(one, cutting->cut(getWidths(one.getParts()), one).front());
    return;
  }

  PartWidths widths = getWidths(splits.front().getParts());
  if (!cutting->allows(widths))
    return;
  for (OpResult result : op->getResults())
    if (!result.use_empty() &&
        !isOnlySplit(result,
                     Cutting::scale(widths, result, cutting->getSide(result)),
                     /*mayReturn=*/true))
      return;
  Location loc = locate(op, splits.front());
  OpBuilder b(op);
  for (auto [result, parts] :
       llvm::zip(op->getResults(), cutting->cut(widths, splits.front()))) {
    for (SplitOp one : getSplits(result))
      replace(one, parts);
    if (!result.use_empty())
      result.replaceAllUsesWith(concat(b, loc, parts));
  }
}

/// transpose(dequantize(q, s)) is dequantize(transpose(q), transpose(s)), which
/// a split can cut.
static void turnCodes(TransposeOp transpose) {
  auto codes = transpose.getInput().getDefiningOp<DequantizeOp>();
  if (!codes || !codes->hasOneUse() || !transpose.getType().hasStaticShape() ||
      !llvm::all_of(transpose->getUsers(), llvm::IsaPred<MatmulOp, SplitOp>) ||
      !llvm::all_of(codes.getOperands(), llvm::IsaPred<BlockArgument>))
    return;
  OpBuilder b(transpose);
  auto turned = cast<DequantizeOp>(b.clone(*codes));
  b.setInsertionPoint(turned);
  for (OpOperand &operand : turned->getOpOperands()) {
    auto type = cast<RankedTensorType>(operand.get().getType());
    if (type.getNumElements() > 1)
      operand.set(TransposeOp::create(
          b, locate(transpose, transpose),
          type.clone({type.getDimSize(1), type.getDimSize(0)}), operand.get()));
  }
  turned.setBlock(codes.getBlock().transposed());
  turned.getResult().setType(transpose.getType());
  transpose.replaceAllUsesWith(turned.getResult());
}

static void raiseAll(mlir::Block &body) {
  Prospects prospects(body);
  // An op erases only itself and ops after it.
  SmallVector<Operation *> ops = listOps(body);
  for (Operation *op : llvm::reverse(ops)) {
    if (SplitOp split = asPlainSplit(op); split && !op->use_empty()) {
      absorbSplits(split);
      continue;
    }
    if (auto joined = dyn_cast<ConcatOp>(op)) {
      for (SplitOp later : getSplits(joined))
        cancel(joined, later);
    } else if (isFree(op) || prospects.isWorthCutting(op->getResult(0))) {
      raiseSplits(op);
    }
    if (isOpTriviallyDead(op))
      op->erase();
  }
}

//===----------------------------------------------------------------------===//
// What is left
//===----------------------------------------------------------------------===//

/// Readers find their parts where the input lies. Only parts that are results
/// need buffers of their own, which the input's producer can fill.
static void settle(SplitOp split) {
  Value source = split.getInput();
  if (split.getNumResults() == 1)
    return replace(split, source);
  Operation *producer = source.getDefiningOp();
  auto outer = dyn_cast_if_present<SliceOp>(producer);
  bool isComputed = producer && !outer && !isTurnedArgument(source);
  if (split.getInterleaved() ||
      (isComputed &&
       (isFree(producer) || llvm::any_of(split.getParts(), isReturned))))
    return;

  OpBuilder b(split);
  int64_t first = outer ? outer.getFirst() : 0;
  replace(
      split, llvm::map_to_vector(split.getParts(), [&](Value part) -> Value {
        return SliceOp::create(b, split.getLoc(), part.getType(),
                               outer ? outer.getInput() : source,
                               std::exchange(first, first + getWidth(part)));
      }));
}

/// Its users look up parts that lie in memory. Otherwise the parts' producers
/// store them side by side.
static void settle(ConcatOp joined) {
  flatten(joined);
  if (joined.getNumOperands() == 1)
    return replace(joined, joined.getOperand(0));
  if (llvm::all_of(joined.getParts(), liesInMemory) && !isReturned(joined) &&
      llvm::none_of(joined->getUsers(), [](Operation *user) {
        return isProduct(user) || isa<SliceOp>(user);
      }))
    return;
  OpBuilder b(joined);
  replace(joined, JoinOp::create(b, joined.getLoc(), joined.getType(),
                                 joined.getParts())
                      .getResult());
}

/// Kernels address whole bytes.
static LogicalResult checkNarrowCodes(Operation *op) {
  if (!isa<SplitOp, ConcatOp, JoinOp, SliceOp>(op) || op->use_empty() ||
      getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth() >= 8)
    return success();
  auto slice = dyn_cast<SliceOp>(op);
  if (MatrixSource source = skipTransposes(op->getResult(0));
      slice && (slice.getFirst() % 2 == 0 ||
                View(source.value, source.columns).skipsLines()))
    return success();
  return emitError(op->getLoc())
         << "columns of " << getElementTypeOrSelf(op->getResult(0))
         << " can be parted only at whole bytes, or joined and interleaved "
            "only as a GEMM's weights; split or concat the result of "
            "kernel.dequantize instead";
}

LogicalResult kernel::dissolveColumns(func::FuncOp function) {
  mlir::Block &body = function.front();
  if (llvm::none_of(body, llvm::IsaPred<SplitOp, ConcatOp>))
    return success();
  for (auto transpose : llvm::to_vector(body.getOps<TransposeOp>()))
    turnCodes(transpose);
  sinkAll(body);
  eraseDeadOps(function);
  raiseAll(body);
  eraseDeadOps(function);
  for (SplitOp split : llvm::make_early_inc_range(body.getOps<SplitOp>()))
    settle(split);
  for (auto concats = llvm::to_vector(body.getOps<ConcatOp>());
       !concats.empty();)
    settle(concats.pop_back_val());
  eraseDeadOps(function);
  return success(llvm::all_of(
      body, [](Operation &op) { return succeeded(checkNarrowCodes(&op)); }));
}
