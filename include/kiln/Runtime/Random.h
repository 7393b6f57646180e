//===- Random.h - Seeded test data ----------------------------------------===//

#ifndef KILN_RUNTIME_RANDOM_H
#define KILN_RUNTIME_RANDOM_H

#include "kiln/Runtime/Tensor.h"

namespace kiln::runtime {

struct RandomOptions {
  uint64_t seed = 0;
  /// Multiplies every value. FP8 codes are 64 times as large again, so that
  /// they use their type's range as quantized data does. Integers are uniform,
  /// from 0 to below this.
  float magnitude = 1;
  /// Uniform in [0.5, 1.5), as scales are, and not normal.
  bool positive = false;
  /// Makes each element zero with probability one half.
  bool halfZeros = false;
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
