//===- Comparison.h - One result against the reference --------------------===//

#ifndef KILN_REFERENCE_COMPARISON_H
#define KILN_REFERENCE_COMPARISON_H

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::reference {

/// From best to worst.
enum class Outcome : uint8_t {
  Ok,
  /// Some elements have no bound, or one that tells nothing.
  PartlyChecked,
  /// Most have.
  NotChecked,
  Failed
};

struct Comparison {
  std::string name;
  int64_t elements = 0;
  /// Those that must have the reference's bits.
  int64_t exact = 0;
  /// Those of which nothing is known, such as a quotient of two numbers that
  /// may both be zero. They cannot be wrong.
  int64_t unbounded = 0;
  /// Those whose bound passes half of their value, and of a typical one.
  int64_t loose = 0;
  /// Those that differ from the reference, and those that are out of bounds.
  int64_t differing = 0;
  int64_t wrong = 0;

  /// The first wrong element, or else the one with the largest error.
  struct Element {
    std::vector<int64_t> index;
    float actual = 0, expected = 0;
    /// The values that it may have.
    float low = 0, high = 0;
  } worst;

  /// The root mean squares of the finite errors and of their bounds, as
  /// fractions of that of the values.
  double relativeError = 0;
  double relativeBound = 0;

  /// The worst of the intermediates that this tensor was computed from.
  Outcome inherited = Outcome::Ok;

  bool passed() const { return wrong == 0; }
  Outcome getOutcome() const;
  /// One line: the verdict, the error and its bound.
  std::string format() const;
};

} // namespace kiln::reference

#endif // KILN_REFERENCE_COMPARISON_H
