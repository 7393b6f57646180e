//===- Routing.h - The formula of `route` ---------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_ROUTING_H
#define KILN_CONVERSION_KERNELTOTILE_ROUTING_H

#include "Tile.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"

namespace kiln::lowering {

/// The rows of `layout`, with slot j of each in lane j of its warp.
Layout getSlotLayout(const Layout &layout, int64_t slots);

struct Routed {
  /// In i32 and in f32.
  Tile ids, weights;
};

/// Routes a tile of logits, of any float type, in any skeleton. Each row lies
/// across the 32 lanes of one warp, and its first `experts` columns exist.
/// `bias` is in f32, and may be null. The ids and weights depend on the layout
/// only through the order of a softmax's sum over the row.
Routed route(Builder &b, const kernel::Routing &routing, int64_t experts,
             Tile logits, Tile bias);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_ROUTING_H
