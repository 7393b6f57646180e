//===- ExpertWork.cpp - The tiles of a GEMM over experts ------------------===//

#include "ExpertWork.h"

#include "../Experts.h"
#include "Formats.h"
#include "kiln/Schedule/Mapped.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

/// The buffers of a notice. Only a GEMM that gathers has the last.
enum Field : uint8_t { kRows, kExpert, kFirstRow, kFirstColumn, kSlots };
using Notice = function_ref<Value(Field)>;

SmallVector<Type> getFieldTypes(const Gemm &gemm) {
  auto column = [&](int64_t rows) {
    return gemm.b.getType<tile::SharedType>(rows, 1, gemm.b.getI32Type(),
                                            tile::Arrangement::Plain);
  };
  SmallVector<Type> types(kSlots, column(1));
  if (gemm.problem.gathersRows())
    types.push_back(column(gemm.pipeline.tile[0]));
  return types;
}

void write(lowering::Builder &b, Value buffer, Index number) {
  tile::WriteOp::create(
      b,
      tile::SplatOp::create(b, tile::getTileType({}, b.getI32Type()), number),
      buffer);
}

Index read(lowering::Builder &b, Value buffer) {
  return {b, tile::ScalarOp::create(
                 b, tile::ReadOp::create(
                        b, tile::getTileType({}, b.getI32Type()), buffer))};
}

/// What one warp does to number the tiles. An expert's tiles are consecutive,
/// and go down its rows first, so that they share their weights in L2.
class Finder {
public:
  explicit Finder(const Gemm &gemm)
      : gemm(gemm), b(gemm.b), kernel(gemm.kernel), map(kernel.map),
        mapping(*gemm.problem.mapping), tile(gemm.pipeline.tile),
        across(ceilDiv(gemm.problem.extents[1].size, tile[1])) {
    auto type =
        b.getType<tile::SharedType>(mapped::getTableRows(mapping), 1,
                                    b.getI32Type(), tile::Arrangement::Plain);
    rows = tile::StagesOp::create(b, type, 1, IntegerAttr());
    tiles = tile::StagesOp::create(b, type, 1, IntegerAttr());
    isSorted = fitsWarp = Index::get(b, 0, 1);
    if (!gemm.problem.gathersRows())
      return;
    ids.emplace(kernel, map, Extent{1, 1});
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

  /// The most tiles that any ids or counts could give.
  KernelBuilder::HostValue getMostTiles() const {
    return
        [problem = gemm.problem, side = tile[0], across = across](Host &host) {
          Mapping mapping = *problem.mapping;
          Index rows = host.getExtent(problem.extents[0]);
          if (!problem.gathersRows())
            return rows.ceilDiv(side) * (mapping.experts * across);
          Index slots = rows * mapping.slots;
          return ((slots + mapping.experts * (side - 1)) / side).min(slots) *
                 across;
        };
  }

  /// Writes the notice of a block's first tile, and gives the number of tiles.
  /// Past the last one, a notice has no rows.
  Index start(Index number, Notice notice) {
    return {b, fitsWarp.choose([&] { return Values{match(number, notice)}; },
                               [&] {
                                 Index count = fillTables();
                                 lookUp(number, count, notice);
                                 return Values{count};
                               })[0]};
  }

  void goOn(Index number, Index count, Notice notice) {
    fitsWarp.branch([&] { match(number, notice); },
                    [&] { lookUp(number, count, notice); });
  }

  /// Whether a launch has sorted the slots, and zeroed a counter.
  Index isSorted;

private:
  /// A fifth of the instructions of the tables, all of which a call of a few
  /// tokens waits for.
  Index match(Index number, Notice notice) {
    auto found = ids->create<tile::MatchSlotsOp>(
        /*vector=*/1, number / across, notice(kSlots), mapping.experts, inWarp);
    write(b, notice(kRows), {b, found.getRows()});
    write(b, notice(kExpert), {b, found.getExpert()});
    write(b, notice(kFirstColumn), number % across * tile[1]);
    return Index(b, found.getTiles()) * across;
  }

  void lookUp(Index number, Index count, Notice notice) {
    (number < count)
        .branch([&] { describe(number, notice); },
                [&] { write(b, notice(kRows), number.like(0)); });
  }

  /// Gives the number of tiles.
  Index fillTables() {
    if (ids)
      isSorted.branch([&] { copyCounts(map.getTally()); },
                      [&] {
                        ids->create<tile::CountSlotsOp>(ids->getSureVector(),
                                                        rows, mapping.experts);
                      });
    else
      copyCounts(gemm.problem.isDynamic() ? map.getCounts() : Value());
    return Index(b, tile::SumCountsOp::create(b, rows, tiles, tile[0])) *
           across;
  }

  void describe(Index number, Notice notice) {
    auto found = tile::FindExpertOp::create(b, number / across, rows, tiles);
    Index count(b, found.getCount());
    std::array place =
        locateInBands(number - Index(b, found.getFirstTile()) * across,
                      {count.ceilDiv(tile[0]), number.like(across)},
                      number.like(gemm.pipeline.getBand()));
    Index skipped = place[0] * tile[0], own = (count - skipped).min(tile[0]);
    write(b, notice(kRows), own);
    write(b, notice(kExpert), {b, found.getExpert()});
    write(b, notice(kFirstColumn), place[1] * tile[1]);
    if (!ids)
      return write(b, notice(kFirstRow), skipped);
    isSorted.branch(
        [&] {
          tile::WriteOp::create(
              b,
              loadColumn(map.getOrder(),
                         skipped + Index(b, found.getFirstRow()), own, tile[0]),
              notice(kSlots));
        },
        [&] {
          ids->create<tile::SelectSlotsOp>(
              ids->getSureVector(), found.getExpert(), skipped, notice(kSlots));
        });
  }

  /// The last of the `count` numbers is repeated to the `length`.
  Tile loadColumn(Value buffer, Index first, Index count, int64_t length) {
    Index zero = Index::get(b, 0, 64);
    return {b,
            tile::LoadOp::create(
                b, tile::getTileType(spreadOverWarp(0, length), b.getI32Type()),
                kernel.getPointer(buffer), zero, first.to(64), zero, count,
                count.like(1), /*contiguous=*/0, /*vector=*/1,
                /*streaming=*/false, IntegerAttr())};
  }

  /// Without a `buffer`, each expert has all the domain's rows.
  void copyCounts(Value buffer) {
    int64_t length = mapped::getTableRows(mapping);
    Index experts = Index::get(b, mapping.experts);
    Tile counts =
        buffer ? loadColumn(buffer, experts.like(0), experts, length) : Tile();
    if (!ids) {
      Tile most(b, tile::SplatOp::create(
                       b, tile::getTileType({}, b.getI32Type()),
                       getNarrowExtent(gemm, gemm.problem.extents[0])));
      counts = counts ? counts.apply<arith::MaxSIOp>(most.bits(0))
                            .apply<arith::MinSIOp>(most)
                      : most.broadcast(spreadOverWarp(0, length));
    }
    tile::WriteOp::create(
        b, tile::MaskOp::create(b, counts, experts, experts.like(1)), rows);
  }

  const Gemm &gemm;
  lowering::Builder &b;
  KernelBuilder &kernel;
  kernel::MapOp map;
  Mapping mapping;
  Pair tile;
  /// The tiles in a row of tiles.
  int64_t across;
  std::optional<Ids> ids;
  /// Whether there are at most `inWarp` slots.
  Index fitsWarp;
  int64_t inWarp = 0;
  /// Running sums over the experts.
  Value rows, tiles;
};

class NoticedWork : public ExpertWork {
public:
  explicit NoticedWork(const Gemm &gemm)
      : gemm(gemm), b(gemm.b), kernel(gemm.kernel), finder(gemm) {}

  /// That depends on the ids, so the schedule says what to expect.
  bool readsWeightsOnce() const override {
    return gemm.pipeline.eviction.streamLoads;
  }

protected:
  /// Gathered rows count from the tile's first.
  Values take(Notice notice, Index rows, Index isFirst, Values carried,
              Visitor visit) {
    bool gathers = gemm.problem.gathersRows();
    Client client = {read(b, notice(kExpert)),
                     gathers ? notice(kSlots) : Value()};
    Index row = gathers ? rows.like(0) : read(b, notice(kFirstRow));
    Index steps = rows.like(countSteps(gemm));
    Work work = {.origin = {row, read(b, notice(kFirstColumn))},
                 .end = {row + rows, rows.like(gemm.problem.extents[1].size)},
                 .group = {1, 1},
                 .firstStep = steps.like(0),
                 .endStep = steps,
                 .parts = 1,
                 .isFirst = isFirst,
                 .slots = client.slots};
    if (gemm.pipeline.split > 1)
      work = takeShareOfK(gemm, work);
    buildFor(kernel, client, [&] { carried = visit(work, carried); });
    return carried;
  }

  static int64_t countSteps(const Gemm &gemm) {
    return ceilDiv(gemm.products.k.size,
                   gemm.products.getBlockElements() * gemm.pipeline.depth);
  }

  const Gemm &gemm;
  lowering::Builder &b;
  KernelBuilder &kernel;
  Finder finder;
};

class PostedWork final : public NoticedWork {
public:
  explicit PostedWork(const Gemm &gemm)
      : NoticedWork(gemm), types(getFieldTypes(gemm)),
        split(gemm.pipeline.split) {
    // The tile at hand, those that the stages can hold, and one to be found.
    int64_t steps = countSteps(gemm), stages = gemm.plan.stages;
    int64_t notices =
        split > 1 ? 1
                  : std::min(1 + ceilDiv(stages, steps) + (steps < stages + 2),
                             mapped::kMostNotices);
    auto declare = [&](ArrayRef<Type> buffers) {
      return tile::RingOp::create(b, notices, b.getTypeArrayAttr(buffers),
                                  DenseI64ArrayAttr(), IntegerAttr(),
                                  IntegerAttr());
    };
    ring = declare(types);
    // Finding a tile takes about as long as three blocks of K.
    lastCall = steps - ceilDiv(3, gemm.pipeline.depth);
    if (split == 1 && lastCall > 0 && finder.isSorted.getConstant() != 0)
      requests = declare(types.front());
    kernel.setGrid([most = finder.getMostTiles(), split = split](Host &host) {
      Index tiles(host.b, most(host));
      return split > 1 ? tiles * split : tiles.min(host.getSms());
    });
  }

  /// A block's first tile is its own number. Tiles differ in their cost, so the
  /// others are claimed, wherever there is a counter.
  void post() override {
    switch (gemm.context.choices) {
    case Readiness::Late:
      kernel.awaitPredecessor();
      break;
    case Readiness::UnlessSorted:
      finder.isSorted.branch([&] { kernel.awaitPredecessor(); });
      break;
    case Readiness::Early:
      break;
    }
    Index first = kernel.getId(tile::Id::Block) / split;
    Value start = tile::FirstOp::create(b);
    Index count =
        finder.start(first, [&](Field field) { return get(start, field); });
    tile::CommitOp::create(b, ring, start);
    if (split > 1)
      return;

    // The previous kernel may be using the counter.
    finder.isSorted.branch([&] { kernel.awaitPredecessor(); });
    Index blocks = kernel.getId(tile::Id::Blocks);
    repeat(
        b, {first, start},
        [&](const Values &last) { return Index(b, last[0]) < count; },
        [&](const Values &last) {
          Value cursor = tile::NextOp::create(b, ring, last[1]);
          tile::AcquireOp::create(b, ring, cursor);
          Values before = finder.isSorted.choose(
              [&] { return Values{claim(count, last[1])}; },
              [&] { return Values{last[0]}; });
          Index number = blocks + Index(b, before[0]);
          finder.goOn(number, count,
                      [&](Field field) { return get(cursor, field); });
          tile::CommitOp::create(b, ring, cursor);
          return Values{number, cursor};
        });
  }

  void reach(const Work &, Index step) override {
    if (requests)
      step.equals(lastCall).branch(
          [&] { tile::CommitOp::create(b, requests, at); });
  }

  void forEach(Values carried, Visitor visit) override {
    at = tile::FirstOp::create(b);
    auto notice = [&](Field field) { return get(at, field); };
    auto awaitRows = [&] {
      tile::WaitOp::create(b, ring, at);
      return read(b, notice(kRows));
    };
    if (split > 1) {
      Index rows = awaitRows();
      (rows >= 1).branch(
          [&] { take(notice, rows, Index::always(b), carried, visit); });
      tile::ReleaseOp::create(b, ring, at);
      return;
    }

    carried.append({Index::always(b), at, awaitRows()});
    repeat(
        b, carried,
        [&](const Values &values) { return Index(b, values.back()) >= 1; },
        [&](Values values) {
          Index rows(b, values.pop_back_val());
          at = values.pop_back_val();
          Index isFirst(b, values.pop_back_val());
          values = take(notice, rows, isFirst, values, visit);
          tile::ReleaseOp::create(b, ring, at);
          at = tile::NextOp::create(b, ring, at);
          values.append({isFirst.like(0), at, awaitRows()});
          return values;
        });
  }

private:
  Value get(Value cursor, Field field) {
    return tile::BufferOp::create(b, types[field], ring, cursor, field, 0);
  }

  /// As late as the tile of the `last` notice allows. Tiles that share weights
  /// then start together and meet in L2, and the blocks end together.
  Value claim(Index count, Value last) {
    if (requests) {
      tile::WaitOp::create(b, requests, last);
      tile::ReleaseOp::create(b, requests, last);
    }
    Value counter = tile::AdvanceOp::create(
        b, kernel.getPointer(kernel.map.getTally()),
        Index::get(b, sizeof(int32_t) * gemm.problem.mapping->experts, 64));
    return tile::ClaimOp::create(b, counter, count);
  }

  SmallVector<Type> types;
  int64_t split;
  Value ring;
  /// If there is one, a block asks for its next tile in this ring, at that
  /// step.
  Value requests;
  int64_t lastCall;
  /// The notice of the role that is being built.
  Value at;
};

class ExpertTilePerBlock final : public NoticedWork {
public:
  explicit ExpertTilePerBlock(const Gemm &gemm) : NoticedWork(gemm) {
    for (Type type : getFieldTypes(gemm))
      fields.push_back(tile::StagesOp::create(b, type, 1, IntegerAttr()));
    kernel.setGrid(finder.getMostTiles());
  }

  void forEach(Values carried, Visitor visit) override {
    auto notice = [&](Field field) { return fields[field]; };
    kernel.getId(tile::Id::Warp).equals(0).branch([&] {
      finder.start(kernel.getId(tile::Id::Block), notice);
    });
    tile::JoinOp::create(b, tile::Scope::Block);
    Index rows = read(b, notice(kRows));
    (rows >= 1).branch(
        [&] { take(notice, rows, Index::always(b), carried, visit); });
  }

private:
  Values fields;
};

} // namespace

std::unique_ptr<ExpertWork> lowering::createPostedWork(const Gemm &gemm) {
  return std::make_unique<PostedWork>(gemm);
}

std::unique_ptr<WorkSource>
lowering::createExpertTilePerBlock(const Gemm &gemm) {
  return std::make_unique<ExpertTilePerBlock>(gemm);
}
