//===- Body.cpp - A fusion's ops, on one tile -----------------------------===//

#include "Body.h"

#include "LayerFormulas.h"
#include "Routing.h"
#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Schedule/SumOrder.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using kernel::Placement;
using kernel::Port;

Layout Body::getLayout(Pair block) const {
  return *layout.reduce(
      getBlockInTile(plan.getProblem(), layout.getShape(), block));
}

Layout Body::getLayoutAt(const Placement &placement) const {
  Layout own = getLayout(placement.block);
  return placement.slots[1] ? getSlotLayout(own, placement.slots[1]) : own;
}

/// The part of a buffer that belongs to the tile at hand.
struct Body::Access {
  Layout layout;
  Layout inMemory;
  Value pointer, stride;
  Window window;
};

Body::Access Body::getAccess(const Port &port) {
  Layout own = getLayoutAt(port.placement);
  Access access = {own, own, kernel.getPointer(port.getView()),
                   port.stride ? Index::get(b, *port.stride, 64)
                               : kernel.getLeadingDimension(port.buffer),
                   window};
  for (int dim : {0, 1}) {
    int64_t side = port.placement.block[dim];
    Index &origin = access.window.origin[dim], &size = access.window.size[dim];
    origin = side == kAll ? origin.like(0) : origin / side;
    size = own.getShape()[dim] == 1 ? size.like(1) : size.ceilDiv(side);
    if (int64_t slots = port.placement.slots[dim])
      size = size.like(slots);
    if (port.placement.period && side == 1)
      origin = origin % port.placement.period;
  }

  access.inMemory = getLayoutInMemory(port, own);
  return access;
}

/// The tensor cores leave four lanes with less than a sector between them.
Layout Body::getLayoutInMemory(const Port &port, const Layout &own) const {
  int64_t runBits =
      port.getElementType().getIntOrFloatBitWidth() * own.getRun(1);
  if (plan.getProblem().products &&
      port.placement.block == Pair{1, port.placement.pitch} &&
      port.contiguous == 1 && runBits < 64)
    for (int64_t run = port.widths.aligned; run > own.getRun(1); run /= 2)
      if (std::optional<Layout> wide = own.widen(1, run))
        return *wide;
  return own;
}

static bool isSwizzled(const Port &port) {
  return kernel::getBufferLayout(port.buffer).swizzled;
}

Tile Body::load(const Port &port) {
  auto [own, inMemory, pointer, stride, part] = getAccess(port);
  int64_t period = port.placement.period;
  bool repeats = period && period < *llvm::max_element(own.getShape());
  auto tile = tile::LoadOp::create(
      b, tile::getTileType(inMemory, port.getElementType()), pointer, stride,
      part.origin[0], part.origin[1], part.size[0], part.size[1],
      port.contiguous,
      kernel.chooseWidth(port, inMemory.getRun(port.contiguous)),
      kernel.eviction.streams(port.getAccess(/*isStore=*/false)),
      repeats ? b.getI64IntegerAttr(period) : IntegerAttr());
  tile.setSwizzled(isSwizzled(port));
  return {b, tile};
}

/// The padding of swizzled scales must be zeros. The tiles at the edges write
/// what lies beyond them.
void Body::clearPadding(const Port &port, const Access &access) {
  Tile zeros =
      Tile::constant(b, b.getI8IntegerAttr(0)).broadcast(access.layout);
  Window part = access.window;
  // Moves `part` along the padding of `dim`, if this tile is next to it.
  auto beyond = [&](int dim, function_ref<void()> visit) {
    int64_t side = port.placement.block[dim];
    int64_t unit = dim == port.contiguous ? kSwizzledLength : kSwizzledLines;
    Index origin = access.window.origin[dim], size = access.window.size[dim];
    Index count =
        side == kAll
            ? origin.like(1)
            : kernel.getExtent(plan.getProblem().extents[dim]).ceilDiv(side);
    if (count.getConstant().value_or(1) % unit == 0)
      return;
    Index end = count.ceilDiv(unit) * unit;
    Index step = end.like(access.layout.getShape()[dim]);
    (origin + size.to(64)).equals(count).branch([&] {
      count.loop(end, step, {}, [&](Index first, const Values &) {
        part.origin[dim] = first;
        part.size[dim] = (end - first).min(step).to(32);
        visit();
        return Values();
      });
    });
    part.origin[dim] = origin;
    part.size[dim] = size;
  };
  auto write = [&] {
    tile::StoreOp::create(b, zeros, access.pointer, access.stride,
                          part.origin[0], part.origin[1], part.size[0],
                          part.size[1], port.contiguous, /*vector=*/1)
        .setSwizzled(true);
  };
  beyond(0, write);
  beyond(1, [&] {
    write();
    beyond(0, write);
  });
}

void Body::store(const Port &port, Tile tile) {
  auto [own, inMemory, pointer, stride, part] = getAccess(port);
  // Of the tiles and cluster members that have an element, the first writes it.
  Index isFirst = Index::always(b);
  for (int dim : {0, 1}) {
    int64_t side = port.placement.block[dim];
    if (side == kAll)
      isFirst = isFirst & window.origin[dim].equals(0);
    else if (side > layout.getShape()[dim])
      isFirst = isFirst & (window.origin[dim] % side).equals(0);
  }
  auto countBlocks = [](const Layout &layout) {
    return product(layout.getFactors(0), Owner::Block) *
           product(layout.getFactors(1), Owner::Block);
  };
  if (countBlocks(layout) > 1 && countBlocks(own) == 1)
    isFirst = isFirst & kernel.getId(tile::Id::Rank).equals(0);

  tile = tile.broadcast(own).convert(inMemory);
  int64_t run = inMemory.getRun(port.contiguous);
  auto write = [&](int64_t width) {
    if (port.placement.run)
      return scatterResult(*this, port, tile, width);
    tile::StoreOp::create(
        b, tile, pointer, stride, part.origin[0], part.origin[1], part.size[0],
        part.size[1], port.contiguous, width,
        kernel.eviction.streams(port.getAccess(/*isStore=*/true)))
        .setSwizzled(isSwizzled(port));
  };
  isFirst.branch([&] {
    if (isSwizzled(port))
      clearPadding(port, {own, inMemory, pointer, stride, part});
    int64_t lucky = std::gcd(run, port.widths.lucky);
    if (lucky == 1)
      return write(kernel.chooseWidth(port, run));
    int64_t bytes = toBytes(port.getElementType(), lucky);
    Index(b, tile::IsAlignedOp::create(b, pointer, bytes))
        .branch([&] { write(lucky); }, [&] { write(1); });
  });
}

Tile Body::findPlaced(Value key, const Placement &placement) const {
  for (const auto &[known, tile] : placed.lookup(key))
    if (known.matches(placement))
      return tile;
  return {};
}

bool Body::looksUp() const {
  return llvm::any_of(getDomain().getOps(), llvm::IsaPred<kernel::RopeOp>);
}

void Body::loadKeys() {
  for (Operation *op : getDomain().getOps())
    if (auto rope = dyn_cast<kernel::RopeOp>(op))
      get(rope.getPositionsMutable());
}

void Body::shareInputs(const Body &other) {
  // In a loop, LLVM would widen them all beforehand, into twice the registers.
  auto pin = [&](Tile tile) {
    return tile.isPaired() ? Tile(b, tile::PinOp::create(b, tile)) : tile;
  };
  int64_t columns = layout.getShape()[1];
  for (const Port &port : plan.getLoads()) {
    const Placement &placement = port.placement;
    Tile tile = other.findPlaced(port.buffer, placement);
    if (tile && (placement.block[1] == kAll ||
                 (placement.block[0] == kAll && placement.period &&
                  columns % placement.period == 0)))
      placed[port.buffer].emplace_back(placement, pin(tile));
  }
  for (Operation *op : getDomain().getOps())
    if (auto rope = dyn_cast<kernel::RopeOp>(op);
        rope && columns % rope.getHead() == 0 && other.lookedUp.contains(op))
      lookedUp[op] = llvm::map_to_vector(other.lookedUp.at(op), pin);
}

void Body::loadInputs(bool weightsToo) {
  for (bool large : {true, false})
    for (const Port &port : plan.getLoads())
      if (!port.placement.layers && plan.hasEveryPoint(port) == large &&
          (large || weightsToo) && !findPlaced(port.buffer, port.placement))
        placed[port.buffer].emplace_back(port.placement, load(port));
  // Unless the places themselves are yet to be computed.
  const kernel::Domain &domain = getDomain();
  for (Operation *op : domain.getOps())
    if (weightsToo && !domain.getLookups(op).empty() &&
        !lookedUp.contains(op) &&
        llvm::none_of(domain.getSources(op), [&](const kernel::Source &source) {
          return domain.computes(source.value) && !source.placement.isFull();
        }))
      lookedUp.try_emplace(op, lookUp(*this, op));
}

ArrayRef<Tile> Body::getLookedUp(Operation *op) {
  if (!lookedUp.contains(op))
    lookedUp.try_emplace(op, lookUp(*this, op));
  return lookedUp[op];
}

int64_t Body::countInputRegisters() const {
  int64_t count = 0;
  for (const Port &port : plan.getLoads()) {
    Layout own = getLayout(port.placement.block);
    int64_t perRegister =
        std::min<int64_t>({32 / port.getElementType().getIntOrFloatBitWidth(),
                           port.widths.always, own.getRun(port.contiguous)});
    count += perRegister ? own.getNumRegisters() / perRegister
                         : 2 * own.getNumRegisters();
  }
  for (Operation *op : getDomain().getOps())
    count += countLookupRegisters(*this, op);
  return count;
}

void Body::prefetchInputs(bool weightsToo) {
  // LLVM selects the instruction only from sm_90 on.
  if (kernel.gpu.major < 9)
    return;
  for (const Port &port : plan.getLoads()) {
    if (port.placement.layers || kernel.getKept(port.buffer) ||
        (!weightsToo && !plan.hasEveryPoint(port)))
      continue;
    auto [own, inMemory, pointer, stride, part] = getAccess(port);
    tile::PrefetchOp::create(
        b, pointer, stride, part.origin[0], part.origin[1], part.size[0],
        part.size[1], port.contiguous,
        tile::getTileType(inMemory, port.getElementType()));
  }
}

Tile Body::get(OpOperand &operand) {
  return get(operand.get(), *getDomain().getPlacement(operand));
}

Tile Body::get(Value value, Placement placement) {
  if (Tile result = results.lookup(value))
    return result;
  bool isInput = isa<BlockArgument>(value);
  Value key = isInput ? plan.getBuffer(value) : value;
  Tile tile = findPlaced(key, placement);
  if (!tile) {
    tile = isInput ? load(plan.getPort(key, placement))
                   : lowerFree(cast<OpResult>(value), placement);
    placed[key].emplace_back(placement, tile);
  }
  return isInput ? tile.convert(getLayoutAt(placement)) : tile;
}

Tile Body::lowerFree(OpResult result, Placement placement) {
  Operation *op = result.getOwner();
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    TypedAttr value = constant.getValue();
    if (auto splat = dyn_cast<SplatElementsAttr>(value))
      value = splat.getSplatValue<TypedAttr>();
    return Tile::constant(b, value);
  }
  SmallVector<Tile> operands;
  for (OpOperand &operand : op->getOpOperands())
    operands.push_back(
        get(operand.get(), *getDomain().getPlacement(operand, placement)));
  if (isa<kernel::ViewOpInterface>(op))
    return operands.front();
  return applyElementwise(b, op, operands)[result.getResultNumber()];
}

Tile Body::loadLayer(OpOperand &operand, int64_t layer, Tile taken) {
  Port port = plan.getPort(plan.getBuffer(operand.get()),
                           *getDomain().getPlacement(operand));
  int64_t layers = port.placement.layers;
  int64_t length = cast<ShapedType>(port.buffer.getType()).getShape().back();
  Layout own = getLayout(port.placement.block);
  // A row of all its layers is one line, so each layer is a run of columns.
  auto load = tile::LoadOp::create(
      b, tile::getTileType(own, port.getElementType()),
      kernel.getPointer(port.buffer), Index::get(b, layers * length, 64),
      window.origin[0], window.origin[1] + layer * length, window.size[0],
      window.size[1], /*contiguous=*/1,
      port.contiguous == 1 ? kernel.chooseWidth(port, own.getRun(1)) : 1,
      /*streaming=*/true, IntegerAttr());
  if (taken) {
    load.getRowNumbersMutable().assign(Value(taken));
    load.setSkips(true);
  }
  return {b, load};
}

void Body::discardLayers() {
  for (const Port &port : plan.getLoads()) {
    int64_t layers = port.placement.layers;
    for (int64_t layer = 0; layer < layers; ++layer) {
      int64_t length =
          cast<ShapedType>(port.buffer.getType()).getShape().back();
      tile::DiscardOp::create(
          b, kernel.getPointer(port.buffer), Index::get(b, layers * length, 64),
          window.origin[0], window.origin[1] + layer * length, window.size[0],
          window.size[1], tile::getTileType(layout, port.getElementType()));
    }
  }
}

Tile Body::getWhole(Value value) {
  constexpr int64_t width = 4;
  int64_t count = cast<ShapedType>(value.getType()).getNumElements();
  Layout spread({}, {{Owner::Register, count / (width * kWarpSize)},
                     {Owner::Thread, kWarpSize},
                     {Owner::Register, width}});
  Index zero = Index::get(b, 0, 64);
  return {b, tile::LoadOp::create(b, tile::getTileType(spread, b.getF32Type()),
                                  kernel.getPointer(plan.getBuffer(value)),
                                  zero, zero, zero, Index::get(b, 1),
                                  Index::get(b, count), /*contiguous=*/1, width,
                                  /*streaming=*/false, IntegerAttr())};
}

Terms Body::getTerms(tile::Combiner combiner, Tile source, Tile factor,
                     Pair block) {
  // Padding matters only where it shares a block with real points.
  std::array<Index, 2> size = window.size;
  bool isWhole = true;
  for (int dim : {0, 1}) {
    if (block[dim] == 1)
      size[dim] = size[dim].like(layout.getShape()[dim]);
    isWhole &= size[dim].getConstant() == layout.getShape()[dim];
  }
  auto mask = [&](Tile tile) -> Value {
    Value full = tile.broadcast(layout);
    return isWhole ? full : tile::MaskOp::create(b, full, size[0], size[1]);
  };
  Terms terms = {combiner, mask(source), {}, block};
  if (factor)
    terms.factor = Value(factor) == source ? terms.source : mask(factor);
  return terms;
}

Tile Body::reduce(const Terms &terms) {
  if (Value taken = onReduction ? onReduction(terms) : Value())
    return {b, taken};
  auto reduceTo = [&](const Layout &result, Value source, Value factor = {}) {
    return Tile(
        b, tile::ReduceOp::create(b, tile::getTileType(result, b.getF32Type()),
                                  terms.combiner, source, factor, IntegerAttr(),
                                  IntegerAttr()));
  };
  const Problem &problem = plan.getProblem();
  Pair block = getBlockInTile(problem, layout.getShape(), terms.block);
  if (terms.combiner != tile::Combiner::Add || !sumsPairwise(problem, block))
    return reduceTo(getLayout(terms.block), terms.source, terms.factor);

  Tile sums(b, terms.source);
  if (terms.factor)
    sums = sums * Tile(b, terms.factor);
  for (int64_t step : listPairwiseSteps(layout, block[1]))
    sums = reduceTo(*sums.getLayout().reduce({1, step}), sums);
  return sums;
}

Tile Body::count(Pair block, int dim) {
  Extent extent =
      block[dim] == kAll ? getDomain().getExtents()[dim] : Extent{block[dim]};
  if (!extent.isDynamic())
    return Tile::constant(b, static_cast<float>(extent.size));
  Value scalar =
      arith::UIToFPOp::create(b, b.getF32Type(), kernel.getExtent(extent));
  return {b, tile::SplatOp::create(b, tile::getTileType({}, b.getF32Type()),
                                   scalar)};
}

/// A store ends the stretch of code within which ptxas orders instructions. The
/// inputs of an epilogue, and whatever its results share, would wait for it in
/// f32, beside the sums. So wide results are all computed before the first
/// leaves.
bool Body::storesLast(const Port &port) const {
  auto isWide = [](const Port &one) {
    return one.placement.isFull() &&
           one.getElementType().getIntOrFloatBitWidth() > 8;
  };
  return plan.getProblem().products && isWide(port) &&
         llvm::any_of(plan.getLoads(), isWide) &&
         llvm::count_if(plan.getStores(), isWide) > 1;
}

void Body::run() {
  Location outer = b.getLoc();
  auto write = [&](const Port &port, Tile tile) {
    if (!onStore || !onStore(port, tile.broadcast(getLayoutAt(port.placement))))
      store(port, tile);
  };
  SmallVector<std::pair<const Port *, Tile>> waiting;
  auto deliver = [&](Value result, Tile tile, int64_t piece = 0) {
    for (const Port &port : plan.getStores()) {
      if (port.value != result || port.piece != piece)
        continue;
      if (storesLast(port))
        waiting.emplace_back(&port, Tile(b, tile::PinOp::create(b, tile)));
      else
        write(port, tile);
    }
  };
  for (Operation *op : getDomain().getOps()) {
    b.setLoc(op->getLoc());
    if (int64_t pieces = getDomain().getPieces(op)) {
      for (OpOperand &piece : op->getOpOperands().take_front(pieces))
        if (getDomain().getPlacement(piece))
          deliver(op->getResult(0), get(piece), piece.getOperandNumber());
      continue;
    }
    SmallVector<Tile> tiles = {products.lookup(op)};
    if (!tiles.front())
      tiles = applyFormula(*this, op);
    for (auto [result, tile] : llvm::zip(op->getResults(), tiles)) {
      if (!tile)
        continue;
      results[result] = tile;
      deliver(result, tile);
    }
  }
  for (auto [port, tile] : waiting)
    write(*port, tile);
  b.setLoc(outer);
}
