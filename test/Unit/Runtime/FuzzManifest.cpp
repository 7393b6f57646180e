//===- FuzzManifest.cpp - libFuzzer on the manifest's reader --------------===//

#include "kiln/Runtime/Routing.h"

using namespace kiln::runtime;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::Expected<Manifest> manifest = Manifest::parse({data, size});
  if (!manifest) {
    llvm::consumeError(manifest.takeError());
    return 0;
  }
  // What was accepted must be safe to compute with.
  for (const EntryInfo &entry : manifest->entries) {
    getWork(entry, 1, /*skewed=*/false);
    for (const BufferInfo &buffer : entry.buffers)
      if (buffer.getPlacement(1).getByteSize() < 0 ||
          buffer.overwrites >= entry.numArguments)
        __builtin_trap();
  }
  return 0;
}
