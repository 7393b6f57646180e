//===- MainLoop.h - The rules of each kind of tensor core -----------------===//
//
// A Pipeline says what a GEMM kernel does: its tile, its ring and its order of
// work. What that takes of a thread block, which pipelines are legal and how
// fast they are depends on the instruction that multiplies.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_MAINLOOP_H
#define KILN_SCHEDULE_MAINLOOP_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Schedule/Pipeline.h"
#include "kiln/Schedule/Stage.h"

#include <vector>

namespace kiln {

struct CostConstants;

/// Predicted microseconds, at each of several values of m.
using Times = llvm::SmallVector<double>;

/// How one kernel uses its thread block.
struct GemmPlan {
  Stage stage;
  /// The pipeline's, or else as many as fit and are of use.
  int64_t stages;
  int64_t threads;
  /// At most, for the stages and the epilogue together.
  int64_t sharedBytes;
  /// How many slices of staged results may wait in shared memory at once.
  int64_t stagingBuffers = 0;
  /// Those of a computing thread that the loop over K leaves to the epilogue's
  /// inputs; absent if it lends none.
  std::optional<int64_t> spareRegisters = {};
  /// How many stages of weights should go ahead of the first activations;
  /// absent if the whole ring should.
  std::optional<int64_t> earlyStages = {};
};

struct MainLoopRules {
  enum class Kind : uint8_t { Wgmma, MmaSync };
  Kind kind;

  /// The one checker, for the model's pipelines and for written ones.
  std::optional<std::string> (*check)(const Problem &, const Pipeline &,
                                      const Gpu &);
  /// For a legal pipeline. Unless `aligned`, its kernel serves calls of any
  /// strides.
  GemmPlan (*plan)(const Problem &, const Pipeline &, const Gpu &,
                   bool aligned);
  /// The legal pipelines that are worth ranking.
  std::vector<Pipeline> (*list)(const Problem &, const Gpu &);
  Times (*estimate)(const Problem &, const Pipeline &, const Gpu &,
                    llvm::ArrayRef<int64_t> ms, const CostConstants &);
};

const MainLoopRules &getMainLoopRules(const Problem &problem, const Gpu &gpu);

// What the rules of all main loops share.

/// Why the sums of `layout` cannot pass through the epilogue, if they cannot.
std::optional<std::string> checkEpilogue(const Problem &problem,
                                         const Layout &layout);

/// Why `ranks` blocks that split K cannot each keep a share of those sums, if
/// they cannot.
std::optional<std::string> checkShares(const Problem &problem,
                                       const Layout &layout, int64_t ranks);

/// The shared memory in which the epilogue's reductions over a tile of `layout`
/// cross warps.
int64_t countReductionBytes(const Problem &problem, const Layout &layout);

/// The most stages, up to `limit`, for which `getBytes` is within what `gpu`
/// allows.
int64_t countFittingStages(const Gpu &gpu, int64_t limit,
                           llvm::function_ref<int64_t(int64_t)> getBytes);

/// Why `stages` are too few or too many, if they are.
std::optional<std::string>
checkStages(const Gpu &gpu, int64_t stages, int64_t least,
            llvm::function_ref<int64_t(int64_t)> getBytes);

} // namespace kiln

#endif // KILN_SCHEDULE_MAINLOOP_H
