//===- Layout.h - Which thread holds which element of a tile --------------===//
//
// A layout writes the index along each of a tile's two dimensions as a number
// in mixed radix. Each digit, a factor, belongs to a register, to the thread's
// id or to the block's rank in its cluster. With the columns
//
//     [reg(5), thread(128 by 1), reg(8)]
//
// a row of 5120 is shared by 128 threads, and thread 3 holds columns 24 to 31,
// 1048 to 1055, and so on: five runs of eight, each one 16-byte load of bf16.
//
// Everything else follows from the digits. To reduce blocks of 128 columns is
// to drop the digits below 128: fold the 8 registers, shuffle across 16 lanes,
// and be left with [reg(5), thread(8 by 16)]. Threads that differ only in bits
// that no factor uses hold copies of the same elements.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LAYOUT_LAYOUT_H
#define KILN_LAYOUT_LAYOUT_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <array>
#include <cstdint>
#include <optional>

namespace kiln {

/// One number for the rows and one for the columns.
using Pair = std::array<int64_t, 2>;

enum class Owner { Register, Thread, Block };

/// One digit of an index. Its value in a thread is `id / stride % size`, where
/// `id` is the thread's id or the block's rank. Registers have stride 1.
struct Factor {
  Owner owner;
  int64_t size;
  int64_t stride = 1;

  bool operator==(const Factor &) const = default;
};

/// Most significant first.
using Factors = llvm::SmallVector<Factor, 5>;

/// The product of the sizes of `factors`, or of those that `owner` has.
int64_t product(llvm::ArrayRef<Factor> factors,
                std::optional<Owner> owner = std::nullopt);

/// Cuts a thread factor at the edge of the warp, into its warps and its lanes.
/// Either may have size 1. Fails if it straddles warps unevenly.
std::optional<std::pair<Factor, Factor>> splitAtWarp(Factor factor);

class Layout {
public:
  /// One element, of which every thread has a copy.
  Layout() = default;
  Layout(const Factors &rows, const Factors &columns);

  /// The accumulator of wgmma, whose 64-row slabs are dealt out to
  /// `warpgroups` in turn. Lane 5 of warp 1 holds rows 17 and 25, and of each
  /// columns 2 and 3, 10 and 11, and so on.
  static Layout accumulator(Pair shape, int64_t warpgroups);

  const Factors &getFactors(int dim) const { return factors[dim]; }
  Pair getShape() const { return {product(factors[0]), product(factors[1])}; }
  Layout transpose() const { return {factors[1], factors[0]}; }

  /// A thread's registers form a matrix of their own, numbered row by row.
  int64_t getNumRegisters(int dim) const {
    return product(factors[dim], Owner::Register);
  }
  int64_t getNumRegisters() const {
    return getNumRegisters(0) * getNumRegisters(1);
  }
  /// How far the `index`th register along `dim` lies from the first.
  int64_t getRegisterOffset(int dim, int64_t index) const;
  /// How far the first register of the last thread lies from the tile's edge.
  int64_t getMaxThreadOffset(int dim) const;
  /// How many neighbours along `dim` lie in consecutive registers.
  int64_t getRun(int dim) const;

  /// The digits above and below `block`. Fails if `block` cuts one unevenly.
  std::optional<std::pair<Factors, Factors>> split(int dim,
                                                   int64_t block) const;
  /// The layout with one element for each `block`.
  std::optional<Layout> reduce(Pair block) const;
  /// The layout with one register along `dim`.
  Layout foldRegisters(int dim) const;
  /// The layout of one of `count` equal, consecutive parts along `dim`. Fails
  /// unless the parts differ only in their registers.
  std::optional<Layout> part(int dim, int64_t count) const;
  /// Trades the lowest digit of lanes along `dim` for a higher one of
  /// registers, so that runs are `run` long. Shuffles can do this.
  std::optional<Layout> widen(int dim, int64_t run) const;
  /// Gives the highest digits of registers, rows first, to `ranks` blocks, so
  /// that rank r keeps the rth part of each thread's registers.
  std::optional<Layout> scatter(int64_t ranks) const;

  bool operator==(const Layout &) const = default;
  friend llvm::hash_code hash_value(const Layout &layout); // NOLINT

private:
  std::array<Factors, 2> factors;
};

} // namespace kiln

#endif // KILN_LAYOUT_LAYOUT_H
