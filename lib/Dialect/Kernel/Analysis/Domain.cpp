//===- Domain.cpp - Laying a set of ops over one matrix of points ---------===//

#include "kiln/Dialect/Kernel/Analysis/Domain.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"

#include <set>

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;
using llvm::createStringError;

static ArrayRef<int64_t> getShape(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type ? type.getShape() : ArrayRef<int64_t>();
}

/// The product of `sizes`, of which a `?` is ceil(m / divisor).
static Extent multiply(ArrayRef<int64_t> sizes, int64_t divisor) {
  Extent extent;
  for (int64_t size : sizes) {
    if (ShapedType::isDynamic(size))
      extent.divisor = std::max<int64_t>(divisor, 1);
    else
      extent.size *= size;
  }
  return extent;
}

std::array<Extent, 2> kernel::getMatrix(Value value, int64_t divisor) {
  ArrayRef<int64_t> shape = getShape(value);
  size_t leading = shape.empty() ? 0 : shape.size() - 1;
  return {multiply(shape.take_front(leading), divisor),
          multiply(shape.drop_front(leading), divisor)};
}

bool kernel::isFolded(Value value, Placement placement) {
  return placement.isVector() &&
         !llvm::is_contained(getMatrix(value), Extent());
}

SmallVector<Value> kernel::lookThroughFreeOps(ValueRange values) {
  llvm::SetVector<Value> seen(values.begin(), values.end());
  SmallVector<Value> found;
  for (size_t i = 0; i < seen.size(); ++i) {
    Operation *op = seen[i].getDefiningOp();
    if (op && isFree(op))
      seen.insert_range(op->getOperands());
    else
      found.push_back(seen[i]);
  }
  return found;
}

ProductOperands::ProductOperands(Operation *op) {
  auto product = cast<ProductOpInterface>(op);
  promotes = product.promotesSums();
  for (int i : {0, 1}) {
    ProductSide side = product.getSide(i);
    values[i] = skipTransposes(side.matrix->get());
    if (!side.scales)
      continue;
    scales[i] = skipTransposes(side.scales->get());
    blocks[i] = Pair{side.block.rows, side.block.columns};
  }

  auto decoding = dyn_cast<DecodingMatmulOp>(op);
  if (!decoding)
    return;
  auto getType = [](Value value) { return getInfo(value.getType()).type; };
  scales[1] = skipTransposes(decoding.getScales());
  blocks[1].reset();
  encoding = {.code = getType(decoding.getCodes()),
              .weight = getInfo(decoding.getWeightType()).type,
              .block = {decoding.getBlock().columns, decoding.getBlock().rows},
              .scales = {getType(decoding.getScales())}};
  if (decoding.getZero()) {
    zeros = skipTransposes(decoding.getZero());
    encoding->zeros = {getType(decoding.getZero())};
  }
  if (decoding.getGlobal()) {
    globalScale = skipTransposes(decoding.getGlobal());
    encoding->hasGlobalScale = true;
  }
}

Format ProductOperands::getFormat(int side) const {
  auto getBits = [](MatrixSource source) {
    return getInfo(source.value.getType()).bits;
  };
  Format format = {getBits(values[side])};
  if (blocks[side])
    format.scales = Scales{*blocks[side], getBits(scales[side])};
  if (side == 1)
    format.encoding = encoding;
  return format;
}

//===----------------------------------------------------------------------===//
// Placements
//===----------------------------------------------------------------------===//

/// A block that reaches across its dimension is all of it. Only a product's
/// sums keep a register for each point even where there is a single row.
Placement Domain::normalize(Placement placement) const {
  for (int dim : {0, 1})
    if (!extents[dim].isDynamic() &&
        placement.block[dim] >= extents[dim].size &&
        (placement.block[dim] > 1 || !hasProducts))
      placement.block[dim] = kAll;
  return placement;
}

Placement Domain::compose(Placement frame, Placement local) const {
  frame.layers = local.layers;
  if (local.isFull() && !local.run)
    return frame;
  Placement placement = frame.transposed ? local.flip() : local;
  if (frame.pitch > 1) {
    placement.pitch = frame.pitch;
    for (int dim : {0, 1})
      if (placement.block[dim] != kAll && frame.block[dim] != kAll)
        placement.block[dim] *= frame.block[dim];
  }
  return normalize(placement);
}

Placement Domain::place(Operation *op, Placement local) const {
  return compose(*members.find(op)->second.frame, local);
}

std::optional<Placement> Domain::getPlacement(OpOperand &operand) const {
  const Member &member = members.find(operand.getOwner())->second;
  if (auto local = member.footprint.operands[operand.getOperandNumber()])
    return compose(*member.frame, *local);
  return std::nullopt;
}

Placement Domain::getPlacement(OpResult result) const {
  const Member &member = members.find(result.getOwner())->second;
  return compose(*member.frame,
                 member.footprint.results[result.getResultNumber()]);
}

std::optional<Placement> Domain::getPlacement(OpOperand &operand,
                                              Placement result) const {
  Extent size = multiply(getShape(operand.get()), 1);
  if (size == Extent())
    return Placement{.block = {kAll, kAll}, .isScale = result.isScale};
  auto view = dyn_cast<ViewOpInterface>(operand.getOwner());
  if (!view)
    return result;
  if (isFolded(view->getResult(0), result))
    return std::nullopt;
  return view.placeInput(result);
}

void Domain::setDivisor(int64_t divisor) {
  for (Extent *extent : {&extents[0], &extents[1], &k})
    if (extent->isDynamic())
      extent->divisor = divisor;
  for (Domain &section : sections)
    section.setDivisor(divisor);
}

int64_t Domain::getDivisor() const {
  return std::max(
      {extents[0].divisor, extents[1].divisor, k.divisor, int64_t{1}});
}

void Domain::transpose() {
  std::swap(extents[0], extents[1]);
  for (auto &[op, member] : members) {
    member.frame = member.frame->flip();
    for (Source &source : member.sources)
      source.placement = source.placement.flip();
  }
}

SmallVector<Operation *> Domain::getProducts() const {
  return llvm::filter_to_vector(getOps(), isProduct);
}

bool Domain::isNeededOutside(Value result) const {
  // Depth first, since the first path usually settles it.
  SmallVector<OpOperand *> path;
  DenseSet<Operation *> seen;
  auto enter = [&](Value value) {
    if (!value.use_empty())
      path.push_back(&*value.use_begin());
  };
  enter(result);
  while (!path.empty()) {
    OpOperand *use = path.pop_back_val();
    if (auto *next = use->getNextOperandUsingThisValue())
      path.push_back(static_cast<OpOperand *>(next));
    Operation *user = use->getOwner();
    if (!isFree(user) && !members.contains(user))
      return true;
    if (isFree(user) && seen.insert(user).second)
      llvm::for_each(user->getResults(), enter);
  }
  return false;
}

Problem Domain::getProblem() const {
  if (!sections.empty()) {
    auto all = llvm::map_range(sections, std::mem_fn(&Domain::getProblem));
    return Problem::join({all.begin(), all.end()});
  }
  Problem problem;
  problem.extents = extents;
  auto addBlock = [&](Pair block) {
    if (!llvm::is_contained(problem.blocks, block))
      problem.blocks.push_back(block);
  };
  for (const auto &[op, member] : members) {
    for (const Source &source : member.sources)
      addBlock(source.placement.block);
    for (OpResult result : op->getResults())
      addBlock(getPlacement(result).block);
    for (const Footprint::Reduction &local : member.footprint.reductions) {
      Reduction &reduction = problem.reductions.emplace_back(
          Reduction{place(op, {local.block}).block, local.isSum, local.isGroup,
                    local.picks, local.distance});
      if (local.distance) {
        reduction.dim = !member.frame->transposed;
        reduction.elementBytes =
            toBytes(getElementTypeOrSelf(member.footprint.points));
      }
      addBlock(reduction.block);
    }
    if (member.footprint.parts) {
      Placement partial = member.footprint.results[0];
      problem.parts = member.footprint.parts;
      problem.partialBlock =
          (member.frame->transposed ? partial.flip() : partial).block;
    }
    if (member.footprint.ranks)
      problem.ranksAlong[!member.frame->transposed] = true;
    if (member.frame->isFull())
      problem.work += member.footprint.work;
    else if (member.frame->pitch > 1 && !member.frame->isScale)
      problem.work += member.footprint.work / member.frame->pitch;
  }

  for (Operation *product : getProducts()) {
    ProductOperands operands(product);
    if (!problem.products)
      problem.products =
          Products{k, {operands.getFormat(0)}, {}, operands.promotes};
    problem.products->rhs.push_back({operands.getFormat(1)});
  }
  return problem;
}

//===----------------------------------------------------------------------===//
// Analysis
//===----------------------------------------------------------------------===//

namespace kiln::kernel {

/// Starts from the op with the most points, and gives each neighbour in turn
/// the frame that agrees with the ops already placed.
class DomainBuilder {
public:
  DomainBuilder(const Domain::Roster &roster, DivisorOf divisorOf)
      : divisorOf(divisorOf) {
    for (Operation *op : roster.ops) {
      Footprint footprint = getFootprint(op);
      for (int64_t i = footprint.pieces; i-- > 0;) {
        if (llvm::is_contained(roster.pieces, &op->getOpOperand(i)))
          footprint.points = op->getOperand(i);
        else
          footprint.operands[i].reset();
      }
      domain.members.insert({op, {std::move(footprint)}});
    }
  }

  llvm::Expected<Domain> build() {
    if (llvm::Error error = link())
      return error;
    Operation *root =
        *llvm::max_element(domain.getOps(), [&](Operation *a, Operation *b) {
          return getRank(a) < getRank(b);
        });
    Value points = domain.members[root].footprint.points;
    domain.extents = getMatrix(points, divisorOf(points));
    domain.hasProducts = isProduct(root);

    llvm::SetVector<Operation *> order;
    auto rest = domain.getOps().begin();
    order.insert(root);
    for (size_t i = 0; i < domain.members.size(); ++i) {
      while (i == order.size())
        order.insert(*rest++);
      if (!chooseFrame(order[i]))
        return createStringError("their tensors do not line up point by point");
      order.insert_range(neighbours[order[i]]);
    }
    if (llvm::Error error = checkProducts())
      return error;
    if (llvm::Error error = checkPartials())
      return error;
    return std::move(domain);
  }

private:
  std::tuple<bool, double, bool> getRank(Operation *op) {
    const Footprint &footprint = domain.members[op].footprint;
    Extent size =
        multiply(getShape(footprint.points), divisorOf(footprint.points));
    double points = static_cast<double>(size.size) *
                    (size.isDynamic() ? 0x1p40 / size.divisor : 1);
    return {isProduct(op), points, !footprint.isPointwise};
  }

  Domain::Member *getProducer(Value value) {
    auto *entry = domain.members.find(value.getDefiningOp());
    return entry == domain.members.end() ? nullptr : &entry->second;
  }

  llvm::Error link() {
    for (auto &[op, member] : domain.members) {
      for (auto [operand, local] :
           llvm::zip(op->getOperands(), member.footprint.operands)) {
        for (Value source : lookThroughFreeOps(operand)) {
          Domain::Member *producer = getProducer(source);
          if (!producer)
            continue;
          if (producer->footprint.parts)
            return createStringError("a reduction over all rows is not "
                                     "complete until its launch ends");
          if (producer->footprint.pieces)
            return createStringError("joined tensors meet only in memory");
          if (producer->footprint.results.front().run)
            return createStringError("these parts are apart only in memory");
          if (!local && !isProduct(op) && !member.footprint.lookups.empty())
            return createStringError("this operand is looked up in memory");
          if (!local)
            return createStringError("a product would compute its operand "
                                     "again for every tile");
          neighbours[op].push_back(source.getDefiningOp());
          neighbours[source.getDefiningOp()].push_back(op);
        }
      }
    }
    return llvm::Error::success();
  }

  /// Whether `value` has one element for each block of `placement`.
  bool fits(Value value, Placement placement) {
    int64_t divisor = divisorOf(value);
    if (placement.period)
      return multiply(getShape(value), divisor) == Extent{placement.period};
    std::array<Extent, 2> view;
    for (int dim : {0, 1}) {
      Extent extent = domain.extents[dim];
      int64_t side = placement.block[dim];
      if (side == kAll)
        extent = {std::max<int64_t>(placement.slots[dim], 1)};
      else if (extent.isDynamic())
        extent.divisor *= side;
      else
        extent.size = ceilDiv(extent.size, side);
      if (!divisor && extent.isDynamic())
        extent.divisor = 1;
      view[dim != placement.transposed] = extent;
    }
    if (!placement.isVector())
      return getMatrix(value, divisor) == view;
    return multiply(getShape(value), divisor) == view[view[0] == Extent()];
  }

  std::optional<SmallVector<Source>> trace(Operation *op) {
    SmallVector<Source> pending, sources;
    for (OpOperand &operand : llvm::reverse(op->getOpOperands()))
      if (std::optional<Placement> placement = domain.getPlacement(operand))
        pending.push_back({operand.get(), *placement});

    std::set<std::tuple<void *, Pair, bool, Columns, Pair>> seen;
    while (!pending.empty()) {
      auto [value, placement] = pending.pop_back_val();
      if (!seen.emplace(value.getAsOpaquePointer(), placement.block,
                        placement.transposed, placement.columns,
                        placement.slots)
               .second)
        continue;
      Operation *producer = value.getDefiningOp();
      if (!producer || !isFree(producer)) {
        sources.push_back({value, placement});
        continue;
      }
      for (OpOperand &operand : producer->getOpOperands()) {
        std::optional<Placement> inner =
            domain.getPlacement(operand, placement);
        if (!inner)
          return std::nullopt;
        pending.push_back({operand.get(), *inner});
      }
    }
    return sources;
  }

  /// Whether `op` finds the results of placed ops where it needs them.
  bool agreesWithProducers(Operation *op) {
    return llvm::all_of(domain.members[op].sources, [&](const Source &source) {
      Domain::Member *producer = getProducer(source.value);
      return !producer || !producer->frame ||
             source.placement.matches(
                 domain.getPlacement(cast<OpResult>(source.value)));
    });
  }

  /// With `op` at `frame`: how many of its loads others make too.
  std::optional<int64_t> tryFrame(Operation *op, Placement frame) {
    Domain::Member &member = domain.members[op];
    member.frame = frame;
    std::optional<SmallVector<Source>> sources = trace(op);
    auto isTurnedStack = [](const Source &source) {
      return source.placement.layers && source.placement.transposed;
    };
    if (!sources || llvm::any_of(*sources, isTurnedStack) ||
        !fits(member.footprint.points, frame))
      return std::nullopt;
    for (int64_t i = 0; i < member.footprint.pieces; ++i)
      if (member.footprint.operands[i] && !fits(op->getOperand(i), frame))
        return std::nullopt;
    // Any tensor of as many elements fits a single row or column, but the op's
    // blocks do not.
    if (!member.footprint.isPointwise) {
      std::array<Extent, 2> matrix = getMatrix(member.footprint.points, 1);
      for (int dim : {0, 1})
        if ((matrix[dim != frame.transposed] == Extent()) !=
            (domain.extents[dim] == Extent()))
          return std::nullopt;
    }
    member.sources = std::move(*sources);
    if (!agreesWithProducers(op) ||
        !llvm::all_of(neighbours[op], [&](Operation *neighbour) {
          return agreesWithProducers(neighbour);
        }))
      return std::nullopt;
    return llvm::count_if(member.sources, [&](const Source &source) {
      auto load = loads.find(source.value);
      return load != loads.end() && load->second.matches(source.placement);
    });
  }

  /// Whether an op can also work on one of the interleaved parts of the points.
  static bool takesPitch(Operation *op, const Footprint &footprint) {
    return !isProduct(op) && !footprint.parts && !footprint.ranks &&
           footprint.lookups.empty() && !footprint.results.front().run &&
           llvm::none_of(footprint.reductions, [](const auto &reduction) {
             return reduction.isSum || reduction.isGroup;
           });
  }

  bool chooseFrame(Operation *op) {
    SmallVector<Placement> frames = {domain.normalize({})};
    const Footprint &footprint = domain.members[op].footprint;
    if (footprint.isPointwise || takesPitch(op, footprint)) {
      for (Operation *neighbour : neighbours[op]) {
        if (!domain.members[neighbour].frame)
          continue;
        for (const Source &source : domain.getSources(neighbour))
          if (source.value.getDefiningOp() == op)
            frames.push_back(source.placement);
        for (OpResult result : neighbour->getResults())
          frames.push_back(domain.getPlacement(result));
      }
    }
    if (!footprint.isPointwise)
      frames.erase(std::remove_if(frames.begin() + 1, frames.end(),
                                  [](const Placement &frame) {
                                    return frame.pitch == 1 || frame.isScale;
                                  }),
                   frames.end());
    // A part's neighbours know nothing of where it is scattered to.
    for (Placement &frame : frames)
      frame.run = 0;

    std::optional<Placement> best;
    int64_t mostShared = -1;
    for (Placement frame : frames) {
      for (int turn = 0; turn < (isProduct(op) ? 1 : 2); ++turn) {
        if (std::optional<int64_t> shared = tryFrame(op, frame);
            shared > mostShared) {
          mostShared = *shared;
          best = frame;
        }
        frame.transposed = !frame.transposed;
      }
    }
    if (!best)
      return false;
    (void)tryFrame(op, *best);
    for (const Source &source : domain.getSources(op))
      loads.try_emplace(source.value, source.placement);
    return true;
  }

  llvm::Error checkProducts() {
    SmallVector<Operation *> products = domain.getProducts();
    if (products.empty())
      return llvm::Error::success();
    Value lhs = cast<ProductOpInterface>(products[0]).getSide(0).matrix->get();
    domain.k = getMatrix(lhs, divisorOf(lhs))[1];
    if (llvm::any_of(domain.getOps(), llvm::IsaPred<CombineOp>))
      return createStringError("a product's sums leave no registers for the "
                               "results of experts");
    if (products.size() > 2)
      return createStringError("a tile's registers hold at most two products");

    ProductOperands first(products.front()), last(products.back());
    if (first.values[0] != last.values[0] ||
        first.scales[0] != last.scales[0] || first.blocks[0] != last.blocks[0])
      return createStringError("the products do not share their left operand");
    if (first.promotes != last.promotes ||
        getElementTypeOrSelf(first.values[1].value) !=
            getElementTypeOrSelf(last.values[1].value))
      return createStringError("the products differ in type or accumulation");
    return llvm::Error::success();
  }

  llvm::Error checkPartials() {
    std::set<std::tuple<int64_t, Pair, bool>> kinds;
    for (auto &[op, member] : domain.members) {
      if (!member.footprint.parts)
        continue;
      Pair block = member.footprint.results[0].block;
      kinds.emplace(member.footprint.parts, block,
                    block[0] != block[1] && member.frame->transposed);
    }
    if (kinds.size() > 1)
      return createStringError("their partial results need different grids");
    return llvm::Error::success();
  }

  DivisorOf divisorOf;
  Domain domain;
  DenseMap<Operation *, SmallVector<Operation *>> neighbours;
  DenseMap<Value, Placement> loads;
};

} // namespace kiln::kernel

llvm::Expected<Domain> Domain::analyze(ArrayRef<Operation *> ops,
                                       DivisorOf divisorOf) {
  Roster roster = {SmallVector<Operation *>(ops)};
  for (Operation *op : ops)
    for (int64_t i = 0, pieces = getFootprint(op).pieces; i < pieces; ++i)
      roster.pieces.push_back(&op->getOpOperand(i));
  return analyze(roster, divisorOf);
}

llvm::Expected<Domain> Domain::analyze(const Roster &roster,
                                       DivisorOf divisorOf) {
  return DomainBuilder(roster, divisorOf).build();
}
