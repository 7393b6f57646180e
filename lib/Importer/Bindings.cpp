//===- Bindings.cpp - Where each argument of a model comes from -----------===//

#include "kiln/Importer/Bindings.h"

#include "Casts.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

using namespace llvm;
using kiln::runtime::Json;
using kiln::runtime::JsonMapper;
using kiln::runtime::makeError;

namespace kiln::importer {

constexpr StringLiteral kFormat = "kiln-bindings";
/// In the order of their enums.
constexpr StringRef kPackings[] = {"none", "columns", "rows", "awq"};
constexpr StringRef kChanges[] = {"none", "plus_one", "reciprocal"};
constexpr StringRef kArrangements[] = {"no", "codes", "scales"};
static_assert(kArrangedVersion == 1, "a later version needs words of its own");
constexpr StringRef kCastParts[] = {"codes", "scales", "global"};

std::string expand(StringRef name, int64_t layer, int64_t expert) {
  std::string text = name.str();
  for (auto [word, number] : {std::pair(StringRef("{layer}"), layer),
                              std::pair(StringRef("{expert}"), expert)})
    if (size_t at = text.find(word); at != std::string::npos)
      text.replace(at, word.size(), std::to_string(number));
  return text;
}

std::string inFolder(StringRef folder, StringRef file) {
  SmallString<128> path = folder;
  sys::path::append(path, file);
  return path.str().str();
}

Expected<std::string> findProgram(StringRef path) {
  if (!sys::fs::is_directory(path))
    return path.str();
  if (std::string program = inFolder(path, kProgramFile);
      sys::fs::exists(program))
    return program;
  if (sys::fs::exists(inFolder(path, "config.json")))
    return makeError(
        "{0} is a checkpoint; import it first, with kernel-import {0} -o DIR",
        path);
  return path.str();
}

//===----------------------------------------------------------------------===//
// Writing. What has its default value is left out.
//===----------------------------------------------------------------------===//

template <typename Range>
static void writeList(json::OStream &out, StringRef key, const Range &numbers) {
  // On one line, which OStream would not keep it on.
  std::vector<std::string> words;
  words.reserve(numbers.size());
  for (auto number : numbers)
    words.push_back(formatv("{0}", json::Value(number)));
  out.attributeBegin(key);
  out.rawValue("[" + join(words, ", ") + "]");
  out.attributeEnd();
}

static void write(json::OStream &out, const Source &source) {
  out.attribute("tensor", source.tensor);
  out.attribute("stored_type", source.storedType);
  writeList(out, "stored_shape", source.storedShape);
  if (source.stacked)
    out.attribute("stacked", true);
  if (source.storedRows != 1)
    out.attribute("stored_rows", source.storedRows);
  if (source.packing != Packing::None)
    out.attribute("packing", kPackings[int(source.packing)]);
  out.attribute("type", getInfo(source.type).name);
  if (!source.cast.empty()) {
    out.attribute("quantize", source.cast);
    out.attribute("part", kCastParts[source.castPart]);
  }
  if (source.transposed)
    out.attribute("transposed", true);
  for (auto [key, axis] :
       {std::pair("rows", source.rows), std::pair("columns", source.columns)})
    if (axis != Axis())
      writeList(out, key, std::array{axis.start, axis.step, axis.divisor});
  if (source.change != Change::None)
    out.attribute("change", kChanges[int(source.change)]);
}

static void write(json::OStream &out, const Weight &weight) {
  out.attribute("argument", weight.argument);
  out.attribute("name", weight.name);
  out.attribute("type", getInfo(weight.type).name);
  writeList(out, "shape", weight.shape);
  if (weight.layout.columnMajor)
    out.attribute("col_major", true);
  if (weight.layout.pad != 1)
    out.attribute("pad", weight.layout.pad);
  if (weight.layout.arranged != Arranged::No)
    out.attribute("arranged", kArrangements[int(weight.layout.arranged)]);
  if (weight.firstExpert)
    out.attribute("first_expert", weight.firstExpert);
  if (weight.source)
    return out.attributeObject("source", [&] { write(out, *weight.source); });
  out.attributeObject("rope", [&] {
    writeList(out, "frequencies", weight.rotations->frequencies);
    out.attribute("factor", weight.rotations->factor);
    if (weight.rotations->fromPosition)
      out.attribute("from_position", weight.rotations->fromPosition);
  });
}

static void writeWeights(json::OStream &out, StringRef key,
                         ArrayRef<Weight> weights) {
  out.attributeArray(key, [&] {
    for (const Weight &weight : weights)
      out.object([&] { write(out, weight); });
  });
}

/// All that the weights depend on, but for the checkpoint's values.
static void writeContents(json::OStream &out, const Bindings &bindings) {
  out.attribute("model", json::Object(bindings.model));
  out.attributeArray("entries", [&] {
    for (const Entry &entry : bindings.entries)
      out.object([&] {
        out.attribute("name", entry.name);
        out.attribute("function", entry.function);
        writeList(out, "layers", entry.layers);
        writeWeights(out, "weights", entry.weights);
      });
  });
  writeWeights(out, "others", bindings.others);
}

void Bindings::print(raw_ostream &os) const {
  json::OStream out(os, 2);
  out.object([&] {
    out.attribute("format", kFormat);
    out.attribute("version", kBindingsVersion);
    out.attribute("checkpoint", checkpoint);
    out.attribute("fingerprint", fingerprint);
    writeContents(out, *this);
  });
  os << "\n";
}

std::string Bindings::computeFingerprint() const {
  std::string text;
  raw_string_ostream os(text);
  json::OStream out(os);
  out.object([&] { writeContents(out, *this); });
  return toHex(SHA256::hash(arrayRefFromStringRef(text)), /*LowerCase=*/true)
      .substr(0, 32);
}

//===----------------------------------------------------------------------===//
// Reading. The loader checks a source against its tensor.
//===----------------------------------------------------------------------===//

constexpr StringLiteral kUnknownKey = "unknown key";
constexpr int64_t kLargestIndex = INT32_MAX;

static bool expect(bool holds, json::Path path, StringLiteral complaint) {
  if (!holds)
    path.report(complaint);
  return holds;
}

template <typename Enum>
static bool mapWord(JsonMapper &mapper, json::Path path, StringLiteral key,
                    ArrayRef<StringRef> words, Enum &result) {
  std::string word = words.front().str();
  if (!mapper.mapOptional(key, word) ||
      !expect(is_contained(words, word), path.field(key), "unknown value"))
    return false;
  result = Enum(find(words, word) - words.begin());
  return true;
}

static bool mapType(JsonMapper &mapper, json::Path path, ElementType &type) {
  std::string name;
  if (!mapper.map("type", name))
    return false;
  const ElementInfo *info = findElementInfo(name);
  if (info)
    type = info->type;
  return expect(info && info->bits <= 32, path.field("type"),
                "unknown element type");
}

static bool isIndex(int64_t number) {
  return number >= 0 && number <= kLargestIndex;
}
static bool isSize(int64_t number) { return number && isIndex(number); }

static bool mapShape(JsonMapper &mapper, json::Path path, StringLiteral key,
                     runtime::Shape &shape) {
  std::vector<int64_t> sizes;
  if (!mapper.map(key, sizes))
    return false;
  shape.assign(sizes.begin(), sizes.end());
  return expect(
      all_of(sizes, isSize) &&
          !errorToBool(
              runtime::getByteSize(shape, ElementType::U8).takeError()),
      path.field(key), "expected sizes");
}

// Not static: the templates of Json.h find these by their arguments.

bool fromJSON(Json value, Axis &axis, json::Path path) {
  std::vector<int64_t> numbers;
  if (!fromJSON(value, numbers, path) ||
      !expect(numbers.size() == 3 && isIndex(numbers[0]) &&
                  isSize(numbers[1]) && isSize(numbers[2]),
              path, "expected a start, a step and a divisor"))
    return false;
  axis = {numbers[0], numbers[1], numbers[2]};
  return true;
}

bool fromJSON(Json value, Source &source, json::Path path) {
  JsonMapper mapper(value, path);
  return mapper &&
         mapper.hasOnly({"tensor", "stored_type", "stored_shape", "stacked",
                         "stored_rows", "packing", "type", "quantize", "part",
                         "transposed", "rows", "columns", "change"},
                        kUnknownKey) &&
         mapper.map("tensor", source.tensor) &&
         mapper.map("stored_type", source.storedType) &&
         mapShape(mapper, path, "stored_shape", source.storedShape) &&
         mapper.mapOptional("stacked", source.stacked) &&
         mapper.mapOptional("stored_rows", source.storedRows) &&
         expect(isSize(source.storedRows), path.field("stored_rows"),
                "expected a size") &&
         mapWord(mapper, path, "packing", kPackings, source.packing) &&
         mapType(mapper, path, source.type) &&
         mapper.mapOptional("quantize", source.cast) &&
         expect(source.cast.empty() || findCast(source.cast),
                path.field("quantize"), "unknown format") &&
         mapWord(mapper, path, "part", kCastParts, source.castPart) &&
         mapper.mapOptional("transposed", source.transposed) &&
         mapper.mapOptional("rows", source.rows) &&
         mapper.mapOptional("columns", source.columns) &&
         mapWord(mapper, path, "change", kChanges, source.change);
}

bool fromJSON(Json value, Rotations &rotations, json::Path path) {
  JsonMapper mapper(value, path);
  return mapper &&
         mapper.hasOnly({"frequencies", "factor", "from_position"},
                        kUnknownKey) &&
         mapper.map("frequencies", rotations.frequencies) &&
         mapper.map("factor", rotations.factor) &&
         mapper.mapOptional("from_position", rotations.fromPosition);
}

bool fromJSON(Json value, Weight &weight, json::Path path) {
  JsonMapper mapper(value, path);
  return mapper &&
         mapper.hasOnly({"argument", "name", "type", "shape", "col_major",
                         "pad", "arranged", "first_expert", "source", "rope"},
                        kUnknownKey) &&
         mapper.map("argument", weight.argument) &&
         mapper.map("name", weight.name) &&
         mapType(mapper, path, weight.type) &&
         mapShape(mapper, path, "shape", weight.shape) &&
         expect(!weight.shape.empty() && weight.shape.size() <= 3,
                path.field("shape"), "expected one to three sizes") &&
         mapper.mapOptional("col_major", weight.layout.columnMajor) &&
         mapper.mapOptional("pad", weight.layout.pad) &&
         expect(weight.layout.pad >= 1 && weight.layout.pad <= 1 << 16,
                path.field("pad"), "expected a size") &&
         mapWord(mapper, path, "arranged", kArrangements,
                 weight.layout.arranged) &&
         expect(weight.layout.arranged == Arranged::No ||
                    (weight.layout.columnMajor && weight.shape.size() > 1 &&
                     (weight.layout.arranged == Arranged::Scales ||
                      getInfo(weight.type).isCode())),
                path.field("arranged"),
                "expected a column-major matrix of codes or scales") &&
         mapper.mapOptional("first_expert", weight.firstExpert) &&
         expect(isIndex(weight.firstExpert), path.field("first_expert"),
                "expected an index") &&
         mapper.mapOptional("source", weight.source) &&
         mapper.mapOptional("rope", weight.rotations) &&
         expect(!weight.source != !weight.rotations, path,
                "expected a source or a rope") &&
         expect(!weight.rotations ||
                    (weight.getColumns() ==
                         2 * std::ssize(weight.rotations->frequencies) &&
                     getInfo(weight.type).isFloat() &&
                     !weight.layout.columnMajor),
                path,
                "expected a row-major float table with two columns for each "
                "frequency");
}

bool fromJSON(Json value, Entry &entry, json::Path path) {
  JsonMapper mapper(value, path);
  return mapper && mapper.map("name", entry.name) &&
         mapper.map("function", entry.function) &&
         mapper.map("layers", entry.layers) &&
         mapper.map("weights", entry.weights);
}

static Expected<Bindings> parse(StringRef text) {
  Expected<Json> file = Json::readObject(text);
  if (!file)
    return file.takeError();
  if (std::optional<Json> format = file->find("format");
      !format || format->getString() != kFormat)
    return makeError("it is not a file that kernel-import wrote");
  Bindings bindings;
  json::Path::Root root("bindings");
  JsonMapper mapper(*file, root);
  int64_t version = 0;
  if (mapper && mapper.map("version", version) && version != kBindingsVersion)
    return makeError("it has version {0}, and this release reads version {1}; "
                     "use a later Kiln, or import the model again",
                     version, kBindingsVersion);
  if (!version || !mapper.map("checkpoint", bindings.checkpoint) ||
      !mapper.map("fingerprint", bindings.fingerprint) ||
      !mapper.map("entries", bindings.entries) ||
      !mapper.mapOptional("others", bindings.others))
    return makeError("{0}; import the model again", toString(root.getError()));
  return bindings;
}

Expected<Bindings> Bindings::read(StringRef folder) {
  std::string path = inFolder(folder, kBindingsFile), storage;
  auto contents = runtime::mapFile(path);
  if (!contents)
    return contents.takeError();
  Expected<Bindings> bindings =
      parse(runtime::decodeText((*contents)->getBuffer(), storage));
  if (!bindings)
    return runtime::inPlace(path, bindings.takeError());
  return bindings;
}

Expected<const Entry &> Bindings::find(StringRef name,
                                       std::optional<int64_t> layer) const {
  SetVector<StringRef> names;
  std::vector<int64_t> layers;
  const Entry *named = nullptr;
  for (const Entry &entry : entries) {
    names.insert(entry.name);
    if (entry.name != name && entry.function != name)
      continue;
    if (entry.layers.empty() || (layer && is_contained(entry.layers, *layer)))
      return entry;
    append_range(layers, entry.layers);
    named = &entry;
  }
  if (!named)
    return makeError("the model has no entry '{0}'; {1}", name,
                     suggest(name, names));
  auto [first, last] = std::ranges::minmax(layers);
  if (!layer)
    return makeError("say which layer's {0} to run, with --layer {1} to {2}",
                     name, first, last);
  return makeError("layer {0} has no {1}; {2}", *layer, name,
                   std::ssize(layers) == last - first + 1
                       ? formatv("layers {0} to {1} do", first, last).str()
                       : "use --entry " + named->name);
}

} // namespace kiln::importer
