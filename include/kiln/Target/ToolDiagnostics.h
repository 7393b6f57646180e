//===- ToolDiagnostics.h - How a tool that builds bundles reports ---------===//

#ifndef KILN_TARGET_TOOLDIAGNOSTICS_H
#define KILN_TARGET_TOOLDIAGNOSTICS_H

#include "kiln/Support/Tool.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

namespace kiln {

/// Prints diagnostics with their source lines, or after the tool's name if they
/// have no place. A run of remarks on one place shows its line once.
class ToolDiagnostics {
public:
  explicit ToolDiagnostics(mlir::MLIRContext &context);

  llvm::SourceMgr sources;

private:
  mlir::LogicalResult printWithoutSource(mlir::Diagnostic &diagnostic);

  std::optional<mlir::Location> lastRemark;
  mlir::SourceMgrDiagnosticHandler withPlace;
  mlir::ScopedDiagnosticHandler withLess;
};

} // namespace kiln

#endif // KILN_TARGET_TOOLDIAGNOSTICS_H
