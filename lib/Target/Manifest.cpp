//===- Manifest.cpp - A bundle's description in JSON ----------------------===//

#include "Config.h"
#include "Contents.h"
#include "Files.h"
#include "kiln/Support/Installation.h"
#include "llvm/Support/JSON.h"

using namespace kiln;
using namespace kiln::target;
using llvm::StringRef;
namespace json = llvm::json;

/// Grows only when a reader of the previous version would misread a manifest.
static constexpr int kManifestVersion = 1;

/// JSON holds only UTF-8, and a name may be any bytes.
static std::string getText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static void writeStrings(json::OStream &out, StringRef key,
                         llvm::ArrayRef<std::string> strings) {
  out.attributeArray(key, [&] {
    for (const std::string &string : strings)
      if (!string.empty())
        out.value(getText(string));
  });
}

static void writeBuffer(json::OStream &out, const launch::Buffer &buffer) {
  std::string type;
  llvm::raw_string_ostream(type) << buffer.type.getElementType();
  out.attribute("name", getText(buffer.name));
  out.attribute("type", type);
  out.attributeBegin("shape");
  out.rawValue([&](llvm::raw_ostream &os) {
    os << "[";
    llvm::interleaveComma(buffer.type.getShape(), os, [&](int64_t size) {
      os << (mlir::ShapedType::isDynamic(size) ? -1 : size);
    });
    os << "]";
  });
  out.attributeEnd();
  out.attribute("divisor", buffer.divisor);
  StringRef order = buffer.colMajor ? "col_major" : "row_major";
  if (buffer.arranged == Arranged::No) {
    out.attribute("layout", order);
  } else {
    out.attribute("layout", getName(buffer.arranged));
    out.attribute("layout_version", kArrangedVersion);
    out.attribute("plain_layout", order);
    out.attribute("bytes", countArrangedBytes(buffer));
  }
  out.attribute("pad", buffer.pad);
  out.attribute("strided", buffer.strided);
  if (buffer.swizzled)
    out.attribute("swizzled", true);
  out.attribute("alignment", buffer.align);
  out.attribute("leading_alignment", buffer.leadingAlign);
  if (buffer.updates)
    out.attribute("updates", true);
  if (buffer.overwrites)
    out.attribute("overwrites", getText(buffer.overwrites));
}

/// Lists and dictionaries of integers and strings.
static json::Value convert(mlir::Attribute attribute) {
  if (auto list = llvm::dyn_cast<mlir::ArrayAttr>(attribute))
    return json::Array(llvm::map_range(list, convert));
  if (auto integer = llvm::dyn_cast<mlir::IntegerAttr>(attribute))
    return integer.getValue().getSExtValue();
  if (auto text = llvm::dyn_cast<mlir::StringAttr>(attribute))
    return getText(text);
  json::Object object;
  if (auto fields = llvm::dyn_cast<mlir::DictionaryAttr>(attribute))
    for (mlir::NamedAttribute field : fields)
      object[getText(field.getName())] = convert(field.getValue());
  return object;
}

static void writeEntry(json::OStream &out, const Entry &entry) {
  out.attribute("name", getText(entry.name));
  out.attribute("symbol", entry.symbol);
  out.attribute("packed_symbol", entry.symbol + kPackedSuffix.str());
  out.attribute("workspace_size_symbol",
                entry.symbol + kWorkspaceSizeSuffix.str());
  out.attribute("launches", entry.getMaxLaunches());
  out.attribute("dynamic", entry.hasM());
  if (entry.isBatchInvariant)
    out.attribute("batch_invariant", true);
  out.attribute("flops", entry.flops);
  out.attribute("flops_per_row", entry.flopsPerRow);
  if (entry.experts)
    out.attribute("experts", convert(entry.experts));
  auto writeBuffers = [&](StringRef key, launch::Role role) {
    out.attributeArray(key, [&] {
      for (const launch::Buffer &buffer : entry.buffers)
        if (buffer.role == role)
          out.object([&] { writeBuffer(out, buffer); });
    });
  };
  writeBuffers("arguments", launch::Role::Argument);
  writeBuffers("results", launch::Role::Result);
  ParameterNames names = nameParameters(entry);
  names.strides.insert(names.strides.begin(), names.m);
  writeStrings(out, "sizes", names.strides);
}

static void writeKernel(json::OStream &out, const Contents &contents,
                        const Target &target, const Kernel &kernel) {
  const Assembly &assembly = kernel.assembly;
  out.attribute("name", kernel.name);
  out.attribute("threads", kernel.threads);
  out.attribute("cluster_size", kernel.clusterSize);
  out.attribute("shared_bytes",
                kernel.dynamicSharedBytes + assembly.staticSharedBytes);
  if (contents.simulated)
    return;
  if (contents.hasCubinFiles)
    out.attribute("cubin",
                  getText(contents.getKernelFile(target, kernel, ".cubin")));
  out.attribute("registers", assembly.registers);
  out.attribute("spill_bytes", assembly.spillBytes);
  out.attribute("stack_bytes", assembly.stackBytes);
  writeStrings(out, "messages", assembly.messages);
}

static void writeTarget(json::OStream &out, const Contents &contents,
                        const Target &target) {
  out.attribute("name", target.gpu->name);
  out.attributeArray("kernels", [&] {
    for (const Kernel &kernel : target.kernels)
      out.object([&] { writeKernel(out, contents, target, kernel); });
  });
}

std::string target::writeManifest(const Contents &contents,
                                  llvm::ArrayRef<std::string> files,
                                  StringRef library) {
  std::string text;
  llvm::raw_string_ostream os(text);
  json::OStream out(os, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("version", kManifestVersion);
    out.attribute("generator", "Kiln " KILN_VERSION);
    out.attribute("name", getText(contents.stem));
    out.attribute("simulated", contents.simulated);
    if (contents.simulated)
      out.attribute("simulator", getText(getSimulatorPath()));
    out.attribute("min_driver_version", contents.cudaMajor * 1000);
    out.attribute("header", getText(contents.stem + ".h"));
    out.attribute("source", getText(contents.stem + ".c"));
    if (!library.empty())
      out.attribute("library", getText(library));
    out.attribute("load_symbol", contents.symbol + kLoadSuffix.str());
    out.attribute("unload_symbol", contents.symbol + kUnloadSuffix.str());
    out.attribute("last_error_symbol",
                  contents.symbol + kLastErrorSuffix.str());
    if (contents.arranges())
      out.attribute("arrange_symbol", contents.symbol + kArrangeSuffix.str());
    out.attributeArray("entries", [&] {
      for (const Entry &entry : contents.entries)
        out.object([&] { writeEntry(out, entry); });
    });
    out.attributeArray("targets", [&] {
      for (const Target &target : contents.targets)
        out.object([&] { writeTarget(out, contents, target); });
    });
    writeStrings(out, "files", files);
  });
  return text + "\n";
}

/// LLVM's parser recurses, and the file may be anyone's.
static bool isShallow(StringRef text) {
  constexpr int maxDepth = 32;
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= maxDepth; ++i) {
    char c = text[i];
    if (inString && c == '\\')
      ++i;
    else if (c == '"')
      inString = !inString;
    else if (!inString)
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth <= maxDepth;
}

std::vector<std::string> target::readManifestFiles(StringRef path) {
  std::optional<std::string> text = llvm::expectedToOptional(readFile(path));
  if (!text || !isShallow(*text))
    return {};
  std::optional<json::Value> root =
      llvm::expectedToOptional(json::parse(*text));
  const json::Object *object = root ? root->getAsObject() : nullptr;
  if (!object ||
      !object->getString("generator").value_or("").starts_with("Kiln "))
    return {};
  std::vector<std::string> files;
  if (const json::Array *array = object->getArray("files"))
    for (const json::Value &file : *array)
      if (std::optional<StringRef> name = file.getAsString())
        files.emplace_back(*name);
  return files;
}
