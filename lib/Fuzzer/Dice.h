//===- Dice.h - Seeded choices --------------------------------------------===//

#ifndef KILN_LIB_TESTING_DICE_H
#define KILN_LIB_TESTING_DICE_H

#include "llvm/ADT/ArrayRef.h"

#include <random>

namespace kiln::fuzzer {

/// The standard fixes its engines but not its distributions, so this uses none.
class Dice {
public:
  explicit Dice(uint64_t seed) : engine(seed) {}

  int64_t below(int64_t limit) { return engine() % limit; }
  bool chance(int percent) { return below(100) < percent; }

  template <typename T>
  T pick(llvm::ArrayRef<T> choices) {
    return choices[below(choices.size())];
  }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return pick(llvm::ArrayRef<T>(choices));
  }

private:
  std::mt19937_64 engine;
};

} // namespace kiln::fuzzer

#endif // KILN_LIB_TESTING_DICE_H
