//===- GatheredSources.cpp - The ways of scattered rows to a stage --------===//
//
// TMA cannot gather, so threads copy the rows of a tile's slots with cp.async,
// and their scales too. Nor can it copy what a prologue keeps in shared memory.
//
//===----------------------------------------------------------------------===//

#include "../Experts.h"
#include "../Places.h"
#include "Sources.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// The rows of `buffer` for a tile, once for all of K. `sharers` neighbouring
/// threads of the `threads` hold each.
static Tile getRowNumbers(const Gemm &gemm, const Work &work, Value buffer,
                          int64_t threads, int64_t sharers) {
  lowering::Builder &b = gemm.b;
  int64_t rows = gemm.pipeline.tile[0];
  int64_t atOnce = std::gcd(rows, threads / sharers);
  lowering::Builder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(work.origin[1]);
  Layout layout(
      {{Owner::Register, rows / atOnce}, {Owner::Thread, atOnce, sharers}}, {});
  if (work.slots)
    return readRowNumbers(gemm.kernel, work.slots, buffer, layout);
  // One tile has all rows.
  Value all = tile::IndicesOp::create(
      b, tile::getTileType(layout, b.getI32Type()), Index::get(b, 0), 1);
  return Integers(b, all).min(work.end[0] - 1);
}

namespace {

class GatheredCodes final : public Source {
public:
  GatheredCodes(const Gemm &gemm, int64_t threads)
      : gemm(gemm), threads(threads) {}

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    constexpr int64_t threadsOfLine = 8;
    KernelBuilder &kernel = gemm.kernel;
    kernel::View codes = gemm.operands.front().codes;
    int64_t elements = gemm.products.getBlockElements();
    Index first = block * elements;
    Index k = first.like(gemm.products.k.size);
    // A stage may reach past the end of K.
    if (gemm.products.k.size % (elements * gemm.pipeline.depth) != 0)
      k = k.max(first);
    // Threads must not read what was never written, but wgmma may.
    Index rows = kernel.gpu.hasWarpgroupMma ? work.end[0]
                                            : k.like(gemm.pipeline.tile[0]);
    Tile numbers =
        getRowNumbers(gemm, work, codes.buffer, threads, threadsOfLine);
    auto gather = [&](Index columns) {
      tile::GatherOp::create(
          gemm.b, slot.get(gemm.plan.stage.operands.front().buffer),
          kernel.getPointer(codes), kernel.getLeadingDimension(codes.buffer),
          first.to(64), numbers, rows, columns);
    };
    // A copy that fills up with zeros takes three times the instructions.
    int64_t whole = gemm.products.k.size / elements;
    int64_t all = llvm::alignTo(ceilDiv(gemm.products.k.size, elements),
                                gemm.pipeline.depth);
    if (all - gemm.pipeline.depth + slot.number < whole)
      return gather(first.like(elements));
    (block < whole)
        .branch([&] { gather(first.like(elements)); },
                [&] { gather(countWithin(k, first, elements)); });
  }

private:
  const Gemm &gemm;
  int64_t threads;
};

/// The rows' scales, and that of each strip's block of weights.
class GatheredScales final : public Source {
public:
  GatheredScales(const Gemm &gemm, int64_t threads)
      : gemm(gemm), threads(threads) {}

  void warmUp(const Work &work) override { prefetchBlockScales(gemm, work); }

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    ArrayRef<Stage::Strip> strips = gemm.plan.stage.strips;
    const Operand &lhs = gemm.operands.front();
    copy(lhs, slot.get(*strips.front().byRow),
         getRowNumbers(gemm, work, lhs.scales.buffer, threads, /*sharers=*/1),
         block);
    for (const Stage::Strip &strip : strips) {
      if (!strip.byBlock)
        continue;
      const Operand &weights = gemm.getWeights(strip.product);
      Index line = (work.origin[1] + strip.firstColumn).min(work.end[1] - 1) /
                   weights.facts.format.scales->block[0];
      copy(weights, slot.get(*strip.byBlock),
           tile::SplatOp::create(
               gemm.b, tile::getTileType({}, gemm.b.getI32Type()), line),
           block);
    }
  }

private:
  void copy(const Operand &operand, Value buffer, Value lines, Index block) {
    KernelBuilder &kernel = gemm.kernel;
    Index across = kernel.getLeadingDimension(operand.scales.buffer);
    Index along = across.like(1);
    if (!operand.facts.format.scales->isKMajor)
      std::swap(across, along);
    tile::GatherOp::create(gemm.b, buffer, kernel.getPointer(operand.scales),
                           across, block.to(64) * along, lines,
                           block.like(tile::getLayout(lines).getShape()[0]),
                           block.like(1));
  }

  const Gemm &gemm;
  int64_t threads;
};

} // namespace

std::unique_ptr<Source> lowering::createGatheredCodeSource(const Gemm &gemm,
                                                           int64_t threads) {
  return std::make_unique<GatheredCodes>(gemm, threads);
}

std::unique_ptr<Source> lowering::createGatheredScaleSource(const Gemm &gemm,
                                                            int64_t threads) {
  return std::make_unique<GatheredScales>(gemm, threads);
}
