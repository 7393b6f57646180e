//===- Bundle.h - From a program to the files that a user gets ------------===//

#ifndef KILN_TARGET_BUNDLE_H
#define KILN_TARGET_BUNDLE_H

#include "kiln/Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

#include <string>
#include <vector>

namespace kiln {

struct BundleOptions {
  /// Made if it does not exist.
  std::string directory;
  /// Names the files and, as a C identifier, the bundle's own functions.
  std::string stem;
  /// Goes before every symbol and file name.
  std::string prefix;
  std::vector<std::string> targets = {"sm_90a"};
  /// Its `target` is replaced by each of `targets` in turn.
  LoweringOptions lowering;

  /// Embeds the kernels' IR, which the stand-in driver runs, and no cubins.
  bool simulate = false;
  /// The stub holds them in any case.
  bool emitCubins = true;
  /// Also writes each kernel's PTX.
  bool emitPtx = false;
  /// Also builds the stub into a shared library with the system's C compiler.
  bool emitShared = false;
  /// False builds that library sooner, and makes its calls cost the host more.
  bool optimizeShared = true;
  /// Lets a check watch the workspace between launches. The kernels are the
  /// same.
  bool observable = false;
  /// Makes a spill or a performance message from ptxas an error.
  bool strict = false;
  /// Emits a remark with each kernel's registers and shared memory.
  bool reportResources = false;
  /// Searched for when empty.
  std::string ptxas;
  /// Files that no output may replace.
  std::vector<std::string> inputs;
};

/// The paths of a written bundle.
struct BundleFiles {
  std::string header;
  std::string source;
  std::string manifest;
  /// Empty without `emitShared`.
  std::string sharedLibrary;
};

/// Compiles a copy of `program` for each target and writes the bundle. On
/// failure the reason is a diagnostic, and earlier files are as they were.
/// A module that is already lowered is taken as it is.
mlir::FailureOr<BundleFiles> compileBundle(mlir::ModuleOp program,
                                           const BundleOptions &options);

} // namespace kiln

#endif // KILN_TARGET_BUNDLE_H
