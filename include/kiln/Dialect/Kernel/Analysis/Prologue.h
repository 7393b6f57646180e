//===- Prologue.h - The launches that a GEMM of a few rows takes in -------===//
//
// Before a GEMM come a norm, a cast or a router. For a few rows, their launches
// take longer than their work. So every block of the GEMM does that work for
// itself, into shared memory, while its first weights are on their way.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_PROLOGUE_H
#define KILN_DIALECT_KERNEL_ANALYSIS_PROLOGUE_H

#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Schedule/Guest.h"

namespace kiln::kernel {

/// A fusion that runs in a prologue.
struct Guest {
  /// Null if `warps` cannot run it.
  std::optional<GuestTiling> fit(int64_t warps, const Gpu &gpu) const;

  Plan plan;
  /// Its results that the GEMM or later guests read. Each block has a copy,
  /// which lies as the buffer does.
  llvm::SmallVector<mlir::Value, 2> kept;
};

struct Prologue {
  /// In the order of their launches.
  std::vector<Guest> guests;
  /// The launches before the GEMM that are not made, and whose results its
  /// first block writes. With 0, the previous launch has written those, and the
  /// guests are repeated only so as not to wait for it.
  int64_t launches = 0;
  /// Whether the GEMM reads a copy of its left operand, or of its scales.
  bool keepsLeft = false;
  /// The largest m for which it could pay. Like all of the above, this does not
  /// depend on any schedule.
  int64_t mostRows = 0;
  /// The largest m up to which all of the GEMM's schedules have room for it.
  /// May be 0.
  int64_t maxM = 0;

  /// What becomes of the `host`'s schedule in a kernel with the prologue, for
  /// up to `m` rows. It has the same bits. Null if there is no room.
  std::optional<Pipeline> fit(const Plan &host, Pipeline pipeline, int64_t m,
                              const Gpu &gpu) const;
  /// The problem of one of the GEMM's sections, in a kernel with the prologue.
  Problem adapt(Problem section) const;
  /// What a block sets aside for it, in calls of up to `m` rows.
  int64_t countSharedBytes(const Pipeline &pipeline, int64_t m,
                           const Gpu &gpu) const;
};

/// What the copy of a kept buffer takes.
int64_t countKeptBytes(mlir::Value buffer, int64_t m);

/// One for each of the `launches` of `entry`, whose `plans` are given.
std::vector<std::optional<Prologue>>
findPrologues(mlir::func::FuncOp entry, llvm::ArrayRef<Launch> launches,
              llvm::ArrayRef<Plan> plans, const Gpu &gpu);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_PROLOGUE_H
