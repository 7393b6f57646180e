//===- Random.h - Seeded test data ----------------------------------------===//

#ifndef KILN_RUNTIME_RANDOM_H
#define KILN_RUNTIME_RANDOM_H

#include "kiln/Runtime/Tensor.h"

namespace kiln::runtime {

/// Codes are this many times as large as other values, so that they use their
/// type's range as quantized data does.
constexpr float getSpread(ElementType type) {
  const ElementInfo &info = getInfo(type);
  return info.isFP8() ? 64 : info.isCode() ? float(info.largest + 1) / 3 : 1;
}

struct RandomOptions {
  uint64_t seed = 0;
  /// Multiplies every value. Ids and counts are uniform, from 0 to below this.
  float magnitude = 1;
  /// Uniform in [0.5, 1.5), as scales are, and not normal or spread.
  bool positive = false;
  /// Makes each element zero with probability one half.
  bool halfZeros = false;
  /// No integer comes twice, as with a cache's slots. Every eighth is -1, and
  /// so are those for which no number is left.
  bool distinct = false;
};

/// Finite values that are close to normally distributed. A seed gives the same
/// bytes on every machine, and an element depends on its index but not on the
/// size, so a batch with more rows begins with the same rows.
void fillRandom(llvm::MutableArrayRef<uint8_t> bytes, ElementType type,
                const RandomOptions &options);

Tensor makeRandom(ElementType type, llvm::ArrayRef<int64_t> shape,
                  const RandomOptions &options);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_RANDOM_H
