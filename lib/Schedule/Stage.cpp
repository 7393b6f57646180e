//===- Stage.cpp - What a stage of a GEMM's ring holds --------------------===//

#include "kiln/Schedule/Stage.h"

#include "kiln/Layout/Fragments.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kiln;

int64_t kiln::countSpans(const Products &products) {
  int64_t spans = 1;
  for (unsigned i = 0; i < products.getNumOperands(); ++i)
    if (const Format &format = products.getOperand(i).format;
        format.hasScalesAlongK())
      spans = std::max(spans,
                       products.getBlockElements() / format.scales->block[1]);
  return spans;
}

Stage::Stage(const Products &products, Shape shape)
    : shape(shape), spans(countSpans(products)) {
  auto add = [&](SharedBuffer buffer) {
    buffers.push_back(buffer);
    return static_cast<unsigned>(buffers.size() - 1);
  };
  auto addCodes = [&](int64_t lines, const Multiplicand &operand) {
    operands.push_back({add({lines, products.getBlockElements(),
                             operand.format.bits, /*isSwizzled=*/true})});
  };
  auto addFloats = [&](int64_t rows, int64_t columns) {
    return add({rows, columns, 32, /*isSwizzled=*/false});
  };

  addCodes(shape.tile[0], products.lhs);
  if (products.decodes()) {
    codeBuffers = 1;
    for (const Multiplicand &rhs : products.rhs)
      addEncoded(rhs.format, products.getBlockElements() * shape.depth);
    return;
  }
  const Multiplicand &first = products.rhs.front();
  bool joins = shape.joinsWeights &&
               llvm::all_of(products.rhs, [&](const Multiplicand &rhs) {
                 return rhs.isKMajor == first.isKMajor &&
                        rhs.format.bits == first.format.bits;
               });
  for (const Multiplicand &rhs : products.rhs) {
    if (joins && &rhs != &first)
      operands.push_back({operands.back().buffer,
                          std::exchange(buffers.back().rows,
                                        buffers.back().rows + shape.tile[1])});
    else
      addCodes(shape.tile[1], rhs);
  }
  codeBuffers = buffers.size();

  bool isCopied = shape.route == ScaleRoute::Copied;
  // Each stage's box must start where TMA can write.
  int64_t scaledRows =
      isCopied && !products.gathersRows
          ? llvm::alignTo(shape.tile[0], kCopyAlignment / sizeof(float))
          : shape.tile[0];
  for (auto [product, rhs] : llvm::enumerate(products.rhs)) {
    Scaling scaling = rhs.format.getScaling();
    for (int64_t column = 0; shape.strip && column < shape.tile[1];
         column += shape.strip) {
      Strip strip = {static_cast<unsigned>(product), column};
      // Copied, the rows' scales serve all strips as they are.
      if (isCopied && !strips.empty())
        strip.byRow = strips.front().byRow;
      else if (products.lhs.format.hasScalesAlongK() ||
               scaling == Scaling::ByBlock)
        strip.byRow = addFloats(scaledRows, 1);
      if (scaling == Scaling::ByLine)
        strip.byColumn = addFloats(1, shape.strip);
      else if (isCopied)
        strip.byBlock = addFloats(1, 1);
      strips.push_back(strip);
    }
  }
  for (size_t i = 0, count = (spans - 1) * (buffers.size() - codeBuffers);
       i < count; ++i)
    add(buffers[codeBuffers + i]);
}

GroupRun::GroupRun(const Encoding &encoding, int64_t share) {
  int64_t group = encoding.block[1] == kAll ? share : encoding.block[1];
  reach = share % group == 0 ? share : std::gcd(share, group);
  count = ceilDiv(reach, group);
}

/// `elements` are those of K in the stage.
void Stage::addEncoded(const Format &format, int64_t elements) {
  const Encoding &encoding = *format.encoding;
  int64_t share = elements / shape.teams, slabs = shape.tile[1] / kSlabLines;
  auto add = [&](int64_t rows, int64_t reach, int64_t bytes, bool isSwizzled) {
    buffers.push_back({elements / reach * rows, bytes, 8, isSwizzled});
    ++boxBuffers;
    return Boxes{static_cast<unsigned>(buffers.size() - 1), rows, reach};
  };
  constexpr int64_t widestSwizzle = 128;
  int64_t bytes = std::min(toBytes(format.bits, share), widestSwizzle);
  Encoded weights = {
      encoding.isArranged
          ? add(slabs, kArrangedChunkBytes * 8 / (kSlabLines * format.bits),
                kArrangedChunkBytes, /*isSwizzled=*/false)
          : add(shape.tile[1], bytes * 8 / format.bits, bytes,
                /*isSwizzled=*/true)};

  GroupRun groups(encoding, share);
  auto addTable = [&](const GroupTable &table) -> std::optional<Boxes> {
    if (!table.isArranged)
      return std::nullopt;
    int64_t used = toBytes(getInfo(table.type).bits, groups.count * kSlabLines);
    return add(slabs, groups.reach, std::max(used, kCopyAlignment),
               /*isSwizzled=*/false);
  };
  weights.scales = addTable(encoding.scales);
  if (encoding.zeros)
    weights.zeros = addTable(*encoding.zeros);
  operands.push_back({weights.codes.buffer});
  encoded.push_back(weights);
}

/// Scales come last, because they need less alignment.
llvm::SmallVector<unsigned, 16> Stage::listAll() const {
  llvm::SmallVector<unsigned, 16> all(
      shape.depth * (buffers.size() - boxBuffers) + boxBuffers);
  for (int64_t slot = 0; slot < shape.depth; ++slot)
    for (unsigned buffer = 0; buffer < buffers.size(); ++buffer)
      all[getPosition(slot, buffer)] = buffer;
  return all;
}

int64_t Stage::getPosition(int64_t slot, unsigned buffer) const {
  if (buffer < codeBuffers)
    return slot * codeBuffers + buffer;
  if (holdsBoxes(buffer))
    return (shape.depth - 1) * codeBuffers + buffer;
  return (shape.depth - 1) * codeBuffers +
         slot * (std::ssize(buffers) - codeBuffers) + buffer;
}

int64_t Stage::getCodeBytes(int side) const {
  int64_t bytes = 0;
  for (unsigned buffer = side; buffer < (side ? codeBuffers : 1); ++buffer)
    bytes += buffers[buffer].getBytes();
  return bytes;
}

/// A buffer's stages lie together.
int64_t Stage::getBytes(int64_t count, bool hasBarriers) const {
  int64_t bytes = 0;
  for (unsigned number : listAll())
    bytes = llvm::alignTo(bytes, buffers[number].getAlignment()) +
            count * buffers[number].getBytes();
  if (!hasBarriers)
    return bytes;
  return llvm::alignTo(bytes, kBarrierBytes) + 2 * count * kBarrierBytes;
}
