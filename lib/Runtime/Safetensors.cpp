//===- Safetensors.cpp - Tensor files -------------------------------------===//
//
// A file is the header's length in 8 bytes, the header, and the data. The
// header is JSON: {"x": {"dtype": "BF16", "shape": [2, 3], "data_offsets":
// [0, 12]}, "__metadata__": {...}}.
//
//===----------------------------------------------------------------------===//

#include "kiln/Runtime/Safetensors.h"

#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace kiln::runtime {

static constexpr StringLiteral kMetadataKey = "__metadata__";
/// Before a tensor's name, in the metadata: the type of the codes in its U8.
static constexpr StringLiteral kCodesKey = "kiln.codes.";
static constexpr size_t kLengthBytes = 8;

//===----------------------------------------------------------------------===//
// The header
//===----------------------------------------------------------------------===//

/// 0 if the format has no such type.
static int getStoredBits(StringRef type) {
  if (const ElementInfo *info = findElementInfo(type, &ElementInfo::storedName))
    return info->bits;
  return StringSwitch<int>(type)
      .Cases({"F6_E2M3", "F6_E3M2"}, 6)
      .Cases({"BOOL", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}, 8)
      .Cases({"I16", "U16"}, 16)
      .Case("U32", 32)
      .Cases({"C64", "F64", "U64"}, 64)
      .Default(0);
}

namespace {
/// What the header says of one tensor.
struct Record {
  std::string type;
  Shape shape;
  /// Where its bytes lie in the data.
  uint64_t begin = 0, end = 0;
};

struct Span {
  uint64_t begin, end;
  StringRef name;
};
} // namespace

/// Reads no more than one size past `most`. The format takes only digits, and
/// not 2.0, -0 or 02.
static bool parseSizes(Json list, size_t most, Shape &sizes) {
  bool isWhole = list.forEachElement([&](Json element) {
    StringRef digits = element.getText();
    int64_t size = 0;
    if (!isDigit(digits[0]) || (digits[0] == '0' && digits != "0") ||
        !to_integer(digits, size, 10))
      return false;
    sizes.push_back(size);
    return sizes.size() <= most;
  });
  return isWhole || sizes.size() > most;
}

static Error checkSpan(const Record &record) {
  int bits = getStoredBits(record.type);
  if (!bits)
    return makeError("safetensors has no type '{0}'", record.type);
  // An empty dimension counts as 1, so that no partial product overflows.
  uint64_t total = bits;
  for (int64_t size : record.shape)
    total = SaturatingMultiply<uint64_t>(total, std::max<int64_t>(size, 1));
  if (total > uint64_t(8) << 48)
    return makeError("it is larger than the limit of 2^48 bytes");
  if (is_contained(record.shape, 0))
    total = 0;
  if (total % 8)
    return makeError("its elements of {0} bits end inside a byte", bits);
  if (total / 8 != record.end - record.begin)
    return makeError("{0} of shape [{1}] takes {2} bytes, but its offsets span "
                     "{3}",
                     record.type, iterator_range(record.shape), total / 8,
                     record.end - record.begin);
  return Error::success();
}

static Expected<Record> parseRecord(Json fields) {
  std::optional<Json> type, shape, offsets;
  std::string key;
  bool isUnique = fields.forEachMember([&](Json name, Json value) {
    key = *name.getString();
    auto *field = key == "dtype"          ? &type
                  : key == "shape"        ? &shape
                  : key == "data_offsets" ? &offsets
                                          : nullptr;
    return !field || !std::exchange(*field, value);
  });
  if (fields.isObject() && !isUnique)
    return makeError("it has \"{0}\" twice", key);

  Record record;
  record.type = type ? type->getString().value_or("") : "";
  if (record.type.empty())
    return makeError("it has no \"dtype\"");
  if (!shape || !parseSizes(*shape, kMaxTensorRank, record.shape))
    return makeError("its \"shape\" is not a list of sizes");
  if (record.shape.size() > kMaxTensorRank)
    return makeError("it is past the limit of {0} dimensions", kMaxTensorRank);
  Shape range;
  if (!offsets || !parseSizes(*offsets, 2, range) || range.size() != 2 ||
      range[0] > range[1])
    return makeError("its \"data_offsets\" are not a start and an end");
  record.begin = range[0];
  record.end = range[1];
  if (Error error = checkSpan(record))
    return error;
  return record;
}

/// The tensors must fill the data exactly. Otherwise bytes were lost or added,
/// as a transfer in text mode does, and all that follow them have moved.
static Error checkCoverage(std::vector<Span> &spans, uint64_t dataSize) {
  constexpr StringLiteral kAgain = "write or download the file again";
  sort(spans, [](const Span &lhs, const Span &rhs) {
    return std::tie(lhs.begin, lhs.end, lhs.name) <
           std::tie(rhs.begin, rhs.end, rhs.name);
  });
  Span last = {0, 0, {}};
  for (const Span &span : spans) {
    if (span.begin < last.end)
      return makeError("tensors '{0}' and '{1}' overlap; {2}", last.name,
                       span.name, kAgain);
    if (span.end > dataSize)
      return makeError("tensor '{0}' ends at byte {1} of the data, but there "
                       "are only {2}; {3}",
                       span.name, span.end, dataSize, kAgain);
    if (span.begin > last.end)
      return makeError("the {0} bytes before tensor '{1}' belong to no tensor; "
                       "{2}",
                       span.begin - last.end, span.name, kAgain);
    last = span;
  }
  if (last.end != dataSize)
    return makeError("it is {0} bytes longer than its header says; {1}",
                     dataSize - last.end, kAgain);
  return Error::success();
}

Error TensorFile::readHeader(uint64_t dataSize) {
  Expected<Json> header = Json::readObject(*text);
  if (!header)
    return inPlace("cannot read the header", header.takeError());
  std::string name;
  if (!header->forEachMember([&](Json key, Json value) {
        name = *key.getString();
        return records.try_emplace(name, value).second;
      }))
    return makeError("its header has '{0}' twice; write the file again", name);

  if (auto notes = records.find(kMetadataKey); notes != records.end()) {
    if (!notes->second.isNull() &&
        !notes->second.forEachMember([&](Json key, Json value) {
          std::optional<std::string> note = value.getString();
          if (note)
            metadata[*key.getString()] = std::move(*note);
          return note.has_value();
        }))
      return makeError("its \"{0}\" must be an object of strings",
                       kMetadataKey);
    records.erase(notes);
  }

  std::vector<Span> spans;
  spans.reserve(records.size());
  for (const auto &[tensor, fields] : records) {
    Expected<Record> record = parseRecord(fields);
    if (!record)
      return inPlace("tensor '" + tensor + "' is damaged", record.takeError());
    spans.push_back({record->begin, record->end, tensor});
  }
  return checkCoverage(spans, dataSize);
}

//===----------------------------------------------------------------------===//
// One file
//===----------------------------------------------------------------------===//

/// Enough to tell a file's kind.
static constexpr uint64_t kStartBytes = 64;

/// The length of the header of a file that has `size` bytes and begins so.
static Expected<uint64_t> getHeaderLength(StringRef start, uint64_t size) {
  if (start.starts_with("version https://git-lfs"))
    return makeError("it is a Git LFS pointer, not the tensors; run "
                     "'git lfs pull'");
  if (start.starts_with("PK\x03\x04"))
    return makeError("it is a zip archive, as torch.save and numpy.savez "
                     "write; save the tensors as safetensors");
  if (size < kLengthBytes)
    return makeError("it has {0} bytes, too few for a safetensors file; write "
                     "or download it again",
                     size);
  uint64_t length = support::endian::read64le(start.data());
  if (length > kMaxHeaderBytes)
    return makeError("its header claims {0} bytes and the limit is {1}; is it "
                     "a safetensors file?",
                     length, kMaxHeaderBytes);
  if (length > size - kLengthBytes)
    return makeError("it ends after {0} of its header's {1} bytes; write or "
                     "download it again",
                     size - kLengthBytes, length);
  return length;
}

Expected<TensorFile> TensorFile::parse(StringRef path, uint64_t size,
                                       Reader reader) {
  TensorFile file;
  file.path = path;
  std::string &headerText = *file.text;
  headerText.resize(std::min(size, kStartBytes));
  if (Error error = reader(0, {headerText.data(), headerText.size()}))
    return inPlace(path, std::move(error));
  Expected<uint64_t> length = getHeaderLength(headerText, size);
  if (!length)
    return inPlace(path, length.takeError());
  headerText.resize(*length);
  if (Error error =
          reader(kLengthBytes, {headerText.data(), headerText.size()}))
    return inPlace(path, std::move(error));
  file.dataBegin = kLengthBytes + *length;
  if (Error error = file.readHeader(size - file.dataBegin))
    return inPlace(path, std::move(error));
  file.reader = std::move(reader);
  return file;
}

Expected<TensorFile> TensorFile::parse(std::unique_ptr<MemoryBuffer> contents) {
  std::shared_ptr<MemoryBuffer> file = std::move(contents);
  return parse(file->getBufferIdentifier(), file->getBufferSize(),
               [file](uint64_t offset, MutableArrayRef<char> bytes) {
                 copy(file->getBuffer().substr(offset, bytes.size()),
                      bytes.begin());
                 return Error::success();
               });
}

static Error readAt(sys::fs::file_t file, uint64_t offset,
                    MutableArrayRef<char> bytes) {
  while (!bytes.empty()) {
    Expected<size_t> count = sys::fs::readNativeFileSlice(file, bytes, offset);
    if (!count)
      return count.takeError();
    if (*count == 0)
      return makeError("the file has shrunk since it was opened");
    offset += *count;
    bytes = bytes.drop_front(*count);
  }
  return Error::success();
}

/// Not mapped: a checkpoint may be larger than a limit on address space.
Expected<TensorFile> TensorFile::openSingle(StringRef path) {
  sys::fs::file_status status;
  if (sys::fs::status(path, status) || !sys::fs::is_regular_file(status)) {
    auto contents = mapFile(path);
    if (!contents)
      return contents.takeError();
    return parse(std::move(*contents));
  }
  Expected<sys::fs::file_t> opened = sys::fs::openNativeFileForRead(path);
  if (!opened)
    return inPlace(path + ": cannot read it", opened.takeError());
  std::shared_ptr<sys::fs::file_t> file(
      new sys::fs::file_t(*opened), [](sys::fs::file_t *handle) {
        std::ignore = sys::fs::closeFile(*handle);
        delete handle;
      });
  return parse(path, status.getSize(),
               [file](uint64_t offset, MutableArrayRef<char> bytes) {
                 return readAt(*file, offset, bytes);
               });
}

//===----------------------------------------------------------------------===//
// Checkpoints
//===----------------------------------------------------------------------===//

/// A name that came with a download must not reach outside its folder.
static bool staysInFolder(StringRef file) {
  return !file.empty() && !sys::path::is_absolute(file) &&
         !is_contained(make_range(sys::path::begin(file), sys::path::end(file)),
                       "..");
}

static std::string inFolder(StringRef folder, StringRef file) {
  SmallString<128> path = folder;
  sys::path::append(path, file);
  return path.str().str();
}

static Expected<std::string> readText(StringRef path) {
  auto contents = mapFile(path);
  if (!contents)
    return contents.takeError();
  if ((*contents)->getBufferSize() > kMaxHeaderBytes)
    return makeError("{0}: it has {1} bytes and the limit is {2}", path,
                     (*contents)->getBufferSize(), kMaxHeaderBytes);
  std::string storage;
  return decodeText((*contents)->getBuffer(), storage).str();
}

Error TensorFile::readIndex() {
  Expected<Json> index = Json::readObject(*text);
  if (!index)
    return index.takeError();
  std::optional<Json> places = index->find("weight_map");
  if (!places || !places->isObject())
    return makeError("it has no \"weight_map\"; give a .safetensors file or a "
                     "checkpoint's model.safetensors.index.json");
  std::string name;
  bool isInside = true;
  if (places->forEachMember([&](Json key, Json shard) {
        name = *key.getString();
        isInside = staysInFolder(shard.getString().value_or(""));
        Json first = records.try_emplace(name, shard).first->second;
        return isInside && first.getText() == shard.getText();
      }))
    return Error::success();
  if (isInside)
    return makeError("it gives '{0}' two shards; keep one", name);
  return makeError("the shard of '{0}' must be a file in the index's folder",
                   name);
}

Expected<TensorFile> TensorFile::openIndex(StringRef path) {
  TensorFile file;
  file.path = path;
  if (Error error = readText(path).moveInto(*file.text))
    return error;
  if (Error error = file.readIndex())
    return inPlace(path, std::move(error));
  return file;
}

/// The weights that a folder's config.json names, or an empty string.
static Expected<std::string> findNamedWeights(StringRef folder) {
  constexpr StringLiteral kKey = "transformers_weights";
  std::string path = inFolder(folder, "config.json"), text;
  if (sys::fs::is_regular_file(path))
    if (Error error = readText(path).moveInto(text))
      return error;
  // Other configs need not be JSON: Python writes Infinity into some.
  if (!StringRef(text).contains(kKey))
    return "";
  Expected<Json> config = Json::readObject(text);
  if (!config)
    return inPlace(path, config.takeError());
  std::optional<Json> named = config->find(kKey);
  if (!named || named->isNull())
    return "";
  std::string file = named->getString().value_or("");
  if (!staysInFolder(file))
    return makeError("{0}: its \"{1}\" must be a file in its folder", path,
                     kKey);
  return inFolder(folder, file);
}

/// Chooses as transformers does. Saving a model in one file can leave the index
/// of its earlier shards behind.
static Expected<std::string> findWeights(StringRef folder) {
  Expected<std::string> named = findNamedWeights(folder);
  if (!named || !named->empty())
    return named;
  for (StringRef file : {"model.safetensors", "model.safetensors.index.json"})
    if (std::string path = inFolder(folder, file);
        sys::fs::is_regular_file(path))
      return path;
  return makeError("{0}: the folder has neither model.safetensors nor "
                   "model.safetensors.index.json; name the file itself",
                   folder);
}

Expected<TensorFile> TensorFile::open(StringRef path) {
  std::string file = path.str();
  if (sys::fs::is_directory(path))
    if (Error error = findWeights(path).moveInto(file))
      return error;
  return file.ends_with(".json") ? openIndex(file) : openSingle(file);
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

std::vector<std::string> TensorFile::getNames() const {
  std::vector<std::string> names;
  names.reserve(records.size());
  for (StringRef name : records.keys())
    names.push_back(name.str());
  sort(names);
  return names;
}

Expected<Tensor> TensorFile::readRecord(Json fields) const {
  Record record = cantFail(parseRecord(fields));
  const ElementInfo *element =
      findElementInfo(record.type, &ElementInfo::storedName);
  if (!element)
    return makeError("it has type {0}; convert it to one of {1}", record.type,
                     listElementTypes(&ElementInfo::storedName));
  Expected<Tensor> tensor = Tensor::create(element->type, record.shape);
  if (!tensor)
    return tensor;
  MutableArrayRef<uint8_t> bytes = tensor->getBytes();
  if (Error error = reader(dataBegin + record.begin,
                           {reinterpret_cast<char *>(bytes.data()),
                            size_t(record.end - record.begin)}))
    return error;
  if (element->bits == 4)
    for (size_t i = bytes.size(); i-- > 0;)
      bytes[i] = bytes[i / 2] >> (i % 2 * 4) & 0xF;
  return tensor;
}

Expected<Tensor> TensorFile::read(StringRef name) const {
  auto found = records.find(name);
  if (found == records.end())
    return makeError("{0}: it has no tensor '{1}'; {2}", path, name,
                     suggest(name, getNames()));
  if (!reader) {
    Expected<TensorFile> shard = openSingle(
        inFolder(sys::path::parent_path(path), *found->second.getString()));
    if (!shard)
      return inPlace(path + ": the shard of '" + name + "'", shard.takeError());
    return shard->read(name);
  }
  Expected<Tensor> tensor = readRecord(found->second);
  if (auto note = metadata.find((kCodesKey + name).str());
      tensor && note != metadata.end())
    if (const ElementInfo *codes = findElementInfo(note->second))
      if (Error error = tensor->takeAsCodes(codes->type))
        return inPlace(path + ": tensor '" + name + "'", std::move(error));
  if (!tensor)
    return inPlace(path + ": tensor '" + name + "'", tensor.takeError());
  return tensor;
}

Expected<StoredTensor> TensorFile::locate(StringRef name) const {
  auto found = records.find(name);
  if (found == records.end())
    return read(name).takeError();
  if (!reader) {
    std::string file = *found->second.getString();
    std::shared_ptr<TensorFile> &shard = shards[file];
    if (!shard) {
      Expected<TensorFile> opened =
          openSingle(inFolder(sys::path::parent_path(path), file));
      if (!opened)
        return inPlace(path + ": the shard of '" + name + "'",
                       opened.takeError());
      shard = std::make_shared<TensorFile>(std::move(*opened));
    }
    return shard->locate(name);
  }
  Record record = cantFail(parseRecord(found->second));
  int64_t size = record.end - record.begin;
  return StoredTensor{
      record.type, record.shape, size,
      [reader = reader, begin = dataBegin + record.begin](
          uint64_t offset, MutableArrayRef<uint8_t> bytes) {
        return reader(begin + offset,
                      {reinterpret_cast<char *>(bytes.data()), bytes.size()});
      }};
}

Error writeSafetensors(StringRef path, ArrayRef<NamedTensor> tensors,
                       const std::map<std::string, std::string> &metadata) {
  // Wider elements first, so that every tensor is aligned without gaps.
  std::vector<NamedTensor> ordered = tensors;
  sort(ordered, [](const NamedTensor &lhs, const NamedTensor &rhs) {
    return std::tuple(-getByteWidth(lhs.tensor->getElementType()), lhs.name) <
           std::tuple(-getByteWidth(rhs.tensor->getElementType()), rhs.name);
  });

  json::Object header, notes;
  int64_t offset = 0;
  for (auto &[name, tensor] : ordered) {
    int64_t end = offset + tensor->getBytes().size();
    if (name == kMetadataKey || !json::isUTF8(name))
      return makeError("{0}: safetensors cannot store a tensor named '{1}'; "
                       "rename it",
                       path, name);
    const ElementInfo &info = getInfo(tensor->getElementType());
    if (info.bits < 8)
      notes[kCodesKey.str() + name] = info.name;
    json::Object fields{{"dtype", info.bits < 8 ? "U8" : info.storedName.str()},
                        {"shape", json::Array(tensor->getShape())},
                        {"data_offsets", {offset, end}}};
    if (!header.try_emplace(name, std::move(fields)).second)
      return makeError("{0}: two tensors are named '{1}'; rename one", path,
                       name);
    offset = end;
  }
  for (auto &[key, value] : metadata)
    notes[json::fixUTF8(key)] = json::fixUTF8(value);
  if (!notes.empty())
    header[kMetadataKey] = std::move(notes);

  std::string text = formatv("{0}", json::Value(std::move(header)));
  text.resize(alignTo(text.size(), kLengthBytes), ' ');
  return writeFile(path, [&](raw_ostream &stream) {
    support::endian::write<uint64_t>(stream, text.size(), endianness::little);
    stream << text;
    for (const NamedTensor &named : ordered)
      stream << toStringRef(named.tensor->getBytes());
  });
}

} // namespace kiln::runtime
