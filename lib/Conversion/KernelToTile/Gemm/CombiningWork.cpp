//===- CombiningWork.cpp - Summing slots while they are in L2 -------------===//
//
// An expert's last GEMM writes k rows for each token, which the next launch
// adds up. Where experts are narrow, that traffic takes as long as the GEMM.
//
// So this work source goes through the result column of tiles by column of
// tiles. Some way behind each column it puts items that run the next launch's
// body on it, and then drop its lines from L2 before they are written back. The
// host skips that launch.
//
// An item waits only for tiles with lower numbers. All of those are claimed,
// by blocks that are running, so the blocks need not be resident together.
//
//===----------------------------------------------------------------------===//

#include "ExpertWork.h"

#include "kiln/Schedule/Mapped.h"
#include "kiln/Schedule/Tiling.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// Those of one item.
static constexpr int64_t kTokens = 64;
/// For each block: the tiles that start between a column's last and its first
/// item. By then the column is nearly always complete.
static constexpr int64_t kLag = 2;
/// In a notice of an item.
static constexpr int64_t kNoExpert = kernel::kMaxExperts;
/// The first counter is that of the other GEMMs, which may still be running.
static constexpr int64_t kClaims = 1, kFirstColumn = 2;

/// For the warps that compute, with 16 loads of 16 bytes in flight for each.
static Layout getLayout(const Gemm &gemm) {
  constexpr int64_t run = 8;
  int64_t lanes = gemm.pipeline.tile[1] / run;
  int64_t rows = 4 * kWarpSize * gemm.pipeline.warpgroups / lanes;
  return {{{Owner::Register, 2}, {Owner::Thread, rows, lanes}},
          {{Owner::Thread, lanes}, {Owner::Register, run}}};
}

namespace {

class CombiningWork final : public PostedWork {
public:
  explicit CombiningWork(const Gemm &gemm)
      : PostedWork(gemm),
        guest(kernel.replaceSuccessor(*gemm.context.successor)),
        width(gemm.pipeline.tile[1]),
        tokens(getNarrowExtent(gemm, gemm.problem.extents[0])) {
    kernel.require([slots = gemm.problem.mapping->slots](Host &host) {
      return host.getM() * slots >= mapped::kFewSlots + 1;
    });
    finder.isSorted = Index::always(b);
  }

  /// After the lag, the numbers go in rounds: a column's worth of tiles, and
  /// then the items of one column.
  void post() override {
    awaitChoices();
    Index down = finder.fillTables();
    Index blocks = kernel.getId(tile::Id::Blocks);
    Index tiles = down * finder.across, lag = (blocks * kLag).min(tiles);
    Index round = down + tokens.ceilDiv(kTokens);
    Index count = lag + round * finder.across;

    auto announce = [&](Index number, Value last, Value cursor) {
      Index past = number.max(lag) - lag;
      Index column = past / round, place = past % round;
      Index tile = number.min(lag) + column * down + place;
      (number < lag)
          .select(Index::always(b), place < down)
          .branch(
              [&] {
                (tile < tiles)
                    .branch(
                        [&] {
                          postTile(tile % down, tile / down, last, cursor);
                        },
                        [&] { postItem(tokens, column, cursor); });
              },
              [&] {
                awaitColumn(column, down, cursor);
                postItem((place - down) * kTokens, column, cursor);
              });
      tile::CommitOp::create(b, ring, cursor);
    };
    auto claim = [&] {
      return tile::ClaimOp::create(b, getCounter(count.like(kClaims)),
                                   count + blocks);
    };

    // The place before the first is the ring's last.
    Value first = tile::FirstOp::create(b), last = first;
    for (int64_t i = 0; i < notices; ++i) {
      last = i ? tile::NextOp::create(b, ring, last) : first;
      for (Notice::Field field : {Notice::Credit, Notice::FirstColumn})
        getNotice(last).write(field, count.like(0));
    }
    Value end = repeat(
                    b, {claim(), last, first},
                    [&](const Values &at) { return Index(b, at[0]) < count; },
                    [&](const Values &at) {
                      announce({b, at[0]}, at[1], at[2]);
                      Value next = tile::NextOp::create(b, ring, at[2]);
                      settle(next);
                      awaitRequest(at[2]);
                      return Values{claim(), at[2], next};
                    })
                    .back();
    getNotice(end).write(Notice::Rows, count.like(0));
    tile::CommitOp::create(b, ring, end);
    settleAllBefore(end);
  }

private:
  /// Counting tiles takes a fence, so a run of them in one column is counted
  /// once: each takes over the credit of the one before.
  void postTile(Index row, Index column, Value last, Value cursor) {
    Notice before = getNotice(last), notice = getNotice(cursor);
    tile::SyncWarpOp::create(b);
    Index credit = before.read(Notice::Credit);
    Index taken = before.read(Notice::FirstColumn)
                      .equals(column * width)
                      .select(credit, credit.like(0));
    tile::SyncWarpOp::create(b);
    before.write(Notice::Credit, credit - taken);
    notice.write(Notice::Credit, taken + 1);
    finder.describeAt(row, column, notice);
  }

  /// An item past the last token is empty.
  void postItem(Index token, Index column, Value cursor) {
    Notice notice = getNotice(cursor);
    notice.write(Notice::Rows, token.like(1));
    notice.write(Notice::Expert, token.like(kNoExpert));
    notice.write(Notice::FirstRow, token);
    notice.write(Notice::FirstColumn, column * width);
  }

  /// Waits for the end of the notice that `cursor` will replace, and counts it.
  void settle(Value cursor) {
    tile::AcquireOp::create(b, ring, cursor);
    Notice notice = getNotice(cursor);
    tile::SyncWarpOp::create(b);
    Index credit = notice.read(Notice::Credit);
    Index column = notice.read(Notice::FirstColumn) / width;
    tile::SyncWarpOp::create(b);
    (credit >= 1).branch([&] {
      tile::SignalOp::create(b, getCounter(column + kFirstColumn), credit);
      notice.write(Notice::Credit, credit.like(0));
    });
  }

  void settleAllBefore(Value cursor) {
    Index one = Index::get(b, 1);
    one.loop(one.like(notices), one, {cursor}, [&](Index, const Values &at) {
      Value next = tile::NextOp::create(b, ring, at[0]);
      settle(next);
      return Values{next};
    });
  }

  /// Whoever waits counts its own tiles meanwhile, as they end: they may be the
  /// ones that are missing.
  void awaitColumn(Index column, Index tiles, Value cursor) {
    Value counter = getCounter(column + kFirstColumn);
    repeat(
        b, {cursor, tiles.like(1)},
        [&](const Values &) {
          return Index(b, tile::PollOp::create(b, counter)) < tiles;
        },
        [&](const Values &at) {
          Index ahead(b, at[1]);
          auto settleNext = [&] {
            Value next = tile::NextOp::create(b, ring, at[0]);
            settle(next);
            return Values{next, ahead + 1};
          };
          return (ahead < notices).choose(settleNext, [&] { return at; });
        });
  }

  Values heed(const Notice &notice, Index rows, Values carried,
              Visitor visit) override {
    auto takeItem = [&] {
      if (team == tile::Team::Warpgroups)
        combine(notice.read(Notice::FirstRow),
                notice.read(Notice::FirstColumn));
      else if (team == tile::Team::Thread)
        request();
      return carried;
    };
    return notice.read(Notice::Expert).equals(kNoExpert).choose(takeItem, [&] {
      return PostedWork::heed(notice, rows, carried, visit);
    });
  }

  void combine(Index first, Index column) {
    Layout layout = getLayout(gemm);
    int64_t rows = layout.getShape()[0];
    Index end = (first + kTokens).min(tokens);
    first.loop(end, first.like(rows), {}, [&](Index row, const Values &) {
      guest.b.restoreInsertionPoint(b.saveInsertionPoint());
      Body body(guest, layout,
                {{row.to(64), column.to(64)},
                 {(end - row).min(rows), row.like(width)}});
      body.loadInputs(/*weightsToo=*/true);
      body.run();
      // In a tile that is not whole, other warps may still read the last row.
      (row + rows <= end).branch([&] {
        guest.b.restoreInsertionPoint(b.saveInsertionPoint());
        body.discardLayers();
      });
      return Values();
    });
  }

  KernelBuilder &guest;
  int64_t width;
  Index tokens;
};

} // namespace

bool lowering::canCombineWithin(const kernel::Plan &next,
                                const kernel::Plan &gemm) {
  const Problem &first = gemm.getProblem(), &second = next.getProblem();
  if (!first.products || !first.gathersRows() ||
      first.mapping->rows != Extent{1, 1} || gemm.getStores().size() != 1)
    return false;
  const kernel::Port &slots = gemm.getStores().front();
  return slots.placement.isFull() && !slots.placement.run &&
         slots.contiguous == 1 &&
         slots.getElementType().getIntOrFloatBitWidth() >= 16 &&
         second.extents == first.extents && !second.products &&
         second.reductions.empty() && !second.parts &&
         second.ranksAlong == std::array<bool, 2>() &&
         next.getSections().size() == 1 && next.getLookups().empty() &&
         llvm::all_of(next.getStores(), [](const kernel::Port &port) {
           return port.placement.isFull() && !port.placement.run &&
                  port.contiguous == 1;
         });
}

std::unique_ptr<PostedWork> lowering::createCombiningWork(const Gemm &gemm) {
  const kernel::Plan *next = gemm.context.successor;
  int64_t columns = gemm.problem.extents[1].size;
  if (!gemm.pipeline.combines || !next ||
      gemm.kernel.alignment != Alignment::Full ||
      kFirstColumn + columns / gemm.pipeline.tile[1] >
          kernel::MapOp::kCounters ||
      checkLayout(next->getProblem(), getLayout(gemm)))
    return nullptr;
  return std::make_unique<CombiningWork>(gemm);
}
