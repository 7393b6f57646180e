//===- Exchange.h - Elements that trade places within a tile --------------===//
//
// RoPE pairs column j of a head with column j + 64. In wgmma's accumulator,
//
//     [reg(16), thread(4 by 1), reg(2)],
//
// the digit of weight 64 is a register's, so a thread holds both. In a row
// kernel's [thread(16 by 1), reg(8)] it is a lane's, and a shuffle brings the
// partner. With swapped operands it is a warp's, and they meet in shared
// memory.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LAYOUT_EXCHANGE_H
#define KILN_LAYOUT_EXCHANGE_H

#include "kiln/Layout/Layout.h"

namespace kiln {

/// How the first two runs of `distance` elements of each period are swapped.
struct Exchange {
  enum class Route : uint8_t { Registers, Lanes, SharedMemory };

  /// `period` divides the layout's side along `dim`.
  static Exchange plan(const Layout &layout, int dim, int64_t period,
                       int64_t distance);

  Route route;
  /// Between the numbers of the two registers, or of the two lanes.
  int64_t stride = 0;
};

/// Whether each `block` of a tile lies within one warp.
bool liesInWarp(const Layout &layout, Pair block);

} // namespace kiln

#endif // KILN_LAYOUT_EXCHANGE_H
