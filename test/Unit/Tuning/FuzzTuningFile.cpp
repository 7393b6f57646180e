//===- FuzzTuningFile.cpp - libFuzzer on the tuning file's reader ---------===//

#include "kiln/TuningFile/TuningFile.h"
#include "llvm/ADT/ArrayRef.h"

using namespace kiln::tuning;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  std::optional<TuningFile> file =
      llvm::expectedToOptional(TuningFile::parse({data, size}));
  if (!file)
    return 0;
  // What was accepted must give every m exactly one variant.
  for (const Tuning &tuning : file->tunings) {
    if (tuning.variants.empty() || tuning.variants.back().maxM != 0)
      __builtin_trap();
    int64_t previous = 0;
    for (const TunedVariant &variant :
         llvm::ArrayRef(tuning.variants).drop_back()) {
      if (variant.maxM <= previous)
        __builtin_trap();
      previous = variant.maxM;
    }
  }
  return 0;
}
