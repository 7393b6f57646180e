//===- ToolDiagnostics.h - How a tool that builds bundles reports ---------===//

#ifndef KILN_TARGET_TOOLDIAGNOSTICS_H
#define KILN_TARGET_TOOLDIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

namespace kiln {

/// Names the tool in its messages and in `--version`, and turns LLVM's fatal
/// errors and a limit on file size into refusals. Call it after InitLLVM.
void setUpTool(llvm::StringLiteral name);

/// Prints the error, and returns the exit status for it.
int refuse(const llvm::Twine &message);

/// Prints diagnostics with their source lines, or after the tool's name if they
/// have no place.
class ToolDiagnostics {
public:
  explicit ToolDiagnostics(mlir::MLIRContext &context);

  llvm::SourceMgr sources;

private:
  mlir::SourceMgrDiagnosticHandler withPlace;
  mlir::ScopedDiagnosticHandler withoutPlace;
};

} // namespace kiln

#endif // KILN_TARGET_TOOLDIAGNOSTICS_H
