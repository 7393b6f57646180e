//===- Prologue.cpp - Earlier launches, within a GEMM's blocks ------------===//

#include "Prologue.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

static constexpr int64_t kPartials = GuestTiling::kMostPartials;

static bool spansRow(Pair block) { return block[1] == kAll; }

Prologue::Prologue(const Gemm &gemm) : gemm(gemm) {
  if (!gemm.context.prologue)
    return;
  lowering::Builder &b = gemm.b;
  auto getType = [&](int64_t rows, int64_t columns, Type element) -> Type {
    return b.getType<tile::SharedType>(rows, columns, element,
                                       tile::Arrangement::Plain);
  };
  for (const kernel::Guest &guest : gemm.context.prologue->guests) {
    auto types = llvm::map_to_vector(guest.kept, [&](Value buffer) {
      return getType(1, kernel::countKeptBytes(buffer, gemm.context.maxM),
                     b.getI8Type());
    });
    Value ring =
        tile::RingOp::create(b, 1, b.getTypeArrayAttr(types),
                             DenseI64ArrayAttr(), IntegerAttr(), IntegerAttr());
    Guest &added = guests.emplace_back(
        Guest{gemm.kernel.replacePredecessor(guest.plan,
                                             gemm.context.prologue->launches),
              *guest.fit(4 * gemm.pipeline.warpgroups, gemm.kernel.gpu), ring});
    for (auto [i, buffer] : llvm::enumerate(guest.kept))
      gemm.kernel.kept[buffer] = tile::BufferOp::create(
          b, types[i], ring, tile::FirstOp::create(b), i, 0);
    for (const Reduction &reduction : guest.plan.getProblem().reductions)
      if (added.tiling.mimicked && spansRow(reduction.block))
        added.partials.push_back(tile::StagesOp::create(
            b,
            getType(added.tiling.tiling.getSide(0), kPartials, b.getF32Type()),
            1, IntegerAttr()));
  }
}

void Prologue::build() {
  KernelBuilder &kernel = gemm.kernel;
  // What is only repeated reads nothing that the previous kernel writes.
  bool isRepeated = !guests.empty() && gemm.context.prologue->launches == 0;
  if (!isRepeated)
    kernel.awaitPredecessor();
  for (const Guest &guest : guests) {
    for (Value input : guest.builder.plan.getFusion().getInputs())
      kernel.awaitKept(input);
    guest.builder.b.restoreInsertionPoint(gemm.b.saveInsertionPoint());
    run(guest);
  }
  if (isRepeated)
    kernel.awaitPredecessor();
  for (const kernel::Port &port : kernel.plan.getLoads())
    kernel.awaitKept(port.buffer);
}

void Prologue::run(const Guest &guest) {
  KernelBuilder &builder = guest.builder;
  Index rows = builder.getExtent(builder.plan.getProblem().extents[0]).to(32);
  int64_t side = guest.tiling.tiling.getSide(0);
  if (gemm.context.maxM <= side)
    return runRows(guest, rows.like(0),
                   gemm.context.maxM == 1 ? rows.like(1) : rows, /*last=*/true);
  rows.like(0).loop(
      rows, rows.like(side), {}, [&](Index first, const Values &) {
        runRows(guest, first, countWithin(rows, first, side), /*last=*/false);
        // The next rows have the same room for their partial
        // results.
        if (!guest.partials.empty())
          tile::JoinOp::create(builder.b, tile::Scope::Block);
        return Values();
      });
  tile::CommitOp::create(builder.b, guest.ring,
                         tile::FirstOp::create(builder.b));
}

/// The first column and the width of each piece, by block, turn and repeat. One
/// that lies beyond the row has no width.
static SmallVector<Pair> listPieces(const GuestTiling &guest, int64_t length) {
  if (!guest.mimicked)
    return {{0, length}};
  const Tiling &own = *guest.mimicked;
  int64_t ofWarp = own.lanes[1] * own.vector[1], atOnce = guest.tiling.warps[1];
  SmallVector<Pair> pieces;
  for (int64_t block = 0; block < own.cluster[1]; ++block) {
    for (int64_t warp = 0; warp < own.warps[1]; warp += atOnce) {
      for (int64_t repeat = 0; repeat < own.repeat[1]; ++repeat) {
        int64_t first =
            ((block * own.repeat[1] + repeat) * own.warps[1] + warp) * ofWarp;
        int64_t width = std::min(atOnce, own.warps[1] - warp) * ofWarp;
        pieces.push_back(
            {first, std::clamp<int64_t>(length - first, 0, width)});
      }
    }
  }
  return pieces;
}

std::vector<std::optional<Body>>
Prologue::makeBodies(const Guest &guest, Index first, Index count) {
  KernelBuilder &builder = guest.builder;
  std::vector<std::optional<Body>> bodies;
  for (auto [column, width] :
       listPieces(guest.tiling, builder.plan.getProblem().extents[1].size)) {
    std::optional<Body> &body = bodies.emplace_back();
    if (width > 0)
      body.emplace(builder, guest.tiling.tiling.getLayout(),
                   Window{{first.to(64), first.to(64).like(column)},
                          {count, count.like(width)}});
  }
  return bodies;
}

/// As in a walk along a long row, the body is lowered once for each reduction
/// over pieces, and once for its results. But all inputs are loaded only once.
void Prologue::runRows(const Guest &guest, Index first, Index count,
                       bool last) {
  KernelBuilder &builder = guest.builder;
  std::vector<std::optional<Body>> loaded = makeBodies(guest, first, count);
  for (std::optional<Body> &body : loaded)
    if (body)
      body->loadInputs(/*weightsToo=*/true);
  tile::IssueLoadsOp::create(builder.b);

  struct Result {
    Body &piece;
    const kernel::Port &port;
    Tile tile;
  };
  SmallVector<Result> results;
  Values totals;
  auto pass = [&](bool stores) {
    SmallVector<Terms> pieces(loaded.size());
    for (auto [piece, terms] : llvm::zip(loaded, pieces)) {
      if (!piece)
        continue;
      Body body = *piece;
      size_t seen = 0;
      body.onReduction = [&](const Terms &met) -> Value {
        if (guest.partials.empty() || !spansRow(met.block))
          return {};
        size_t number = seen++;
        if (number < totals.size())
          return totals[number];
        if (number == totals.size())
          terms = met;
        return Tile::zeros(builder.b, body.getLayout(met.block));
      };
      body.onStore = [&](const kernel::Port &port, Tile tile) {
        if (stores)
          results.push_back({*piece, port, tile});
        return true;
      };
      body.run();
    }
    return pieces;
  };
  for (Value partials : guest.partials)
    totals.push_back(reduceAsMimicked(guest, pass(/*stores=*/false), partials));
  pass(/*stores=*/true);

  // The block waits only for its copies.
  for (auto [piece, port, tile] : results) {
    if (Value copy = gemm.kernel.kept.lookup(port.buffer)) {
      builder.kept[port.buffer] = copy;
      piece.store(port, tile);
      builder.kept.erase(port.buffer);
    }
  }
  if (last)
    tile::CommitOp::create(builder.b, guest.ring,
                           tile::FirstOp::create(builder.b));
  if (gemm.context.prologue->launches == 0 || !gemm.context.isFirstSection)
    return;
  builder.getId(tile::Id::Block).equals(0).branch([&] {
    for (auto [piece, port, tile] : results)
      piece.store(port, tile);
  });
}

/// A reduction combines each thread's registers, then lanes, and last the
/// results of all warps, as a balanced tree.
Value Prologue::reduceAsMimicked(const Guest &guest, ArrayRef<Terms> pieces,
                                 Value partials) {
  lowering::Builder &b = guest.builder.b;
  const Tiling &own = *guest.tiling.mimicked;
  Tiling turn = guest.tiling.tiling;
  turn.repeat[1] = own.repeat[1];
  Layout layout = turn.getLayout(), folded = layout.foldRegisters(1);
  tile::Combiner combiner = pieces.front().combiner;
  auto getType = [&](const Layout &of) {
    return tile::getTileType(of, b.getF32Type());
  };
  auto reduce = [&](Value source, int64_t columns) -> Value {
    return tile::ReduceOp::create(
        b, getType(*tile::getLayout(source).reduce({1, columns})), combiner,
        source, Value(), IntegerAttr(), IntegerAttr());
  };
  Index zero = Index::get(b, 0, 64), stride = zero.like(kPartials);
  Index rows = Index::get(b, turn.getSide(0));

  int64_t count = 0;
  while (!pieces.empty()) {
    ArrayRef<Terms> repeats = pieces.take_front(own.repeat[1]);
    pieces = pieces.drop_front(own.repeat[1]);
    auto join = [&](Value Terms::*member) -> Value {
      if (!(repeats.front().*member))
        return {};
      Values parts =
          llvm::map_to_vector(repeats, [&](const Terms &terms) -> Value {
            return terms.source
                       ? Tile(b, terms.*member).widen()
                       : Tile::zeros(b, guest.tiling.tiling.getLayout());
          });
      return parts.size() == 1
                 ? parts.front()
                 : tile::ConcatenateOp::create(b, getType(layout), parts);
    };
    Value source = join(&Terms::source);
    Value ofWarps = reduce(tile::FoldOp::create(b, getType(folded), combiner,
                                                source, join(&Terms::factor)),
                           own.lanes[1]);
    int64_t warps =
        std::min(turn.warps[1], own.warps[1] - count % own.warps[1]);
    tile::StoreOp::create(b, ofWarps, partials, stride, zero, zero.like(count),
                          rows, rows.like(warps), /*contiguous=*/1,
                          /*vector=*/1);
    count += warps;
  }
  tile::JoinOp::create(b, tile::Scope::Block);
  return reduce(
      tile::LoadOp::create(
          b, getType({layout.getFactors(0), {{Owner::Register, count}}}),
          partials, stride, zero, zero, rows, rows.like(count),
          /*contiguous=*/1, /*vector=*/1, /*streaming=*/false, IntegerAttr()),
      count);
}
