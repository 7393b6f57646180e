//===- CodeSources.cpp - The ways of an operand's codes to a stage --------===//

#include "Sources.h"

#include "kiln/Schedule/Wgmma.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

void lowering::copyBox(lowering::Builder &b, Value map,
                       std::array<Index, 2> coordinates, Value buffer,
                       bool multicast, bool streamed) {
  auto place = buffer.getDefiningOp<tile::BufferOp>();
  tile::CopyOp::create(b, map, coordinates[0], coordinates[1], buffer,
                       place.getRing(), place.getCursor(), multicast, streamed);
}

namespace {

class CodeSource : public Source {
public:
  CodeSource(const Gemm &gemm, const Operand &operand)
      : gemm(gemm), kernel(gemm.kernel), pipeline(gemm.pipeline),
        operand(operand), side(operand.side),
        place(gemm.plan.stage.operands[operand.number]),
        blockElements(gemm.products.getBlockElements()) {}

  bool bringsWeights() const override { return side == 1; }

protected:
  const Gemm &gemm;
  KernelBuilder &kernel;
  const Pipeline &pipeline;
  const Operand &operand;
  int side;
  Stage::Place place;
  int64_t blockElements;
};

class TmaSource final : public CodeSource {
public:
  TmaSource(const Gemm &gemm, const Operand &operand, bool streamed)
      : CodeSource(gemm, operand), isKMajor(operand.facts.isKMajor),
        isStreamed(streamed),
        clusterShares(wgmma::countShares(pipeline, side, isKMajor ? 8 : 64)),
        boxRows(isKMajor ? pipeline.tile[side] / clusterShares : 64),
        edgeRows(side == 0 && pipeline.staged ? std::gcd(boxRows, kEdgeBoxRows)
                                              : kEdgeBoxRows),
        extent(gemm.problem.extents[side]) {
    if (int64_t multiple = gemm.products.rowMultiple; side == 0 && multiple > 1)
      extent = {multiple, extent.divisor * multiple};
    int64_t span = pipeline.tile[side] * pipeline.multicast[side];
    int64_t beyond =
        static_cast<int64_t>(llvm::alignTo(extent.size, span)) - extent.size;
    hasEdge = extent.isDynamic() ? beyond > 0 : beyond >= kEdgeBoxRows;
    map = addMap(boxRows);
    if (hasEdge && isKMajor && boxRows > kEdgeBoxRows &&
        boxRows % edgeRows == 0)
      edgeMap = addMap(edgeRows);
  }

  void prefetch(const Work &work, Index block) override {
    for (int64_t row = 0; row < pipeline.tile[side]; row += boxRows) {
      auto [inner, outer] =
          order(work.origin[side] + row, block * blockElements);
      tile::PrefetchBoxOp::create(gemm.b, map, inner, outer);
    }
  }

  /// Blocks that need the same operand each load a share of it for all of them.
  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    int64_t sharers = work.isSplit() ? 1 : work.group[1 - side];
    int64_t shares = std::min(sharers, clusterShares);
    int64_t share = pipeline.tile[side] / shares;
    Index origin = work.origin[side];
    Index end = kernel.getExtent(extent).to(32);
    auto copyShare = [&](int64_t rank, Value by, int64_t rows) {
      for (int64_t row = rank * share; row < (rank + 1) * share; row += rows) {
        Index first = origin + row;
        if (hasEdge)
          first = (first < end).select(first, first.like(0));
        std::array coordinates = order(first, block * blockElements);
        copyBox(gemm.b, by, coordinates,
                slot.get(place.buffer, place.firstRow + row, rows), sharers > 1,
                isStreamed);
      }
    };
    for (int64_t rank = 0; rank < shares; ++rank) {
      Index isMine = sharers == 1 ? Index::always(gemm.b)
                     : shares == 1
                         ? kernel.getId(tile::Id::Rank).equals(block % sharers)
                         : kernel.getId(tile::Id::Rank).equals(rank);
      Index isWhole = edgeMap
                          ? origin + ((rank + 1) * share - kEdgeBoxRows) < end
                          : Index::always(gemm.b);
      isMine.branch([&] {
        isWhole.branch([&] { copyShare(rank, map, boxRows); },
                       [&] { copyShare(rank, edgeMap, edgeRows); });
      });
    }
  }

private:
  /// As a tensor map has them: the contiguous one first.
  template <typename T>
  std::array<T, 2> order(T alongLines, T alongK) const {
    return {isKMajor ? alongK : alongLines, isKMajor ? alongLines : alongK};
  }

  Value addMap(int64_t rows) {
    // A box is only 128 bytes wide; fetching 256 keeps DRAM efficient.
    return kernel.addTensorMap(operand.codes, order(extent, gemm.products.k),
                               order(rows, blockElements), /*swizzle=*/128,
                               /*l2Promotion=*/256);
  }

  bool isKMajor, isStreamed;
  int64_t clusterShares, boxRows, edgeRows;
  /// The lines of `map`, and whether a tile may reach far beyond them.
  Extent extent;
  bool hasEdge;
  /// The second has boxes of `edgeRows`, where those are smaller.
  Value map, edgeMap;
};

class AsyncCopySource final : public CodeSource {
public:
  using CodeSource::CodeSource;

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    Window window = getWindow(work, pipeline.tile);
    Index first = block.to(64) * blockElements;
    Index k = kernel.getExtent(gemm.products.k);
    // A stage of several blocks may reach past the end of K.
    if (pipeline.depth > 1 &&
        gemm.products.k.size % (blockElements * pipeline.depth) != 0)
      k = k.max(first);
    Index count = countWithin(k, first, blockElements);
    tile::FillOp::create(
        gemm.b, slot.get(place.buffer, place.firstRow, pipeline.tile[side]),
        kernel.getPointer(operand.codes),
        kernel.getLeadingDimension(operand.codes.buffer), window.origin[side],
        first, window.size[side], count);
  }
};

} // namespace

std::unique_ptr<Source> lowering::createTmaSource(const Gemm &gemm,
                                                  const Operand &operand,
                                                  bool streamed) {
  return std::make_unique<TmaSource>(gemm, operand, streamed);
}

std::unique_ptr<Source>
lowering::createAsyncCopySource(const Gemm &gemm, const Operand &operand) {
  return std::make_unique<AsyncCopySource>(gemm, operand);
}
