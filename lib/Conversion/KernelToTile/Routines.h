//===- Routines.h - A fusion's kernels, and the host's choice among them --===//
//
// The layers of a model repeat a few fusions on other buffers. Each is lowered
// once, for all entries, into a routine that takes the buffers' numbers.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_ROUTINES_H
#define KILN_CONVERSION_KERNELTOTILE_ROUTINES_H

#include "KernelBuilder.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"

#include <unordered_map>

namespace kiln::lowering {

/// The buffers of a launch, in the order in which its routine takes them.
Values getRoutineBuffers(kernel::Launch launch);

/// What a GEMM may read before the kernel that precedes it has ended.
struct Ready {
  bool weights = false;
  Readiness choices = Readiness::Late;
  int64_t choicesAreLateUpTo = 0;

  bool operator==(const Ready &) const = default;
};

/// A launch, and what it may assume about those before it.
struct Step {
  kernel::Launch launch;
  /// The fusion's. For a launch that only sorts, that of its map.
  kernel::Plan plan;
  /// In its kernels without the prologue, and in those with it.
  Ready ready = {}, readyWithPrologue = {};
  std::optional<kernel::Prologue> prologue = {};
  /// The next launch, if this one's kernels may do its work too.
  std::optional<kernel::Plan> successor = {};

  /// The other fusions whose work its kernels may do.
  llvm::SmallVector<kernel::FusionOp> getGuests() const;
};

/// Those of its launch, and then those of its guests.
Values getRoutineBuffers(const Step &step);

/// The routines and kernels of one module. The fusions must outlive it.
class Routines {
public:
  /// Kernels go into `device`, and routines beside it.
  Routines(mlir::Operation *device, const Gpu &gpu)
      : gpu(gpu), hostSymbols(device->getParentOp()), deviceSymbols(device) {}

  /// Builds it under `name`, unless an equal fusion has one already.
  launch::RoutineOp get(const Step &step, const llvm::Twine &name);

private:
  friend class RoutineBuilder;
  struct Known : Step {
    launch::RoutineOp routine;
  };

  /// Takes `kernel` over, and returns it or an earlier one with the same code.
  /// Fusions that differ only in where their buffers lie share most kernels.
  tile::KernelOp intern(tile::KernelOp kernel, const llvm::Twine &name);

  const Gpu &gpu;
  mlir::SymbolTable hostSymbols, deviceSymbols;
  /// By the hashes of their ops.
  std::unordered_multimap<size_t, Known> routines;
  std::unordered_multimap<size_t, tile::KernelOp> kernels;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_ROUTINES_H
