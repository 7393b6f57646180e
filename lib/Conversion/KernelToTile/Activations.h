//===- Activations.h - Each activation and its derivative -----------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H
#define KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H

#include "Tile.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"

namespace kiln::lowering {

/// Whichever of the two a kernel does not use is dropped as dead code.
struct Activated {
  Tile value;
  Tile slope;
};

/// `g` has been limited already.
Activated activate(const kernel::Activation &activation, Tile g);

/// 1 where `condition` holds, 0 where it does not, and NaN where `x` is NaN.
Tile indicate(Tile condition, Tile x);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_ACTIVATIONS_H
