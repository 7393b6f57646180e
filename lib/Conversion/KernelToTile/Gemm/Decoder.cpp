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
    : gemm(gemm), b(gemm.b), operand(gemm.getWeights(product)),
      encoding(*operand.facts.format.encoding),
      window(getWindow(work, gemm.pipeline.tile)), team(team),
      share(decoding::getShare(gemm.products, gemm.pipeline)),
      groups(encoding, share), columns(decoding::getColumns(gemm.pipeline)),
      codeBoxes(gemm.plan.stage.encoded[product].codes) {
  const Stage::Encoded &encoded = gemm.plan.stage.encoded[product];
  lookups.push_back({encoding.scales, operand.scales, encoded.scales});
  if (encoding.zeros)
    lookups.push_back({*encoding.zeros, operand.zeros, encoded.zeros});
  for (Lookup &lookup : lookups)
    if (!lookup.boxes && !isFetched(lookup))
      lookup.tiles = {load(lookup, team.like(0))};

  if (encoding.hasGlobalScale) {
    Index zero = Index::get(b, 0, 64), one = Index::get(b, 1);
    globalScale = Tile(b, loadFrom(gemm, operand.globalScale, {},
                                   {{zero, zero}, {one, one}}, true))
                      .widen();
  }
}

Index Decoder::getFirstElement(Index number) const {
  return (number * decoding::countTeams(gemm.pipeline) + team) * share;
}

//===----------------------------------------------------------------------===//
// Scales and zero points
//===----------------------------------------------------------------------===//

/// Those that span K are loaded once for the tile.
bool Decoder::isFetched(const Lookup &lookup) const {
  return !lookup.boxes && encoding.block[1] != kAll;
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
  if (span != kAll)
    part.origin[1] = window.origin[1] / span;
  if (span != kAll && span < shared) {
    shared = span;
    part.size[1] = window.size[1].ceilDiv(span);
  }
  int64_t lanes = std::min<int64_t>(groups.count, 4);
  Layout layout(
      {{Owner::Register, groups.count / lanes}, {Owner::Thread, lanes}},
      columns);
  return loadFrom(gemm, lookup.view, *layout.reduce({1, shared}), part,
                  lookup.table.isKMajor);
}

Values Decoder::fetch(Index number) const {
  Values tiles;
  for (const Lookup &lookup : lookups)
    for (int64_t k = 0; isFetched(lookup) && k < share; k += groups.reach)
      tiles.push_back(load(lookup, getFirstElement(number) + k));
  return tiles;
}

/// The row that applies at an `element` of the share.
Value Decoder::pick(const Lookup &lookup, int64_t element) const {
  Tile tile(b, lookup.tiles[element / groups.reach]);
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
      tile::getTileType(getCodeWords(columns, encoding.isArranged),
                        b.getI32Type()),
      codes, getFirstRow(codeBoxes, number * each),
      number % (codeBoxes.reach / each));
}

void Decoder::open(Index number, const Slot &slot, ArrayRef<Value> &fetched) {
  firstElement = getFirstElement(number);
  codes = slot.get(codeBoxes.buffer);
  words = {readCodes(0)};
  for (Lookup &lookup : lookups) {
    if (!lookup.boxes && !isFetched(lookup))
      continue;
    lookup.tiles.clear();
    Type type = tile::getTileType({{{Owner::Register, groups.count}}, columns},
                                  getElementTypeOrSelf(lookup.view.buffer));
    for (int64_t k = 0; k < share; k += groups.reach)
      lookup.tiles.push_back(lookup.boxes
                                 ? tile::ReadGroupsOp::create(
                                       b, type, slot.get(lookup.boxes->buffer),
                                       getFirstRow(*lookup.boxes, k))
                                 : fetched.consume_front());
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
    for (Lookup &lookup : lookups)
      lookup.row = pick(lookup, element);
    if (Value &scales = lookups.front().row; mayEnd) {
      Index last = firstElement + (element < k % share ? 0 : k % share);
      scales = tile::MaskOp::create(b, scales, (last < k).to(32),
                                    team.like(gemm.pipeline.tile[1]));
    }
  }
  return tile::DecodeOp::create(
      b, tile::getTileType(getFragment(columns), b.getI32Type()),
      words[step / inRead], lookups.front().row,
      encoding.zeros ? lookups.back().row : Value(), globalScale,
      getElementTypeOrSelf(operand.codes.buffer),
      getMultipliedType(gemm.operands.front()), step % inRead,
      decoding::hasHeadroom(encoding));
}

Tile Decoder::restore(Tile sums) const {
  return decoding::hasHeadroom(encoding)
             ? sums * static_cast<float>(1 << kHeadroom)
             : sums;
}
