//===- LayerFormulas.cpp - The ops that move elements between columns -----===//

#include "LayerFormulas.h"

#include "Places.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using namespace kiln::kernel;

static int64_t countColumns(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape().back();
}

/// Of a tile with an element for each of the op's points.
static Layout getOwnLayout(const Body &body, Operation *op) {
  return body.getLayout(body.getDomain().place(op, {}).block);
}

//===----------------------------------------------------------------------===//
// RoPE
//===----------------------------------------------------------------------===//

/// Each column's place in its head, or with `pitch` 2 each pair's. Only the
/// tiles of the interleaved form may start inside a head.
static Integers countInHead(const Places &places, RopeOp rope, int64_t pitch) {
  Index origin = places.getOrigin(1);
  Index first =
      rope.getInterleaved() ? origin % rope.getHead() / pitch : origin.like(0);
  return places.count(1, first.to(32)) % (rope.getHead() / pitch);
}

static Integers getPositions(Body &body, RopeOp rope) {
  return Integers(body.getBuilder(), body.get(rope.getPositionsMutable()))
      .toLong();
}

static Tile isInTable(Integers positions, RopeOp rope) {
  return positions < rope.getTable().getType().getDimSize(0);
}

namespace {
/// Both of a pair's columns ask for the same cosine and sine, as do all heads.
/// A thread loads them once, for the first of a tile's `copies` equal `part`s.
struct AngleLayout {
  AngleLayout(const Body &body, RopeOp rope) {
    Port port = body.getKernel().plan.getLookup(rope.getTableMutable());
    whole = part = body.getLayout(port.placement.block);
    int dim = !body.getDomain().place(rope, {}).transposed;
    int64_t half = countColumns(rope.getTable()) / 2;
    int64_t head = rope.getHead() / (rope.getInterleaved() ? 2 : 1);
    int64_t side = whole.getShape()[dim];
    for (int64_t period = head % half == 0 ? half : head;
         period < side && copies == 1; period *= 2) {
      if (side % period == 0 && whole.part(dim, side / period)) {
        copies = side / period;
        part = *whole.part(dim, copies);
      }
    }
    inMemory = body.getLayoutInMemory(port, part);
  }

  Tile spread(lowering::Builder &b, Tile angles) const {
    Type type = tile::getTileType(whole, angles.getElementType());
    return {b, tile::ConcatenateOp::create(b, type, Values(copies, angles))};
  }

  Layout whole, part, inMemory;
  int64_t copies = 1;
};
} // namespace

/// The cosines and the sines.
static SmallVector<Tile> lookUpAngles(Body &body, RopeOp rope) {
  OpOperand &table = rope.getTableMutable();
  int64_t half = countColumns(table.get()) / 2;
  Places places = Places::of(body, table, AngleLayout(body, rope).inMemory);
  Integers positions = getPositions(body, rope);
  Integers rows = positions.where(isInTable(positions, rope), 0);
  Integers columns =
      countInHead(places, rope, rope.getInterleaved() ? 2 : 1) % half;
  return {places.gather(table, rows, columns),
          places.gather(table, rows, columns + half)};
}

/// The dimension, period and distance of the exchange between partners.
static std::tuple<int, int64_t, int64_t> getExchange(const Body &body,
                                                     RopeOp rope) {
  Footprint::Reduction pairing = rope.getFootprint().reductions.front();
  Placement block = body.getDomain().place(rope, {pairing.block});
  int dim = !block.transposed;
  return {dim,
          getOwnLayout(body, rope).getShape()[dim] /
              body.getLayout(block.block).getShape()[dim],
          pairing.distance};
}

Tile lowering::applyRope(Body &body, RopeOp rope) {
  lowering::Builder &b = body.getBuilder();
  Layout layout = getOwnLayout(body, rope);
  Type type = rope.getType().getElementType();
  Tile x = body.get(rope.getInputMutable()).broadcast(layout);
  bool rounds = rope.getRoundProducts();
  bool staysPaired = rounds && x.isPaired() && x.getElementType() == type;
  auto lift = [&](Tile value) { return staysPaired ? value : value.widen(); };
  auto round = [&](Tile value) {
    return rounds && value.getElementType() != type
               ? lift(value.widen().narrow(type))
               : lift(value);
  };

  ArrayRef<Tile> angles = body.getLookedUp(rope);
  AngleLayout layouts(body, rope);
  Tile cos = round(angles[0].convert(layouts.part));
  Tile sin = round(angles[1].convert(layouts.part));
  cos = isInTable(getPositions(body, rope), rope)
            .select(cos, round(Tile::constant(b, std::nanf(""))));

  auto [dim, period, distance] = getExchange(body, rope);
  Tile partner(
      b, tile::ExchangeOp::create(b, x, dim, period, distance, IntegerAttr()));
  int64_t rotated = countColumns(rope.getTable());
  Integers column = countInHead(Places(body, rope, layout), rope, 1);
  Tile isFirst = column % (2 * distance) < distance;
  Tile turned = round(lift(partner) * isFirst.select(layouts.spread(b, -sin),
                                                     layouts.spread(b, sin)));
  cos = layouts.spread(b, cos);
  bool fuses = !rounds &&
               rope.getInput().getType().getElementTypeBitWidth() == 16 &&
               rope.getTable().getType().getElementTypeBitWidth() == 16;
  Tile y = fuses ? x.widen().fma(cos, turned) : round(lift(x) * cos) + turned;
  return rotated == rope.getHead() ? y : (column < rotated).select(y, lift(x));
}

//===----------------------------------------------------------------------===//
// Columns and rows
//===----------------------------------------------------------------------===//

SmallVector<Tile> lowering::applySplit(Body &body, SplitOp split) {
  Tile x =
      body.get(split.getInputMutable()).broadcast(getOwnLayout(body, split));
  return llvm::map_to_vector(split.getParts(), [&](OpResult part) {
    Placement placement = body.getDomain().getPlacement(part);
    if (placement.run)
      return x;
    Type type =
        tile::getTileType(body.getLayout(placement.block), x.getElementType());
    return Tile(body.getBuilder(),
                tile::PickOp::create(body.getBuilder(), type, x,
                                     part.getResultNumber()));
  });
}

/// Every run reads each part, at its first column if it lies in another.
static Tile lookUpParts(Body &body, ConcatOp concat) {
  Tile joined;
  int64_t first = 0;
  for (OpOperand &part : concat->getOpOperands()) {
    Places places = Places::of(body, part);
    int64_t count = countColumns(part.get());
    Integers columns = places.count(1) - std::exchange(first, first + count);
    Tile isInside = columns < count;
    Tile own =
        places.gather(part, places.countWithin(0), columns.where(isInside, 0));
    joined = joined ? isInside.select(own, joined) : own;
  }
  return joined;
}

/// A row's number has a digit for each leading dimension. Those that the
/// operand has too spell its own row.
static Tile lookUpRows(Body &body, RepeatOp repeat) {
  KernelBuilder &kernel = body.getKernel();
  OpOperand &input = repeat.getInputMutable();
  Places places = Places::of(body, input);
  auto getSize = [&](int64_t size) {
    return kernel.getExtent(ShapedType::isDynamic(size)
                                ? Extent{1, body.getDomain().getDivisor()}
                                : Extent{size});
  };
  Integers rest = places.countWithin(0), row = rest * 0;
  Index stride = getSize(1);
  for (auto [small, large] : llvm::zip(
           llvm::reverse(repeat.getInput().getType().getShape().drop_back()),
           llvm::reverse(repeat.getType().getShape().drop_back()))) {
    if (small != 1) {
      row = row + rest % getSize(large) * stride;
      stride = stride * getSize(large);
    }
    rest = rest / getSize(large);
  }
  return places.gather(input, row,
                       countColumns(input.get()) == 1
                           ? places.count(1, stride.like(0))
                           : places.countWithin(1));
}

SmallVector<Tile> lowering::lookUp(Body &body, Operation *op) {
  using Tiles = SmallVector<Tile>;
  return TypeSwitch<Operation *, Tiles>(op)
      .Case([&](RopeOp rope) { return lookUpAngles(body, rope); })
      .Case([&](ConcatOp concat) { return Tiles{lookUpParts(body, concat)}; })
      .Case([&](RepeatOp repeat) { return Tiles{lookUpRows(body, repeat)}; })
      .Default(Tiles());
}

int64_t lowering::countLookupRegisters(const Body &body, Operation *op) {
  auto count = [](const Layout &layout, Value source) {
    return layout.getNumRegisters() /
           std::clamp<int64_t>(
               32 / getElementTypeOrSelf(source).getIntOrFloatBitWidth(), 1,
               layout.getRun(1));
  };
  if (auto rope = dyn_cast<RopeOp>(op))
    return 2 * count(AngleLayout(body, rope).inMemory, rope.getTable());
  return isa<ConcatOp, RepeatOp>(op)
             ? count(getOwnLayout(body, op), op->getOperand(0))
             : 0;
}

//===----------------------------------------------------------------------===//
// Scattered results
//===----------------------------------------------------------------------===//

static void scatterPart(const Places &places, SplitOp split, const Port &port,
                        Tile tile) {
  int64_t number = cast<OpResult>(port.value).getResultNumber();
  Integers columns = places.count(1);
  Tile isInside;
  if (split.getInterleaved()) {
    int64_t parts = split.getNumResults();
    isInside = columns % parts - number < 1;
    columns = columns / parts;
  } else {
    columns = columns - llvm::sum_of(llvm::map_range(
                            split.getParts().take_front(number), countColumns));
    isInside = columns < countColumns(port.value);
  }
  std::array<Index, 2> strides = places.getStrides(port.buffer);
  places.scatter(port, tile, places.count(0) * strides[0],
                 (columns * strides[1]).where(isInside, -1));
}

static void scatterTokens(Body &body, const Places &places, CacheWriteOp write,
                          const Port &port, Tile tile) {
  int64_t tokens = write.getPageTokens(), size = write.getHeadSize();
  int64_t width = write.getHeads() * size;
  Integers slots =
      Integers(body.getBuilder(), body.get(write.getSlotsMutable())).toLong();
  Integers part = slots / tokens * std::ssize(write.getParts()) + port.piece;
  Integers rows = part * (tokens * width) +
                  slots % tokens * (write.getHeadsFirst() ? size : width);
  // In a tile that starts with a head, the columns' offsets are constants.
  Index origin = places.getOrigin(1), first = origin;
  Integers columns = places.count(1, origin.like(0));
  if (write.getHeadsFirst()) {
    bool startsHead =
        tile.getLayout().getShape()[places.getColumnsDim()] % size == 0 &&
        !body.getKernel().plan.getProblem().getSegment(places.getColumnsDim());
    Integers within =
        places.count(1, (startsHead ? origin.like(0) : origin % size).to(32));
    columns =
        (within / size).toLong() * (tokens * size) + (within % size).toLong();
    first = origin / size * (tokens * size);
  }
  places.scatter(port, tile,
                 (rows + first).where(slots < write.getPages() * tokens, -1),
                 columns);
}

void lowering::scatterResult(Body &body, const Port &port, Tile tile,
                             int64_t width) {
  Operation *op = port.value.getDefiningOp();
  Places places(body, op, tile.getLayout(), width);
  if (auto split = dyn_cast<SplitOp>(op))
    scatterPart(places, split, port, tile);
  else
    scatterTokens(body, places, cast<CacheWriteOp>(op), port, tile);
}
