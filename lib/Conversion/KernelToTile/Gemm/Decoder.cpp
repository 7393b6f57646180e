//===- Decoder.cpp - From a stage's codes to the tensor cores' weights ----===//

#include "Decoder.h"

#include "Formats.h"
#include "kiln/Schedule/Decoding.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

static Value loadFrom(const Gemm &gemm, kernel::View view, const Layout &layout,
                      const Window &part, bool isKMajor) {
  KernelBuilder &kernel = gemm.kernel;
  return tile::LoadOp::create(
      gemm.b, tile::getTileType(layout, getElementTypeOrSelf(view.buffer)),
      kernel.getPointer(view), kernel.getLeadingDimension(view.buffer),
      part.origin[0], part.origin[1], part.size[0], part.size[1], !isKMajor,
      /*vector=*/1, /*streaming=*/false, IntegerAttr());
}

Decoder::Decoder(const Gemm &gemm, unsigned product, const Work &work,
                 Index team)
    : gemm(gemm), b(gemm.b), product(product),
      operand(gemm.getWeights(product)),
      encoding(*operand.facts.format.encoding),
      window(getWindow(work, gemm.pipeline.tile)), team(team),
      share(decoding::getShare(gemm.products, gemm.pipeline)),
      groups(encoding, share), columns(decoding::getColumns(gemm.pipeline)),
      codeBoxes(gemm.plan.stage.encoded[product].codes),
      weightBits(getInfo(encoding.weight).bits) {
  lookups.push_back(
      {encoding.scales, &Operand::scales, &Stage::Encoded::scales});
  if (encoding.zeros)
    lookups.push_back(
        {*encoding.zeros, &Operand::zeros, &Stage::Encoded::zeros});
  for (Lookup &lookup : lookups)
    if (!lookup.table.isArranged && !isFetched(lookup))
      lookup.whole = load(lookup, team.like(0));

  if (decoding::hasHeadroom(encoding))
    sumFactor = Tile::constant(b, 1 << kHeadroom);
  if (encoding.hasGlobalScale)
    takeGlobalScale();
}

/// With headroom the weights have no range to spare, so the global scale's
/// power of two waits for the sums.
void Decoder::takeGlobalScale() {
  Index zero = Index::get(b, 0, 64), one = Index::get(b, 1);
  Tile g = {b, getOwn([&](unsigned own) {
              return Tile(b, loadFrom(gemm, gemm.getWeights(own).globalScale,
                                      {}, {{zero, zero}, {one, one}}, true))
                  .widen();
            })};
  scaleFactor = g;
  if (!sumFactor)
    return;
  Tile power = g.bitcast(b.getI32Type())
                   .apply<arith::AndIOp>(g.bits(0xFF << 23))
                   .apply<arith::MaxSIOp>(g.bits(1 << 23))
                   .apply<arith::MinSIOp>(g.bits((254 - kHeadroom) << 23));
  scaleFactor =
      g * g.bits(254 << 23).apply<arith::SubIOp>(power).bitcast(b.getF32Type());
  sumFactor = sumFactor * power.bitcast(b.getF32Type());
}

Value Decoder::getOwn(function_ref<Value(unsigned)> get) const {
  Value lower = get(product);
  if (!decoding::pairsProducts(gemm.pipeline))
    return lower;
  Value upper = get(product + 1);
  return arith::SelectOp::create(
      b, Index(b, tile::HalfWarpOp::create(b)).equals(0), lower, upper);
}

Index Decoder::getFirstElement(Index number) const {
  return (number * decoding::countTeams(gemm.pipeline) + team) * share;
}

//===----------------------------------------------------------------------===//
// Scales and zero points
//===----------------------------------------------------------------------===//

/// Those that span K are loaded once for the tile.
bool Decoder::isFetched(const Lookup &lookup) const {
  return !lookup.table.isArranged && encoding.block[1] != kAll;
}

/// Of the groups of one reach, for up to `mostLanes` of a column's four lanes.
Layout Decoder::getGroupLayout(int64_t mostLanes) const {
  int64_t lanes = std::min(groups.count, mostLanes);
  return {{{Owner::Register, groups.count / lanes}, {Owner::Thread, lanes}},
          columns};
}

/// The groups of one reach. The four lanes that share a column each take
/// another, since their loads then meet in one sector.
Value Decoder::load(const Lookup &lookup, Index first) const {
  auto [span, group] = encoding.block;
  Window part = {{first.like(0).to(64), first.like(0).to(64)},
                 {first.like(1), first.like(1)}};
  if (group != kAll) {
    int64_t all = ceilDiv(gemm.products.k.size, group);
    Index number = (first / group).min(all - 1);
    part.origin[0] = number.to(64);
    if (groups.count > 1)
      part.size[0] = (number.like(all) - number).min(groups.count);
  }
  int64_t shared = gemm.pipeline.tile[1];
  Index column = window.origin[1];
  // Then each warpgroup has one slab, which lies within one block.
  bool straddles = span != kAll && span % shared != 0 && shared % span != 0;
  if (straddles)
    column = column + (gemm.kernel.getId(tile::Id::Warp) / 4 * kSlabLines)
                          .min(window.size[1] - 1)
                          .to(64);
  if (span != kAll)
    part.origin[1] = column / span;
  if (span != kAll && span < shared && !straddles) {
    shared = span;
    part.size[1] = window.size[1].ceilDiv(span);
  }
  return getOwn([&](unsigned own) {
    return loadFrom(gemm, gemm.getWeights(own).*lookup.view,
                    *getGroupLayout(4).reduce({1, shared}), part,
                    lookup.table.isKMajor);
  });
}

Values Decoder::fetch(Index number) const {
  Values tiles;
  for (int64_t k = 0; k < share; k += groups.reach)
    for (const Lookup &lookup : lookups)
      if (isFetched(lookup))
        tiles.push_back(load(lookup, getFirstElement(number) + k));
  return tiles;
}

/// What can be done to a group's scale before a step needs it. Lanes that hold
/// different groups share that work.
Decoder::Terms Decoder::prepare(Tile scales, Tile zeros) const {
  if (decoding::hasHeadroom(encoding)) {
    Type type = tile::getTileType(scales.getLayout(), b.getBF16Type());
    auto folded = tile::FoldScalesOp::create(
        b, type, scaleFactor ? type : Type(), scales, scaleFactor,
        getElementTypeOrSelf(operand.codes.buffer));
    return {folded.getResult(), zeros, folded.getRemainders()};
  }
  if (scaleFactor)
    scales = scales.widen() * scaleFactor;
  if (weightBits == 8)
    return {scales.widen().infinityToNaN(), zeros ? zeros.widen() : zeros, {}};
  return {scales, zeros, {}};
}

/// The row of a reach's `groupsOfReach` that applies at an `element` of the
/// share.
Value Decoder::pick(Value groupsOfReach, int64_t element) const {
  if (!groupsOfReach)
    return {};
  Tile tile(b, groupsOfReach);
  tile = tile.broadcast({tile.getLayout().getFactors(0), columns});
  if (groups.count == 1)
    return tile;
  return tile::PickGroupOp::create(
      b, tile::getTileType({{}, columns}, tile.getElementType()), tile,
      element / encoding.block[1]);
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

/// Of the box that serves an `element` of the share.
Index Decoder::getFirstRow(const Stage::Boxes &boxes, int64_t element) const {
  return team * (share / boxes.reach * boxes.rows) +
         element / boxes.reach * boxes.rows;
}

Value Decoder::readCodes(int64_t number) const {
  int64_t each = kStepElements * countStepsInRead(operand.facts.format.bits,
                                                  encoding.isArranged);
  return tile::ReadCodesOp::create(
      b,
      tile::getTileType(getCodeWords(columns, encoding.isArranged, weightBits),
                        b.getI32Type()),
      codes, getFirstRow(codeBoxes, number * each),
      number % (codeBoxes.reach / each));
}

void Decoder::open(Index number, const Slot &slot, ArrayRef<Value> &fetched) {
  firstElement = getFirstElement(number);
  ArrayRef<Stage::Encoded> encoded = gemm.plan.stage.encoded;
  codes =
      getOwn([&](unsigned own) { return slot.get(encoded[own].codes.buffer); });
  words = {readCodes(0)};
  auto get = [&](const Lookup &lookup, int64_t element) -> Tile {
    if (!lookup.table.isArranged)
      return {b, lookup.whole ? lookup.whole : fetched.consume_front()};
    bool shares =
        decoding::sharesScales(encoding) && &lookup == lookups.begin();
    Type type =
        tile::getTileType(getGroupLayout(shares ? 4 : 1),
                          getElementTypeOrSelf((operand.*lookup.view).buffer));
    Value buffer = getOwn([&](unsigned own) {
      return slot.get((encoded[own].*lookup.boxes)->buffer);
    });
    return {b, tile::ReadGroupsOp::create(
                   b, type, buffer,
                   getFirstRow(*(encoded[product].*lookup.boxes), element))};
  };
  reaches.clear();
  for (int64_t k = 0; k < share; k += groups.reach) {
    Tile scales = get(lookups.front(), k);
    reaches.push_back(
        prepare(scales, encoding.zeros ? get(lookups.back(), k) : Tile()));
  }
}

Value Decoder::decode(int64_t step) {
  int64_t inRead =
      countStepsInRead(operand.facts.format.bits, encoding.isArranged);
  int64_t element = step * kStepElements;
  // The next read runs under this one's steps.
  if (step % inRead == 0 && element + inRead * kStepElements < share)
    words.push_back(readCodes(step / inRead + 1));

  // Beyond K the tokens are zero, but a weight there might be infinite or NaN.
  // Its code is zero too, so a scale of zero rules that out.
  int64_t k = gemm.products.k.size, teams = decoding::countTeams(gemm.pipeline);
  int64_t tail = k % (share * teams);
  bool mayEnd = tail != 0 && element + share * (teams - 1) >= tail;
  bool mayEndHere = mayEnd && element == k % share;
  if (element % (groups.reach / groups.count) == 0 || mayEndHere) {
    const Terms &reach = reaches[element / groups.reach];
    row = {pick(reach.scales, element), pick(reach.zeros, element),
           pick(reach.remainders, element)};
    if (mayEnd) {
      Index last = firstElement + (element < k % share ? 0 : k % share);
      row.scales = tile::MaskOp::create(b, row.scales, (last < k).to(32),
                                        team.like(gemm.pipeline.tile[1]));
    }
    if (weightBits == 8) {
      Layout table =
          getWeightTable(columns, getInfo(encoding.code).isInteger());
      row = {tile::TabulateOp::create(
                 b, tile::getTileType(table, b.getI32Type()), row.scales,
                 row.zeros, getElementTypeOrSelf(operand.codes.buffer)),
             {},
             {}};
    }
  }
  return tile::DecodeOp::create(
      b, tile::getTileType(getFragment(columns, weightBits), b.getI32Type()),
      words[step / inRead], row.scales, row.zeros, row.remainders,
      getElementTypeOrSelf(operand.codes.buffer),
      weightBits == 8 ? b.getType<Float8E4M3FNType>()
                      : getMultipliedType(gemm.operands.front()),
      step % inRead, decoding::hasHeadroom(encoding));
}

Tile Decoder::restore(Tile sums) const {
  return sumFactor ? sums * sumFactor : sums;
}
