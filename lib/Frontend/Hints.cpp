//===- Hints.cpp - The way out, added to the complaints of MLIR's parser --===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Support/ElementType.h"
#include "kiln/Support/Spelling.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace kiln;

/// The nearest op that users may write, by what follows its dialect's name.
static std::string suggestOp(MLIRContext &context, StringRef name) {
  SmallVector<StringRef> all, own;
  for (RegisteredOperationName op : context.getRegisteredOperations()) {
    if (isWritable(op))
      all.push_back(op.getStringRef());
    if (kernel::isProgramOp(op))
      own.push_back(op.getStringRef());
  }
  llvm::sort(all);
  llvm::sort(own);
  auto dropDialect = [](StringRef op) { return op.substr(op.find('.') + 1); };
  auto mnemonics = llvm::map_to_vector(all, dropDialect);
  StringRef mnemonic = findNearest(dropDialect(name), mnemonics);
  llvm::erase_if(all,
                 [&](StringRef op) { return dropDialect(op) != mnemonic; });
  if (!all.empty())
    return "did you mean '" + all.front().str() + "'?";
  return "Kiln's own ops are " + llvm::join(own, ", ");
}

/// The parser's errors have no codes, and their wording may change. So a
/// mistake is recognised by making it again in a small program, and comparing
/// the errors. Returns a better message, or an empty one.
static std::string reword(const Diagnostic &diagnostic) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<kernel::KernelDialect, arith::ArithDialect,
                      func::FuncDialect, math::MathDialect>();
  auto isLike = [&](const Twine &program) {
    bool isSame = false;
    ScopedDiagnosticHandler compare(&context, [&](Diagnostic &other) {
      isSame |= other.str() == diagnostic.str();
    });
    parseSourceString<ModuleOp>(program.str(), &context);
    return isSame;
  };

  for (const DiagnosticArgument &part : diagnostic.getArguments()) {
    if (part.getKind() != DiagnosticArgument::DiagnosticArgumentKind::String)
      continue;
    StringRef word = part.getAsString();
    if (word.empty() || context.isOperationRegistered(word) ||
        !llvm::all_of(word, [](char c) {
          return llvm::isAlnum(c) || c == '_' || c == '.';
        }))
      continue;
    if (isLike(word) || isLike("func.func @f() {" + word) ||
        isLike("\"" + word + "\"() : () -> ()"))
      return ("unknown op '" + word + "'; " + suggestOp(context, word)).str();
    if (isLike("#a = #kernel." + word + "<>"))
      return ("unknown attribute '#kernel." + word + "'; " +
              suggest(word, {kernel::LayoutAttr::getMnemonic(),
                             kernel::TilingAttr::getMnemonic(),
                             kernel::PipelineAttr::getMnemonic()}))
          .str();
  }
  if (isLike("!t = tensor<1xunknown>"))
    return "expected a type, such as tensor<?x4096xbf16>; the element types "
           "are " +
           listElementTypes();
  if (isLike("#a = .5"))
    return "unexpected '.'; a number begins with a digit, as in 0.5";
  return {};
}

DiagnosticEngine::HandlerID kiln::addParserHints(MLIRContext &context) {
  return context.getDiagEngine().registerHandler([](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    if (std::string text = reword(diagnostic); !text.empty()) {
      diagnostic =
          Diagnostic(diagnostic.getLocation(), diagnostic.getSeverity());
      diagnostic << Twine(text);
    }
    return failure();
  });
}
