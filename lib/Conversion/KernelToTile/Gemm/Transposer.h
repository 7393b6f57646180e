//===- Transposer.h - From swapped sums to rows ---------------------------===//
//
// In a swapped tile of 104×128, a thread holds two columns of 26 rows. An
// epilogue would access them an element at a time, and work out 26 rows' scales
// in every thread. After a trip through shared memory, a thread holds eight
// adjacent columns of 7 rows.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_TRANSPOSER_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_TRANSPOSER_H

#include "Gemm.h"

namespace kiln::lowering {

class Transposer {
public:
  /// Within the role of the warpgroups, for a pipeline that transposes.
  explicit Transposer(const Gemm &gemm);

  /// The sums of `product` in `layout`. If the epilogue would begin by rounding
  /// them to 16 bits, that is done.
  Tile operator()(unsigned product, Tile sums, const Layout &layout) const;

private:
  /// Takes elements of 16 bits.
  Tile move(Tile tile, const Layout &layout) const;

  const Gemm &gemm;
  Builder &b;
  mlir::Value buffer;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_TRANSPOSER_H
