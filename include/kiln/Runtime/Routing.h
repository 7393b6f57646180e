//===- Routing.h - Made-up choices of experts, for timing -----------------===//

#ifndef KILN_RUNTIME_ROUTING_H
#define KILN_RUNTIME_ROUTING_H

#include "kiln/Runtime/Manifest.h"

namespace kiln::runtime {

/// Tokens that take the experts with their largest logits. A logit is normal
/// noise, plus the expert's popularity.
class RandomRouting {
public:
  /// With `skewed`, the busiest expert gets about 70% of the tokens. Otherwise
  /// all are equally popular.
  RandomRouting(const ExpertsInfo &info, bool skewed);

  /// Values for the argument that decides the routing.
  Tensor makeSource(ElementType type, llvm::ArrayRef<int64_t> shape,
                    int64_t tokens, uint64_t seed) const;

  /// On average, how many of the experts at hand get any of so many tokens, and
  /// how many slots they get together.
  double countTouched(int64_t tokens) const;
  double countSlots(int64_t tokens) const;

private:
  Tensor makeLogits(int64_t tokens, uint64_t seed) const;
  /// `slots` ids for each row.
  std::vector<int64_t> choose(const Tensor &logits) const;
  std::vector<double> measureShares() const;

  ExpertsInfo info;
  int64_t slots;
  /// The popularities are `strength` times these.
  std::vector<float> profile;
  float strength = 0;
  /// Of the tokens that take each expert at hand.
  std::vector<double> shares;
};

/// What a call is expected to do.
struct Work {
  /// The fewest that it moves: each element once, but for the experts that get
  /// no token and the empty rows of their slabs.
  int64_t bytes = 0;
  double flops = 0;
};
Work getWork(const EntryInfo &entry, int64_t m, bool skewed);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_ROUTING_H
