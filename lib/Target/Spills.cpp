//===- Spills.cpp - Taking the model's next choice where one spills -------===//

#include "Spills.h"

#include "kiln/Conversion/LaunchToEmitC.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::target;

/// The model's next choice often has the same sums in another shape, and spills
/// too. A product by mma.sync has up to seven such shapes.
static constexpr int kMostAttempts = 9;

namespace {
struct Outcome {
  Attempt attempt;
  bool succeeded = false;
  std::vector<Diagnostic> diagnostics;
  /// Of the model's choices.
  int64_t spillBytes = 0;
};
} // namespace

/// Adds the choices that spill to `avoid`.
static Outcome tryOnce(MLIRContext &context, Compile compile,
                       SetVector<Attribute> &avoid) {
  Outcome outcome;
  {
    ScopedDiagnosticHandler hold(&context, [&](Diagnostic &diagnostic) {
      outcome.diagnostics.push_back(std::move(diagnostic));
    });
    outcome.succeeded =
        succeeded(compile(avoid.getArrayRef(), outcome.attempt));
  }
  for (auto [function, kernel] :
       llvm::zip(collectKernels(*outcome.attempt.module),
                 outcome.attempt.target.kernels)) {
    auto choices = function->getAttrOfType<ArrayAttr>(
        launch::LaunchDialect::kChoicesAttrName);
    if (!choices || kernel.assembly.spillBytes == 0)
      continue;
    outcome.spillBytes += kernel.assembly.spillBytes;
    avoid.insert_range(choices);
  }
  return outcome;
}

FailureOr<Attempt> target::avoidSpills(MLIRContext &context, bool mayRetry,
                                       Compile compile) {
  SetVector<Attribute> avoid;
  Outcome best = tryOnce(context, compile, avoid);
  size_t avoided = 0;
  for (int i = 1; mayRetry && i < kMostAttempts && avoided < avoid.size();
       ++i) {
    avoided = avoid.size();
    Outcome next = tryOnce(context, compile, avoid);
    if (next.succeeded &&
        (!best.succeeded || next.spillBytes < best.spillBytes))
      best = std::move(next);
  }
  // A remark on no one place sums up the others, and opens them.
  std::vector<Diagnostic> rest;
  for (Diagnostic &diagnostic : best.diagnostics) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Remark &&
        isa<UnknownLoc>(diagnostic.getLocation()))
      context.getDiagEngine().emit(std::move(diagnostic));
    else
      rest.push_back(std::move(diagnostic));
  }
  for (Diagnostic &diagnostic : rest)
    context.getDiagEngine().emit(std::move(diagnostic));
  if (!best.succeeded)
    return failure();
  return std::move(best.attempt);
}
