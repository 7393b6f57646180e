//===- ExpertTiles.cpp - Finding the tiles of a GEMM over experts ---------===//

#include "ExpertTiles.h"

#include "Work.h"
#include "kiln/Schedule/Mapped.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

static Type getColumnType(lowering::Builder &b, int64_t rows) {
  return b.getType<tile::SharedType>(rows, 1, b.getI32Type(),
                                     tile::Arrangement::Plain);
}

static Tile splat(lowering::Builder &b, Index number) {
  return {b, tile::SplatOp::create(b, tile::getTileType({}, b.getI32Type()),
                                   number)};
}

SmallVector<Type> Notice::getTypes(const Gemm &gemm) {
  SmallVector<Type> types(Slots, getColumnType(gemm.b, 1));
  if (gemm.problem.gathersRows())
    types.push_back(getColumnType(gemm.b, gemm.pipeline.tile[0]));
  return types;
}

Index Notice::read(Field field) const {
  Value one = tile::ReadOp::create(b, tile::getTileType({}, b.getI32Type()),
                                   getBuffer(field));
  return {b, tile::ScalarOp::create(b, one)};
}

void Notice::write(Field field, Index number) const {
  Tile one = splat(b, number);
  tile::WriteOp::create(b, one, getBuffer(field));
}

Finder::Finder(const Gemm &gemm)
    : isSorted(Index::get(gemm.b, 0, 1)),
      across(ceilDiv(gemm.problem.extents[1].size, gemm.pipeline.tile[1])),
      gemm(gemm), b(gemm.b), map(gemm.kernel.map),
      mapping(*gemm.problem.mapping), tile(gemm.pipeline.tile),
      fitsWarp(isSorted) {
  Type type = getColumnType(b, mapped::getTableRows(mapping));
  rows = tile::StagesOp::create(b, type, 1, IntegerAttr());
  tiles = tile::StagesOp::create(b, type, 1, IntegerAttr());
  if (!gemm.problem.gathersRows())
    return;
  ids.emplace(gemm.kernel, map, Extent{1, 1});
  int64_t most = gemm.context.maxM * mapping.slots;
  if (most == 0 || most > mapped::kFewSlots)
    isSorted = ids->areMany();
  // A kernel with tall tiles is not for so few.
  if (tile[0] > kWarpSize)
    return;
  fitsWarp = Index::always(b);
  inWarp = most;
  if (most == 0 || most > 2 * kWarpSize) {
    inWarp = 2 * kWarpSize;
    fitsWarp = ids->getSlots() <= inWarp;
  }
}

KernelBuilder::HostValue Finder::getMostTiles() const {
  return [problem = gemm.problem, side = tile[0], across = across](Host &host) {
    Mapping mapping = *problem.mapping;
    Index rows = host.getExtent(problem.extents[0]);
    if (!problem.gathersRows())
      return rows.ceilDiv(side) * (mapping.experts * across);
    Index slots = rows * mapping.slots;
    return ((slots + mapping.experts * (side - 1)) / side).min(slots) * across;
  };
}

Index Finder::start(Index number, const Notice &notice) {
  return {b, fitsWarp.choose([&] { return Values{match(number, notice)}; },
                             [&] {
                               Index count = fillTables() * across;
                               lookUp(number, count, notice);
                               return Values{count};
                             })[0]};
}

void Finder::goOn(Index number, Index count, const Notice &notice) {
  fitsWarp.branch([&] { match(number, notice); },
                  [&] { lookUp(number, count, notice); });
}

/// This takes a fraction of the tables' instructions, all of which a call of a
/// few tokens would wait for.
Index Finder::match(Index number, const Notice &notice) {
  auto found = ids->create<tile::MatchSlotsOp>(
      /*vector=*/1, number / across, notice.getBuffer(Notice::Slots),
      mapping.experts, inWarp);
  notice.write(Notice::Rows, {b, found.getRows()});
  notice.write(Notice::Expert, {b, found.getExpert()});
  notice.write(Notice::FirstColumn, number % across * tile[1]);
  return Index(b, found.getTiles()) * across;
}

Index Finder::fillTables() {
  if (ids)
    isSorted.branch([&] { copyCounts(map.getTally()); },
                    [&] {
                      ids->create<tile::CountSlotsOp>(ids->getSureVector(),
                                                      rows, mapping.experts);
                    });
  else
    copyCounts(gemm.problem.isDynamic() ? map.getCounts() : Value());
  return {b, tile::SumCountsOp::create(b, rows, tiles, tile[0])};
}

void Finder::lookUp(Index number, Index count, const Notice &notice) {
  auto find = [&] {
    auto found = tile::FindExpertOp::create(b, number / across, rows, tiles);
    describe(found,
             locateInBands(number - Index(b, found.getFirstTile()) * across,
                           {Index(b, found.getCount()).ceilDiv(tile[0]),
                            number.like(across)},
                           number.like(gemm.pipeline.getBand())),
             notice);
  };
  (number < count).branch(find, [&] {
    notice.write(Notice::Rows, number.like(0));
  });
}

void Finder::describeAt(Index row, Index column, const Notice &notice) {
  auto found = tile::FindExpertOp::create(b, row, rows, tiles);
  describe(found, {row - Index(b, found.getFirstTile()), column}, notice);
}

void Finder::describe(tile::FindExpertOp found, std::array<Index, 2> place,
                      const Notice &notice) {
  Index skipped = place[0] * tile[0];
  Index own = (Index(b, found.getCount()) - skipped).min(tile[0]);
  notice.write(Notice::Rows, own);
  notice.write(Notice::Expert, {b, found.getExpert()});
  notice.write(Notice::FirstColumn, place[1] * tile[1]);
  if (!ids)
    return notice.write(Notice::FirstRow, skipped);
  Value slots = notice.getBuffer(Notice::Slots);
  isSorted.branch(
      [&] {
        Index first = skipped + Index(b, found.getFirstRow());
        tile::WriteOp::create(
            b, loadColumn(map.getOrder(), first, own, tile[0]), slots);
      },
      [&] {
        ids->create<tile::SelectSlotsOp>(ids->getSureVector(),
                                         found.getExpert(), skipped, slots);
      });
}

/// The last of the `count` numbers is repeated to the `length`.
Tile Finder::loadColumn(Value buffer, Index first, Index count,
                        int64_t length) {
  Index zero = Index::get(b, 0, 64);
  return {b,
          tile::LoadOp::create(
              b, tile::getTileType(spreadOverWarp(0, length), b.getI32Type()),
              gemm.kernel.getPointer(buffer), zero, first.to(64), zero, count,
              count.like(1), /*contiguous=*/0, /*vector=*/1,
              /*streaming=*/false, IntegerAttr())};
}

/// Without a `buffer`, each expert has all the domain's rows.
void Finder::copyCounts(Value buffer) {
  int64_t length = mapped::getTableRows(mapping);
  Index experts = Index::get(b, mapping.experts);
  Tile counts =
      buffer ? loadColumn(buffer, experts.like(0), experts, length) : Tile();
  if (!ids) {
    Tile most = splat(b, getNarrowExtent(gemm, gemm.problem.extents[0]));
    counts = counts ? counts.apply<arith::MaxSIOp>(most.bits(0))
                          .apply<arith::MinSIOp>(most)
                    : most.broadcast(spreadOverWarp(0, length));
  }
  tile::WriteOp::create(
      b, tile::MaskOp::create(b, counts, experts, experts.like(1)), rows);
}
