//===- Load.cpp - Reading a program ---------------------------------------===//

#include "kiln/Frontend/Load.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Support/Spelling.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace kiln;

/// The parser leaves each argument's location at its `%`. Its AsmParserState
/// has the names too, but MLIR's opt driver does not keep one.
static StringRef findSsaName(BlockArgument argument, llvm::SourceMgr &sources) {
  auto loc = dyn_cast<FileLineColLoc>(argument.getLoc());
  const llvm::MemoryBuffer *file =
      sources.getMemoryBuffer(sources.getMainFileID());
  if (!loc || loc.getFilename() != file->getBufferIdentifier())
    return {};
  // The line alone is looked up: a lookup by column scans the whole line.
  const char *line =
      sources.FindLocForLineAndColumn(sources.getMainFileID(), loc.getLine(), 1)
          .getPointer();
  if (!line)
    return {};
  StringRef text =
      StringRef(line, file->getBufferEnd() - line).substr(loc.getColumn() - 1);
  if (!text.starts_with("%"))
    return {};
  SMRange name =
      AsmParserState::convertIdLocToRange(SMLoc::getFromPointer(text.begin()));
  return text.slice(1, name.End.getPointer() - text.begin());
}

void kiln::copyArgumentNames(Operation *root, llvm::SourceMgr &sources) {
  constexpr StringLiteral kName = kernel::KernelDialect::kNameAttrName;
  root->walk([&](func::FuncOp function) {
    SmallVector<DictionaryAttr> all;
    function.getAllArgAttrs(all);
    for (auto [argument, attrs] : llvm::zip(function.getArguments(), all)) {
      StringRef name = findSsaName(argument, sources);
      NamedAttrList list(attrs);
      if (name.empty() || list.get(kName) ||
          !isa<TensorType>(argument.getType()) ||
          name == "arg" + std::to_string(argument.getArgNumber()))
        continue;
      list.set(kName, StringAttr::get(root->getContext(), name));
      attrs = list.getDictionary(root->getContext());
    }
    function.setAllArgAttrs(all);
  });
}

static LogicalResult keepEntry(ModuleOp program, StringRef entry) {
  SmallVector<func::FuncOp> functions = kernel::getEntries(program);
  auto names = llvm::map_to_vector(
      functions, [](func::FuncOp function) { return function.getName(); });
  if (!functions.empty() && !llvm::is_contained(names, entry))
    return emitError(program.getLoc())
           << "there is no entry '" << entry << "'; " << suggest(entry, names);
  for (func::FuncOp function : functions)
    if (function.getName() != entry)
      function.erase();
  if (!functions.empty())
    eraseUnmappedFunctions(program);
  return success();
}

static std::nullptr_t report(MLIRContext &context, llvm::Error error) {
  emitError(UnknownLoc::get(&context)) << llvm::toString(std::move(error));
  return nullptr;
}

OwningOpRef<ModuleOp>
kiln::loadProgram(std::unique_ptr<llvm::MemoryBuffer> source,
                  MLIRContext &context, const LoadOptions &options) {
  DialectRegistry dialects;
  dialects.insert<kernel::KernelDialect, arith::ArithDialect, func::FuncDialect,
                  math::MathDialect>();
  context.appendDialectRegistry(dialects);
  if (llvm::Error error =
          prepareSource(std::move(source), context.getDialectRegistry())
              .moveInto(source))
    return report(context, std::move(error));
  if (options.sources)
    options.sources->AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(source->getBuffer(),
                                             source->getBufferIdentifier()),
        {});
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(source), {});

  context.loadDialect<kernel::KernelDialect, arith::ArithDialect,
                      func::FuncDialect, math::MathDialect>();
  DiagnosticEngine::HandlerID handler = addParserHints(context);
  OwningOpRef<ModuleOp> program = parseSourceFile<ModuleOp>(sources, &context);
  context.getDiagEngine().eraseHandler(handler);
  if (!program)
    return nullptr;

  copyArgumentNames(*program, sources);
  if (failed(verifyProgram(*program)) ||
      (!options.entry.empty() && failed(keepEntry(*program, options.entry))) ||
      failed(applyShapes(*program, options.shapes)))
    return nullptr;
  return program;
}

OwningOpRef<ModuleOp> kiln::loadProgram(StringRef path, MLIRContext &context,
                                        const LoadOptions &options) {
  std::unique_ptr<llvm::MemoryBuffer> source;
  if (llvm::Error error = readSource(path).moveInto(source))
    return report(context, std::move(error));
  return loadProgram(std::move(source), context, options);
}
