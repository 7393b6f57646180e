//===- RandomProgram.h - Seeded programs and their data -------------------===//

#ifndef KILN_FUZZER_RANDOMPROGRAM_H
#define KILN_FUZZER_RANDOMPROGRAM_H

#include "kiln/Reference/Reference.h"

#include <string>

namespace kiln::fuzzer {

struct GeneratorOptions {
  bool products = true;
  bool training = true;
  /// Whether products may be in FP8.
  bool fp8 = true;
  /// The share of programs that have a run-time size.
  int percentDynamic = 80;
  /// The share of those that are called with m = 0.
  int percentEmpty = 4;
  /// About the most elements in one tensor.
  int64_t elements = 40'000;
};

/// One function and how to call it. A seed gives the same on every machine.
struct RandomProgram {
  uint64_t seed = 0;
  /// A func.func named `p<seed>`.
  std::string text;
  int64_t m = 0;
  int64_t extraStride = 0;
  int64_t shift = 0;

  std::string getName() const { return "p" + std::to_string(seed); }
};

RandomProgram generateProgram(uint64_t seed, const GeneratorOptions &options);
/// Of splits and concats, RoPE and the cache, with or without a projection.
RandomProgram generateLayerProgram(uint64_t seed,
                                   const GeneratorOptions &options);

/// Of a router, or of `experts` with a random function, which follows the
/// entry.
RandomProgram generateExpertProgram(uint64_t seed,
                                    const GeneratorOptions &options);

/// Drops the results of `program` that mix rows, returns its sums in f32 too,
/// and gives it `kernel.batch_invariant`. If no rows are left, it stays as it
/// is.
RandomProgram makeBatchInvariant(RandomProgram program,
                                 mlir::MLIRContext &context);

/// Awkward data for `entry`, which is `program` parsed: zeros, ties, outliers,
/// unequal rows, NaN and Inf. An argument's data depends on its name and not on
/// its position, so it stays the same while a program is reduced.
reference::Call generateCall(mlir::func::FuncOp entry,
                             const RandomProgram &program);

/// Makes `program` smaller for as long as `stillFails` says so.
RandomProgram
reduceProgram(RandomProgram program, mlir::MLIRContext &context,
              llvm::function_ref<bool(const RandomProgram &)> stillFails);

} // namespace kiln::fuzzer

#endif // KILN_FUZZER_RANDOMPROGRAM_H
