//===- Checkpoint.cpp - The names, types and shapes of stored tensors -----===//

#include "Checkpoint.h"

#include "kiln/Runtime/Support.h"

#include "llvm/Support/FileSystem.h"

using namespace llvm;
using kiln::runtime::StoredTensor;

namespace kiln::importer {

/// By name, so that a link whose target was never downloaded counts too.
static bool holdsSafetensors(StringRef folder) {
  std::error_code code;
  for (sys::fs::directory_iterator file(folder, code, false), end;
       !code && file != end; file.increment(code))
    if (file->path().ends_with(".safetensors") ||
        file->path().ends_with(".safetensors.index.json"))
      return true;
  return false;
}

Expected<Checkpoint> Checkpoint::open(StringRef folder) {
  Checkpoint checkpoint;
  if (!holdsSafetensors(folder))
    return checkpoint;
  Expected<runtime::TensorFile> file = runtime::TensorFile::open(folder);
  if (!file)
    return file.takeError();
  for (const std::string &name : file->getNames())
    if (Error error =
            file->locate(name).moveInto(checkpoint.tensors[name].tensor))
      return error;
  if (!checkpoint.hasTensors())
    return runtime::makeError("{0}: its weights file holds no tensors", folder);
  return checkpoint;
}

const StoredTensor *Checkpoint::peek(StringRef name) const {
  auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second.tensor;
}

const StoredTensor *Checkpoint::take(StringRef name) {
  auto found = tensors.find(name);
  if (found == tensors.end())
    return nullptr;
  found->second.isUsed = true;
  return &found->second.tensor;
}

std::vector<StringRef> Checkpoint::getUnused() const {
  std::vector<StringRef> names;
  for (const auto &[name, record] : tensors)
    if (!record.isUsed)
      names.push_back(name);
  sort(names);
  return names;
}

std::vector<StringRef> Checkpoint::getNames() const {
  return {tensors.keys().begin(), tensors.keys().end()};
}

std::vector<uint8_t> readBytes(const StoredTensor &tensor, Verdict &verdict) {
  std::vector<uint8_t> bytes(tensor.byteSize);
  if (Error error = tensor.read(0, bytes))
    verdict.refuse(std::move(error));
  return bytes;
}

std::string describe(StringRef type, ArrayRef<int64_t> shape) {
  return formatv("{0} [{1}]", type, iterator_range(shape));
}

} // namespace kiln::importer
