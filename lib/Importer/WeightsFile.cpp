//===- WeightsFile.cpp - Every weight as it lies in device memory ---------===//

#include "kiln/Importer/Weights.h"

#include "Checkpoint.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"

using namespace llvm;
using kiln::runtime::getByteWidth;
using kiln::runtime::makeError;
using kiln::runtime::Placement;
using kiln::runtime::Tensor;

namespace kiln::importer {

constexpr StringLiteral kFormat = "kiln-weights";
/// Of one piece, which is held a few times over while it is unpacked, turned
/// and packed. Its lines are a multiple of `kPieceLines`, as those of a block
/// and of a slab are.
constexpr int64_t kPieceElements = 1 << 23, kPieceLines = 128;

/// Of `count` lines of one of a weight's matrices, as the rows of a matrix.
static Placement placeLines(const Weight &weight, int64_t count) {
  runtime::Layout layout = weight.layout;
  int64_t length = std::exchange(layout.columnMajor, false)
                       ? weight.getRows()
                       : weight.getColumns();
  return Placement::get(weight.type, {count, length}, layout);
}

static int64_t countLines(const Weight &weight) {
  return weight.layout.columnMajor ? weight.getColumns() : weight.getRows();
}

static bool isArranged(const Weight &weight) {
  return weight.layout.arranged != Arranged::No;
}

namespace {
/// A tensor of the file. Its dimensions are those of memory, padding included:
/// lines and their elements, or slabs and their bytes.
struct Item {
  Item(const Weight &weight, int64_t layer)
      : weight(&weight), layer(layer), name(expand(weight.name, layer)),
        type(getInfo(weight.type).bits < 8 || isArranged(weight)
                 ? ElementType::U8
                 : weight.type),
        shape(weight.shape) {
    if (shape.size() > 1)
      shape.end()[-2] =
          divideCeil(countLines(weight), isArranged(weight) ? kSlabLines : 1);
    shape.back() = placeLines(weight, 1).getByteSize() / getByteWidth(type);
  }

  int64_t getByteSize() const { return product_of(shape, getByteWidth(type)); }

  const Weight *weight;
  int64_t layer;
  std::string name;
  ElementType type;
  runtime::Shape shape;
};
} // namespace

static std::vector<Item> listItems(const Bindings &bindings) {
  std::vector<Item> items;
  StringSet<> names;
  auto add = [&](ArrayRef<Weight> weights, int64_t layer) {
    for (const Weight &weight : weights)
      if (Item item(weight, layer); names.insert(item.name).second)
        items.push_back(std::move(item));
  };
  add(bindings.others, 0);
  for (const Entry &entry : bindings.entries)
    for (int64_t layer :
         entry.layers.empty() ? std::vector<int64_t>{0} : entry.layers)
      add(entry.weights, layer);
  // Wider elements first, so that every tensor is aligned without gaps.
  sort(items, [](const Item &lhs, const Item &rhs) {
    return std::tuple(-getByteWidth(lhs.type), lhs.layer, StringRef(lhs.name)) <
           std::tuple(-getByteWidth(rhs.type), rhs.layer, StringRef(rhs.name));
  });
  return items;
}

static std::string makeHeader(ArrayRef<Item> items, const Bindings &bindings) {
  std::string text;
  raw_string_ostream os(text);
  json::OStream out(os);
  out.object([&] {
    out.attribute("__metadata__",
                  json::Object{{"format", kFormat},
                               {"version", std::to_string(kWeightsVersion)},
                               {"fingerprint", bindings.fingerprint}});
    int64_t offset = 0;
    for (const Item &item : items) {
      int64_t begin = std::exchange(offset, offset + item.getByteSize());
      out.attribute(item.name,
                    json::Object{{"dtype", getInfo(item.type).storedName},
                                 {"shape", json::Array(item.shape)},
                                 {"data_offsets", {begin, offset}}});
    }
  });
  text.resize(alignTo(text.size(), 8), ' ');
  return text;
}

Error writeWeights(StringRef path, const Bindings &bindings, Loader &loader,
                   function_ref<void(int64_t, int64_t)> progress) {
  std::vector<Item> items = listItems(bindings);
  int64_t done = 0, total = 0;
  for (const Item &item : items)
    total += item.getByteSize();
  return runtime::streamFile(path, [&](raw_fd_ostream &os) -> Error {
    std::string header = makeHeader(items, bindings);
    support::endian::write<uint64_t>(os, header.size(), endianness::little);
    os << header;
    for (const Item &item : items) {
      const Weight &weight = *item.weight;
      int64_t lines = countLines(weight),
              step = alignTo(
                  divideCeil(kPieceElements, placeLines(weight, 1).length),
                  kPieceLines);
      for (int64_t expert : seq(weight.getExperts()))
        for (int64_t first = 0; first < lines && !os.has_error();
             first += step) {
          int64_t count = std::min(step, lines - first);
          Expected<Tensor> piece =
              loader.readLines(weight, item.layer, expert, first, count);
          if (!piece)
            return piece.takeError();
          Placement placement = placeLines(weight, count);
          if (weight.layout.arranged == Arranged::Scales)
            if (Error error = checkArrangeable(
                    pack(*piece, placement.getPlain()), placement))
              return makeError(
                  "cannot arrange '{0}'; leave out --arrange. In its outputs "
                  "from {1} on{2}, {3}",
                  expand(weight.source->tensor, item.layer,
                         weight.firstExpert + expert),
                  first,
                  weight.source->stacked
                      ? " of expert " +
                            std::to_string(weight.firstExpert + expert)
                      : "",
                  toString(std::move(error)));
          std::vector<uint8_t> bytes = pack(*piece, placement);
          os << toStringRef(bytes);
          progress(done += bytes.size(), total);
        }
    }
    return Error::success();
  });
}

Expected<WeightsFile> WeightsFile::open(StringRef path,
                                        const Bindings &bindings) {
  Expected<runtime::TensorFile> tensors = runtime::TensorFile::open(path);
  if (!tensors)
    return tensors.takeError();
  std::map<std::string, std::string> metadata = tensors->getMetadata();
  if (metadata["format"] != kFormat)
    return makeError("{0}: it is not a file that kernel-import --weights wrote",
                     path);
  if (metadata["version"] != std::to_string(kWeightsVersion))
    return makeError(
        "{0}: it has version {1}, and this release reads version {2}; "
        "use a later Kiln, or import the model again",
        path, metadata["version"], kWeightsVersion);
  if (metadata["fingerprint"] != bindings.fingerprint)
    return makeError(
        "{0}: these weights were made for another program, or for another "
        "rank: their fingerprint is {1}, and the bindings' is {2}. Import the "
        "model again, with --weights",
        path, metadata["fingerprint"], bindings.fingerprint);
  return WeightsFile(std::move(*tensors));
}

/// Arranging moves the bits of each slab alike. Arranging each binary digit of
/// their numbers shows where they come from, so this needs no inverse of its
/// own.
static std::vector<uint8_t> undoArranging(ArrayRef<uint8_t> arranged,
                                          const Weight &weight) {
  Placement slab = placeLines(weight, kSlabLines);
  int64_t lineBytes = slab.getPlain().getPitch(),
          slabBytes = slab.getByteSize();
  std::vector<uint8_t> probe(kSlabLines * lineBytes);
  // The numbers start at 1, and padding has 0.
  std::vector<uint64_t> sources(8 * slabBytes);
  for (int digit = 0; 8 * probe.size() >> digit; ++digit) {
    fill(probe, 0);
    for (size_t bit = 0; bit < 8 * probe.size(); ++bit)
      probe[bit / 8] |= ((bit + 1) >> digit & 1) << bit % 8;
    std::vector<uint8_t> moved = arrange(probe, slab);
    for (auto [bit, source] : enumerate(sources))
      source |= uint64_t(moved[bit / 8] >> bit % 8 & 1) << digit;
  }

  std::vector<uint8_t> plain;
  for (int64_t expert : seq(weight.getExperts())) {
    for (int64_t line = 0; line < countLines(weight); line += kSlabLines) {
      fill(probe, 0);
      for (size_t bit = 0; bit < sources.size(); ++bit)
        if (uint64_t source = sources[bit])
          probe[(source - 1) / 8] |= (arranged[bit / 8] >> bit % 8 & 1)
                                     << (source - 1) % 8;
      append_range(plain, probe);
      arranged = arranged.drop_front(slabBytes);
    }
    plain.resize((expert + 1) * countLines(weight) * lineBytes);
  }
  return plain;
}

Expected<Tensor> WeightsFile::read(const Weight &weight, int64_t layer) const {
  Item item(weight, layer);
  Expected<runtime::StoredTensor> stored = tensors.locate(item.name);
  if (!stored)
    return stored.takeError();
  StringRef type = getInfo(item.type).storedName;
  if (stored->type != type || stored->shape != item.shape)
    return makeError("tensor '{0}' is {1}, but the bindings ask for {2}",
                     item.name, describe(stored->type, stored->shape),
                     describe(type, item.shape));
  Expected<Tensor> bytes = Tensor::create(ElementType::U8, {stored->byteSize});
  if (!bytes)
    return bytes;
  if (Error error = stored->read(0, bytes->getBytes()))
    return error;
  Placement placement =
      Placement::get(weight.type, weight.shape, weight.layout);
  return isArranged(weight) ? unpack(undoArranging(bytes->getBytes(), weight),
                                     placement.getPlain())
                            : unpack(bytes->getBytes(), placement);
}

} // namespace kiln::importer
