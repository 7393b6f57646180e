//===- Activations.h - Each activation and its derivative -----------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H
#define KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H

#include "Tile.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"

namespace kiln::lowering {

/// A number, or two factors whose own product could overflow where that with a
/// third does not.
struct Multiplier {
  Tile first, second = {};

  Tile get() const { return second ? first * second : first; }
  Tile times(Tile x) const { return second ? first * x * second : first * x; }
};

/// Whichever of the two a kernel does not use is dropped as dead code.
struct Activated {
  Multiplier value;
  Multiplier slope;
};

/// `g` has been limited already.
Activated activate(const kernel::Activation &activation, Tile g);

/// 1 where `condition` holds, 0 where it does not, and NaN where `x` is NaN.
Tile indicate(Tile condition, Tile x);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H
