//===- ProgramFuzzer.cpp - libFuzzer on the text of programs --------------===//
//
// Whatever the text, the loader accepts it or gives a reason. What it accepts
// prints, reads back, and prints the same again.
//
//===----------------------------------------------------------------------===//

#include "kiln/Frontend/Load.h"
#include "mlir/Bytecode/BytecodeReader.h"

using namespace mlir;

static std::optional<std::string>
loadAndPrint(StringRef text, const kiln::LoadOptions &options) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  bool hasReason = false;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &reason) {
    hasReason |= !reason.str().empty();
  });
  OwningOpRef<ModuleOp> program = kiln::loadProgram(
      llvm::MemoryBuffer::getMemBufferCopy(text), context, options);
  if (!program && !hasReason)
    llvm::report_fatal_error("a program was refused without a reason");
  if (!program)
    return std::nullopt;
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  program->print(stream);
  return printed;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  StringRef text(data, size);
  // The reader of bytecode is MLIR's own.
  if (isBytecode(llvm::MemoryBufferRef(text, "")))
    return -1;
  kiln::LoadOptions options;
  if (StringRef line = text.split('\n').first;
      line.consume_front("// --shape "))
    options.shapes = {line.str()};
  std::optional<std::string> printed = loadAndPrint(text, options);
  if (printed && loadAndPrint(*printed, {}) != printed)
    llvm::report_fatal_error("a program does not read back as it was printed");
  return 0;
}
