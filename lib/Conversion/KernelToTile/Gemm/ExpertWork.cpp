//===- ExpertWork.cpp - The work sources of a GEMM over experts -----------===//

#include "ExpertWork.h"

#include "kiln/Schedule/Mapped.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

ExpertWork::ExpertWork(const Gemm &gemm)
    : gemm(gemm), b(gemm.b), kernel(gemm.kernel), finder(gemm),
      steps(ceilDiv(gemm.products.k.size,
                    gemm.products.getBlockElements() * gemm.pipeline.depth)) {}

/// Gathered rows count from the tile's first.
Values ExpertWork::take(const Notice &notice, Index rows, Index isFirst,
                        Values carried, Visitor visit) {
  bool gathers = gemm.problem.gathersRows();
  Client client = {notice.read(Notice::Expert),
                   gathers ? notice.getBuffer(Notice::Slots) : Value()};
  Index row = gathers ? rows.like(0) : notice.read(Notice::FirstRow);
  Work work = {.origin = {row, notice.read(Notice::FirstColumn)},
               .end = {row + rows, rows.like(gemm.problem.extents[1].size)},
               .group = {1, 1},
               .firstStep = rows.like(0),
               .endStep = rows.like(steps),
               .parts = 1,
               .isFirst = isFirst,
               .slots = client.slots};
  if (gemm.pipeline.split > 1)
    work = takeShareOfK(gemm, work);
  buildFor(kernel, client, [&] { carried = visit(work, carried); });
  return carried;
}

//===----------------------------------------------------------------------===//
// Blocks with roles
//===----------------------------------------------------------------------===//

PostedWork::PostedWork(const Gemm &gemm)
    : ExpertWork(gemm), types(Notice::getTypes(gemm)) {
  // The tile at hand, those that the stages can hold, and one to be found.
  int64_t stages = gemm.plan.stages, split = gemm.pipeline.split;
  notices = split > 1
                ? 1
                : std::min(1 + ceilDiv(stages, steps) + (steps < stages + 2),
                           mapped::kMostNotices);
  auto declare = [&](ArrayRef<Type> buffers) {
    return tile::RingOp::create(b, notices, b.getTypeArrayAttr(buffers),
                                DenseI64ArrayAttr(), IntegerAttr(),
                                IntegerAttr());
  };
  ring = declare(types);
  constexpr int64_t blocksWhileFinding = 3;
  lastCall = steps - ceilDiv(blocksWhileFinding, gemm.pipeline.depth);
  if (split == 1 && lastCall > 0 && finder.isSorted.getConstant() != 0)
    requests = declare(types.front());
  kernel.setGrid([most = finder.getMostTiles(), split](Host &host) {
    Index tiles(host.b, most(host));
    return split > 1 ? tiles * split : tiles.min(host.getSms());
  });
}

Notice PostedWork::getNotice(Value cursor) const {
  return {b, [this, cursor](Notice::Field field) -> Value {
            return tile::BufferOp::create(b, types[field], ring, cursor, field,
                                          0);
          }};
}

Value PostedWork::getCounter(Index number) {
  return tile::AdvanceOp::create(
      b, kernel.getPointer(kernel.map.getTally()),
      (number + gemm.problem.mapping->experts).to(64) * sizeof(int32_t));
}

void PostedWork::awaitChoices() {
  if (kernel.getKept(kernel.map.getChoices()))
    return kernel.awaitKept(kernel.map.getChoices());
  if (int64_t few = gemm.context.choicesAreLateUpTo)
    (getNarrowExtent(gemm, gemm.problem.extents[0]) <= few).branch([&] {
      kernel.awaitPredecessor();
    });
  switch (gemm.context.choices) {
  case Readiness::Late:
    return kernel.awaitPredecessor();
  case Readiness::UnlessSorted:
    return finder.isSorted.branch([&] { kernel.awaitPredecessor(); });
  case Readiness::Early:
    return;
  }
}

/// That is as late as can be. Tiles that share weights then start together and
/// meet in L2, and the blocks end together.
void PostedWork::awaitRequest(Value last) {
  if (!requests)
    return;
  tile::WaitOp::create(b, requests, last);
  tile::ReleaseOp::create(b, requests, last);
}

void PostedWork::request() {
  if (requests)
    tile::CommitOp::create(b, requests, at);
}

void PostedWork::reach(const Work &, Index step) {
  if (requests)
    step.equals(lastCall).branch([&] { request(); });
}

/// A block's first tile is its own number. Tiles differ in their cost, so the
/// others are claimed, wherever there is a counter.
void PostedWork::post() {
  awaitChoices();
  Index first = kernel.getId(tile::Id::Block) / gemm.pipeline.split;
  Value start = tile::FirstOp::create(b);
  Index count = finder.start(first, getNotice(start));
  tile::CommitOp::create(b, ring, start);
  if (gemm.pipeline.split > 1)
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
        auto claim = [&] {
          awaitRequest(last[1]);
          return Values{
              tile::ClaimOp::create(b, getCounter(count.like(0)), count)};
        };
        Values before =
            finder.isSorted.choose(claim, [&] { return Values{last[0]}; });
        Index number = blocks + Index(b, before[0]);
        finder.goOn(number, count, getNotice(cursor));
        tile::CommitOp::create(b, ring, cursor);
        return Values{number, cursor};
      });
}

Values PostedWork::heed(const Notice &notice, Index rows, Values carried,
                        Visitor visit) {
  Index isFirst(b, carried.pop_back_val());
  carried = take(notice, rows, isFirst, carried, visit);
  carried.push_back(isFirst.like(0));
  return carried;
}

void PostedWork::forEach(Values carried, Visitor visit) {
  at = tile::FirstOp::create(b);
  auto awaitRows = [&] {
    tile::WaitOp::create(b, ring, at);
    return getNotice(at).read(Notice::Rows);
  };
  carried.push_back(Index::always(b));
  if (gemm.pipeline.split > 1) {
    Index rows = awaitRows();
    (rows >= 1).branch([&] { heed(getNotice(at), rows, carried, visit); });
    tile::ReleaseOp::create(b, ring, at);
    return;
  }

  carried.append({at, awaitRows()});
  repeat(
      b, carried,
      [&](const Values &values) { return Index(b, values.back()) >= 1; },
      [&](Values values) {
        Index rows(b, values.pop_back_val());
        at = values.pop_back_val();
        values = heed(getNotice(at), rows, values, visit);
        tile::ReleaseOp::create(b, ring, at);
        at = tile::NextOp::create(b, ring, at);
        values.append({at, awaitRows()});
        return values;
      });
}

std::unique_ptr<PostedWork> lowering::createPostedWork(const Gemm &gemm) {
  std::unique_ptr<PostedWork> combining = createCombiningWork(gemm);
  return combining ? std::move(combining) : std::make_unique<PostedWork>(gemm);
}

//===----------------------------------------------------------------------===//
// Blocks in lockstep
//===----------------------------------------------------------------------===//

namespace {
class ExpertTilePerBlock final : public ExpertWork {
public:
  explicit ExpertTilePerBlock(const Gemm &gemm) : ExpertWork(gemm) {
    for (Type type : Notice::getTypes(gemm))
      fields.push_back(tile::StagesOp::create(b, type, 1, IntegerAttr()));
    kernel.setGrid(finder.getMostTiles());
  }

  void forEach(Values carried, Visitor visit) override {
    Notice notice(b, [&](Notice::Field field) { return fields[field]; });
    kernel.getId(tile::Id::Warp).equals(0).branch([&] {
      finder.start(kernel.getId(tile::Id::Block), notice);
    });
    tile::JoinOp::create(b, tile::Scope::Block);
    Index rows = notice.read(Notice::Rows);
    (rows >= 1).branch(
        [&] { take(notice, rows, Index::always(b), carried, visit); });
  }

private:
  Values fields;
};
} // namespace

std::unique_ptr<WorkSource>
lowering::createExpertTilePerBlock(const Gemm &gemm) {
  return std::make_unique<ExpertTilePerBlock>(gemm);
}
