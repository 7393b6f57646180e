//===- FuzzSafetensors.cpp - libFuzzer on the tensor file's reader --------===//

#include "kiln/Runtime/Safetensors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Endian.h"

using namespace llvm;
using namespace kiln::runtime;

static void readAll(StringRef bytes) {
  Expected<TensorFile> file =
      TensorFile::parse(MemoryBuffer::getMemBufferCopy(bytes));
  if (!file)
    return consumeError(file.takeError());
  for (const std::string &name : file->getNames())
    if (std::optional<Tensor> tensor = expectedToOptional(file->read(name)))
      if (tensor->getBytes().size() > bytes.size() ||
          tensor->getNumElements() != product_of(tensor->getShape()))
        __builtin_trap();
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  StringRef input(data, size);
  readAll(input);
  // Mutations seldom keep a length right, so the first line is tried as the
  // header too.
  auto [header, rest] = input.split('\n');
  std::string file(8, 0);
  support::endian::write64le(file.data(), header.size());
  readAll(file + header.str() + rest.str());
  return 0;
}
