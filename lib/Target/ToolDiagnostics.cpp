//===- ToolDiagnostics.cpp - How a tool that builds bundles reports -------===//

#include "kiln/Target/ToolDiagnostics.h"

#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace kiln;

static LogicalResult printWithoutPlace(Diagnostic &diagnostic) {
  if (!isa<UnknownLoc>(diagnostic.getLocation()))
    return failure();
  if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
    refuse(diagnostic.str());
  else if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
    llvm::WithColor::warning(llvm::errs(), getToolName())
        << diagnostic.str() << "\n";
  else if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
    llvm::errs() << diagnostic.str() << "\n";
  else
    return failure();
  return success();
}

LogicalResult ToolDiagnostics::printWithoutSource(Diagnostic &diagnostic) {
  std::optional<Location> before = std::exchange(lastRemark, std::nullopt);
  if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
    return failure();
  lastRemark = diagnostic.getLocation();
  if (before != lastRemark || !isa<FileLineColLoc>(*before) ||
      !diagnostic.getNotes().empty())
    return failure();
  withPlace.emitDiagnostic(*before, diagnostic.str(),
                           DiagnosticSeverity::Remark,
                           /*displaySourceLine=*/false);
  return success();
}

ToolDiagnostics::ToolDiagnostics(MLIRContext &context)
    : withPlace(sources, &context),
      withLess(&context, [this](Diagnostic &diagnostic) {
        return success(succeeded(printWithoutSource(diagnostic)) ||
                       succeeded(printWithoutPlace(diagnostic)));
      }) {
  context.printOpOnDiagnostic(false);
}
