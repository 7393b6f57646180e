//===- Pipelines.h - The ordered lists of passes --------------------------===//

#ifndef KILN_PIPELINES_PIPELINES_H
#define KILN_PIPELINES_PIPELINES_H

#include "mlir/IR/Attributes.h"

#include <string>
#include <vector>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace kiln {

/// What the passes say, as remarks.
enum class Explain : uint8_t {
  Nothing,
  /// A table for each entry, with no location.
  Launches,
  /// Also each decision, at its op.
  All,
};

struct LoweringOptions {
  std::string target = "sm_90a";
  /// When false, every op of the program gets a launch of its own.
  bool fuse = true;
  Explain explain = Explain::Nothing;
  /// The path of a tuning file, if there is one.
  std::string tuning = {};
  /// Choices that the cost model must not make, as kernels list them in their
  /// `launch.choices`.
  std::vector<mlir::Attribute> avoid = {};
};

/// From a program to one `launch.entry` per public function, beside a
/// `gpu.module` of kernels in the `llvm` and `nvvm` dialects.
void buildLoweringPipeline(mlir::OpPassManager &pm,
                           const LoweringOptions &options);

/// Every dialect that a program or one of its lowered forms can hold.
void registerDialects(mlir::DialectRegistry &registry);

/// Makes the passes and pipelines known by name.
void registerPasses();

} // namespace kiln

#endif // KILN_PIPELINES_PIPELINES_H
