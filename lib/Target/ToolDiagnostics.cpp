//===- ToolDiagnostics.cpp - How a tool that builds bundles reports -------===//

#include "kiln/Target/ToolDiagnostics.h"

#include "Config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"

#include <csignal>
#include <mutex>

using namespace mlir;
using namespace kiln;

static StringRef toolName;

int kiln::refuse(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), toolName) << message << "\n";
  return 1;
}

/// LLVM would abort. Nothing has been written by then, and other threads may be
/// running, so the process ends at once.
[[noreturn]] static void handleFatalError(void *, const char *reason, bool) {
  // Never unlocked: of several threads that fail, only the first prints.
  static std::mutex printing;
  printing.lock();
  std::_Exit(refuse(Twine("LLVM cannot compile a kernel: ") + reason));
}

void kiln::setUpTool(StringLiteral name) {
  toolName = name;
  llvm::setBugReportMsg("This is a fault in Kiln; please report it.\n");
  llvm::install_fatal_error_handler(handleFatalError);
  llvm::cl::SetVersionPrinter(
      [](raw_ostream &os) { os << toolName << " " KILN_VERSION "\n"; });
  // A limit on file size then fails a write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
}

static LogicalResult printWithoutPlace(Diagnostic &diagnostic) {
  if (!isa<UnknownLoc>(diagnostic.getLocation()))
    return failure();
  if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
    refuse(diagnostic.str());
  else if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
    llvm::WithColor::warning(llvm::errs(), toolName)
        << diagnostic.str() << "\n";
  else
    return failure();
  return success();
}

ToolDiagnostics::ToolDiagnostics(MLIRContext &context)
    : withPlace(sources, &context), withoutPlace(&context, printWithoutPlace) {
  context.printOpOnDiagnostic(false);
}
