//===- Manifest.cpp - What a bundle says about its entries ----------------===//

#include "kiln/Runtime/Manifest.h"

#include "kiln/Runtime/Json.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

using namespace llvm;

namespace kiln::runtime {

static constexpr size_t kMaxManifestBytes = 256 << 20;
/// Of a block, a pad and an alignment: no arithmetic on them can overflow.
static constexpr int64_t kMaxGranule = 1 << 24;

Shape BufferInfo::getShape(int64_t m) const {
  Shape shape;
  for (Dimension dimension : dimensions)
    shape.push_back(dimension.at(m));
  return shape;
}

Placement BufferInfo::getPlacement(int64_t m, int64_t extraStride) const {
  Layout aligned = layout;
  if (layout.strided)
    aligned.pad = std::lcm(
        layout.pad,
        std::max<int64_t>(leadingAlignment * 8 / getInfo(type).bits, 1));
  return Placement::get(type, getShape(m), aligned, extraStride);
}

static bool reject(json::Path path, StringLiteral reason) {
  path.report(reason);
  return false;
}

namespace {

/// A whole number that survives any arithmetic here. LLVM's own reader turns
/// 2^63 into an integer without a range check.
struct Integer {
  int64_t value = 1;
};

bool fromJSON(Json value, Integer &result, json::Path path) {
  std::optional<double> number = value.getScalar().getAsNumber();
  if (number && std::fabs(*number) > 0x1p48)
    return reject(path, "expected an integer within 2^48");
  return runtime::fromJSON(value, result.value, path);
}

/// A buffer, before the name that it overwrites is looked up.
struct ListedBuffer {
  BufferInfo info;
  std::optional<std::string> overwrites;
};

bool fromJSON(Json value, ListedBuffer &result, json::Path path) {
  BufferInfo &info = result.info;
  std::string type, order;
  std::vector<Integer> shape;
  Integer divisor, pad, alignment{info.alignment}, leadingAlignment;
  JsonMapper object(value, path);
  if (!object || !object.map("name", info.name) || !object.map("type", type) ||
      !object.map("shape", shape) || !object.map("layout", order) ||
      !object.mapOptional("divisor", divisor) ||
      !object.mapOptional("pad", pad) ||
      !object.mapOptional("alignment", alignment) ||
      !object.mapOptional("leading_alignment", leadingAlignment) ||
      !object.mapOptional("strided", info.layout.strided) ||
      !object.mapOptional("swizzled", info.layout.swizzled) ||
      !object.mapOptional("updates", info.updates) ||
      !object.mapOptional("overwrites", result.overwrites))
    return false;

  const ElementInfo *element = findElementInfo(type);
  if (!element || !element->isInPrograms())
    return reject(path.field("type"), "expected an element type of Kiln's");
  info.type = element->type;
  info.layout.arranged = findArranged(order);
  if (info.layout.arranged != Arranged::No) {
    Integer version;
    if (!object.map("layout_version", version) ||
        !object.map("plain_layout", order))
      return false;
    if (version.value != kArrangedVersion)
      return reject(path.field("layout_version"), "expected 1; upgrade Kiln");
    if (shape.size() < 2 || shape.size() > 3 || info.layout.strided ||
        any_of(shape, [](Integer size) { return size.value < 0; }) ||
        (info.layout.arranged == Arranged::Codes && !element->isCode()))
      return reject(path.field("layout"),
                    "expected a weight of a fixed size, if it is arranged");
  }
  if (order != "row_major" &&
      (order != "col_major" || (shape.size() != 2 && shape.size() != 3)))
    return reject(path.field("layout"),
                  "expected row_major, or col_major at rank 2 or 3");
  info.layout.columnMajor = order == "col_major";
  for (Integer granule : {divisor, pad, leadingAlignment})
    if (granule.value < 1 || granule.value > kMaxGranule)
      return reject(path, "expected a divisor, pad and leading_alignment "
                          "between 1 and 2^24");
  if (alignment.value < 1 || alignment.value > kMaxGranule)
    return reject(path.field("alignment"), "expected 1 to 2^24");
  if (info.layout.swizzled &&
      (element->bits != 8 || pad.value != kSwizzledLength))
    return reject(path.field("swizzled"), "expected bytes, and a pad of 4");
  info.layout.pad = pad.value;
  info.alignment = alignment.value;
  info.leadingAlignment = leadingAlignment.value;
  for (Integer size : shape)
    info.dimensions.push_back(size.value == -1 ? Dimension{0, divisor.value}
                                               : Dimension{size.value, 0});
  auto fits = [&](ArrayRef<int64_t> sizes) {
    return !errorToBool(getByteSize(sizes, info.type).takeError());
  };
  if (!fits(info.getShape(1)) ||
      !fits({info.getPlacement(1).lines, info.getPlacement(1).stride}))
    return reject(path.field("shape"),
                  "expected sizes or -1, and at most 2^48 bytes");
  return true;
}

/// `experts`, before it is checked against the buffers.
struct ListedExperts {
  ExpertsInfo info;
};

bool fromJSON(Json value, ListedExperts &result, json::Path path) {
  constexpr int64_t kMostExperts = 1 << 24, kMostSlots = 1024;
  constexpr StringLiteral kSources[] = {"", "ids", "counts", "logits", "rows"};
  Integer count, first, choices, slots, tokens, divisor, argument{0};
  std::vector<Integer> tensors, slabs;
  std::string source;
  double flops = 0;
  JsonMapper object(value, path);
  if (!object || !object.map("count", count) || !object.map("first", first) ||
      !object.map("choices", choices) || !object.map("slots", slots) ||
      !object.map("tokens", tokens) || !object.map("divisor", divisor) ||
      !object.mapOptional("source", source) ||
      !object.mapOptional("argument", argument) ||
      !object.map("tensors", tensors) || !object.map("slabs", slabs) ||
      !object.map("flops_per_slot", flops))
    return false;
  if (std::min({count.value, choices.value, divisor.value}) < 1 ||
      std::min({first.value, slots.value, tokens.value + 1}) < 0 ||
      std::max({count.value, choices.value, first.value}) > kMostExperts ||
      slots.value > kMostSlots || !is_contained(kSources, source))
    return reject(path, "expected the sizes and the source of kernel.experts");
  auto getIndices = [](ArrayRef<Integer> list) {
    std::vector<size_t> indices;
    for (Integer index : list)
      indices.push_back(index.value);
    return indices;
  };
  result.info = {count.value,
                 first.value,
                 choices.value,
                 slots.value,
                 tokens.value == -1 ? Dimension{0, divisor.value}
                                    : Dimension{tokens.value, 0},
                 ExpertsInfo::Source(find(kSources, source) - kSources),
                 static_cast<size_t>(argument.value),
                 getIndices(tensors),
                 getIndices(slabs),
                 flops};
  return true;
}

} // namespace

/// Whether its buffers exist, and its source has the shape of one.
static bool fitsEntry(const ExpertsInfo &info, const EntryInfo &entry) {
  using Source = ExpertsInfo::Source;
  if (info.argument >= entry.numArguments ||
      any_of(concat<const size_t>(info.tensors, info.slabs),
             [&](size_t index) { return index >= entry.buffers.size(); }))
    return false;
  ArrayRef<Dimension> shape = entry.buffers[info.argument].dimensions;
  if (info.source == Source::Counts)
    return shape == ArrayRef(Dimension{info.choices, 0});
  return info.source == Source::None ||
         (shape.size() == 2 && shape[0] == info.tokens &&
          (info.source == Source::Rows ||
           shape[1] ==
               Dimension{info.source == Source::Ids ? info.slots : info.choices,
                         0}));
}

/// In place, two buffers have one stride, which must suit them both.
static void shareLeadingAlignment(BufferInfo &a, BufferInfo &b) {
  if (a.dimensions == b.dimensions && a.layout == b.layout &&
      getInfo(a.type).bits == getInfo(b.type).bits)
    a.leadingAlignment = b.leadingAlignment =
        std::max(a.leadingAlignment, b.leadingAlignment);
}

static bool fromJSON(Json value, EntryInfo &entry, json::Path path) {
  std::vector<ListedBuffer> arguments, results;
  std::vector<ListedExperts> experts;
  Integer launches;
  JsonMapper object(value, path);
  if (!object || !object.map("name", entry.name) ||
      !object.map("packed_symbol", entry.packedSymbol) ||
      !object.map("workspace_size_symbol", entry.workspaceSizeSymbol) ||
      !object.map("launches", launches) ||
      !object.map("dynamic", entry.dynamic) ||
      !object.mapOptional("flops", entry.fixedFlops) ||
      !object.mapOptional("flops_per_row", entry.flopsPerRow) ||
      !object.mapOptional("experts", experts) ||
      !object.map("arguments", arguments) || !object.map("results", results))
    return false;
  if (any_of(results, [](const ListedBuffer &result) {
        return result.info.layout.arranged != Arranged::No;
      }))
    return reject(path.field("results"), "expected no arranged layout");
  entry.launches = launches.value;
  entry.numArguments = arguments.size();
  StringMap<size_t> indices;
  for (const ListedBuffer &argument : arguments) {
    indices.try_emplace(argument.info.name, entry.buffers.size());
    entry.buffers.push_back(argument.info);
  }
  for (ListedBuffer &result : results) {
    if (result.overwrites) {
      auto found = indices.find(*result.overwrites);
      if (found == indices.end())
        return reject(path.field("results"),
                      "expected \"overwrites\" to name an argument");
      result.info.overwrites = found->second;
      shareLeadingAlignment(result.info,
                            entry.buffers[*result.info.overwrites]);
    }
    entry.buffers.push_back(result.info);
  }
  for (const ListedExperts &listed : experts) {
    if (!fitsEntry(listed.info, entry))
      return reject(path.field("experts"),
                    "expected to fit the entry's buffers");
    entry.experts.push_back(listed.info);
  }
  return true;
}

Expected<Manifest> Manifest::parse(StringRef text) {
  if (text.size() > kMaxManifestBytes)
    return makeError("it has {0} bytes and the limit for a manifest is {1}",
                     text.size(), kMaxManifestBytes);
  std::string storage;
  Expected<Json> parsed = Json::readObject(decodeText(text, storage));
  if (!parsed)
    return parsed.takeError();
  std::optional<double> version;
  if (std::optional<Json> stated = parsed->find("version"))
    version = stated->getScalar().getAsNumber();
  if (!version || *version < 1)
    return makeError("it has no \"version\"; give the STEM.json that "
                     "kernel-compile wrote");
  if (*version > kManifestVersion)
    return makeError("it has version {0:f0} and this program reads up to {1}; "
                     "use the Kiln that compiled it",
                     *version, kManifestVersion);

  Manifest manifest;
  json::Path::Root root("manifest");
  JsonMapper object(*parsed, root);
  if (!object || !object.map("unload_symbol", manifest.unloadSymbol) ||
      !object.map("last_error_symbol", manifest.lastErrorSymbol) ||
      !object.map("entries", manifest.entries))
    return makeError("{0}; compile the bundle again",
                     toString(root.getError()));
  return manifest;
}

Expected<Manifest> Manifest::read(StringRef path) {
  auto contents = mapFile(path);
  if (!contents)
    return contents.takeError();
  Expected<Manifest> manifest = parse((*contents)->getBuffer());
  if (!manifest)
    return inPlace(path, manifest.takeError());
  return manifest;
}

Expected<const EntryInfo &> Manifest::findEntry(StringRef name) const {
  std::vector<StringRef> names;
  for (const EntryInfo &entry : entries) {
    if (entry.name == name)
      return entry;
    names.push_back(entry.name);
  }
  return makeError("it has no entry '{0}'; {1}", name, suggest(name, names));
}

} // namespace kiln::runtime
