//===- EncodedSources.cpp - The ways of encoded weights to a stage --------===//
//
// Codes and arranged tables travel as boxes of bytes. In memory each is a
// matrix with a row for each of the weight's lines, or if it is arranged, for
// each slab. A stage's boxes serve all its blocks of K, so they come with the
// first.
//
//===----------------------------------------------------------------------===//

#include "Sources.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

namespace {

/// One tensor of a weight.
struct Part {
  kernel::View view;
  Stage::Boxes boxes;
  bool isArranged;
  /// The elements of K to one of the tensor's.
  int64_t group;
};

class BoxSource : public Source {
public:
  BoxSource(const Gemm &gemm, const Part &part)
      : gemm(gemm), part(part),
        buffer(gemm.plan.stage.buffers[part.boxes.buffer]),
        lines(part.isArranged ? kSlabLines : 1),
        bits(getElementTypeOrSelf(part.view.buffer).getIntOrFloatBitWidth()),
        rows(ceilDiv(gemm.problem.extents[1].size, lines)) {
    int64_t length = ceilDiv(gemm.products.k.size, part.group);
    if (part.isArranged && part.group == 1)
      length = ceilDiv(length, kSlabLines) * kSlabLines;
    rowBytes = toBytes(bits, lines * length);
  }

  bool bringsWeights() const override { return true; }

protected:
  /// Gives each box's first row in the buffer, and its first `unit` bytes
  /// within a row in memory.
  void forEachBox(Index block, int64_t unit,
                  function_ref<void(int64_t, Index)> visit) const {
    Index first = block * gemm.products.getBlockElements();
    for (int64_t row = 0; row < buffer.rows; row += part.boxes.rows) {
      Index element = first + row / part.boxes.rows * part.boxes.reach;
      Index number = element / part.group;
      visit(row,
            lines * bits < 8 ? number / 2 : number * (lines * bits / 8 / unit));
    }
  }

  const Gemm &gemm;
  Part part;
  SharedBuffer buffer;
  /// The lines in a row of memory, the bits of an element, and the rows.
  int64_t lines, bits, rows, rowBytes;
};

class TmaBoxSource final : public BoxSource {
public:
  TmaBoxSource(const Gemm &gemm, const Part &part, bool streamed)
      : BoxSource(gemm, part), isStreamed(streamed),
        // A box has at most 256 elements in a row, so they are made wide.
        unit(part.isArranged ? 8 : 1) {
    map = gemm.kernel.addTensorMap(
        part.view, {Extent{rowBytes / unit}, Extent{rows}},
        {buffer.getRowBytes() / unit, part.boxes.rows},
        buffer.isSwizzled ? buffer.getRowBytes() : 0, /*l2Promotion=*/256,
        KernelBuilder::Units{gemm.b.getIntegerType(8 * unit), lines});
  }

  void prefetch(const Work &work, Index block) override {
    (block % gemm.pipeline.depth).equals(0).branch([&] {
      forEachBox(block, unit, [&](int64_t, Index along) {
        tile::PrefetchBoxOp::create(gemm.b, map, along, work.origin[1] / lines);
      });
    });
  }

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    if (slot.number > 0)
      return;
    forEachBox(block, unit, [&](int64_t row, Index along) {
      copyBox(gemm.b, map, {along, work.origin[1] / lines},
              slot.get(part.boxes.buffer, row, part.boxes.rows),
              /*multicast=*/false, isStreamed);
    });
  }

private:
  bool isStreamed;
  int64_t unit;
  Value map;
};

class AsyncBoxSource final : public BoxSource {
public:
  using BoxSource::BoxSource;

  void deliver(const Work &work, Index block, const Slot &slot,
               const Values &) override {
    if (slot.number > 0)
      return;
    KernelBuilder &kernel = gemm.kernel;
    Window window = getWindow(work, gemm.pipeline.tile);
    Index stride =
        kernel.getLeadingDimension(part.view.buffer) * (lines * bits) / 8;
    forEachBox(block, /*unit=*/1, [&](int64_t row, Index along) {
      tile::FillBytesOp::create(
          gemm.b, slot.get(part.boxes.buffer), kernel.getPointer(part.view),
          window.origin[1] / lines * stride + along.to(64), stride,
          window.size[1].ceilDiv(lines),
          along.like(rowBytes) - along.min(rowBytes), row, part.boxes.rows);
    });
  }
};

} // namespace

static SmallVector<Part> listParts(const Gemm &gemm, const Operand &operand) {
  const Encoding &encoding = *operand.facts.format.encoding;
  const Stage::Encoded &encoded = gemm.plan.stage.encoded[operand.number - 1];
  SmallVector<Part> parts = {
      {operand.codes, encoded.codes, encoding.isArranged, 1}};
  // A group of all K also reaches over the end of the last stage.
  int64_t group = encoding.block[1] == kAll ? INT32_MAX : encoding.block[1];
  if (encoded.scales)
    parts.push_back({operand.scales, *encoded.scales, true, group});
  if (encoded.zeros)
    parts.push_back({operand.zeros, *encoded.zeros, true, group});
  return parts;
}

void lowering::addEncodedTmaSources(Sources &sources, const Gemm &gemm,
                                    const Operand &operand, bool streamed) {
  for (const Part &part : listParts(gemm, operand))
    sources.push_back(std::make_unique<TmaBoxSource>(gemm, part, streamed));
}

void lowering::addEncodedAsyncSources(Sources &sources, const Gemm &gemm,
                                      const Operand &operand) {
  for (const Part &part : listParts(gemm, operand))
    sources.push_back(std::make_unique<AsyncBoxSource>(gemm, part));
}
