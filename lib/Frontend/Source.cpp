//===- Source.cpp - A program's bytes, before MLIR parses them ------------===//

#include "kiln/Frontend/Limits.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"

#include <unistd.h>

using namespace llvm;
using namespace kiln;

Expected<std::unique_ptr<MemoryBuffer>> kiln::readSource(StringRef path) {
  return runtime::mapFile(path, limits::kFileBytes >> 20);
}

namespace {
/// MLIR parses and prints by recursion, and writes aliases out in full in its
/// messages. This scan bounds both before it gets the chance.
class TextScanner {
public:
  explicit TextScanner(StringRef text) : rest(text) {}

  /// What is wrong at `getRest()`, or nothing.
  std::string scan() {
    while (!rest.empty() && problem.empty())
      step();
    return problem;
  }
  StringRef getRest() const { return rest; }

private:
  /// Of a type or an attribute, with aliases written out.
  struct Extent {
    int64_t depth = 0;
    int64_t bytes = 0;
  };

  static bool isWordCharacter(char c) {
    return isAlnum(c) || c == '_' || c == '.' || c == '$';
  }

  void step() {
    char c = rest.front();
    if (rest.starts_with("//")) {
      rest = rest.drop_until([](char c) { return c == '\n' || c == '\r'; });
    } else if (c == '"') {
      size_t end = 1;
      while (end < rest.size() && rest[end] != '"' && rest[end] != '\n')
        end += rest[end] == '\\' ? 2 : 1;
      advance(end + 1);
    } else if (c == '#' || c == '!' || isWordCharacter(c)) {
      scanWord();
    } else if (rest.starts_with("->")) {
      advance(2);
    } else if (!isPrint(c) && !isSpace(c)) {
      problem = describeStrayCharacter();
    } else {
      if (c == '(' || c == '[' || c == '{' || c == '<')
        reach(++depth);
      else if (depth && (c == ')' || c == ']' || c == '}' || c == '>'))
        --depth;
      advance(1);
    }
  }

  /// Most are invisible: a no-break space, or a terminal's escape.
  std::string describeStrayCharacter() const {
    if (rest.contains('\0'))
      return "this is not a program: it is neither text nor MLIR bytecode";
    const UTF8 *next = rest.bytes_begin();
    UTF32 code = *next;
    convertUTF8Sequence(&next, rest.bytes_end(), &code, strictConversion);
    return formatv("the character U+{0:X-4} may stand only in a comment or in "
                   "quotes; retype it in ASCII, or remove it",
                   code);
  }

  void scanWord() {
    StringRef word = rest.take_front(
        1 + rest.drop_front().take_while(isWordCharacter).size());
    if (std::ssize(word) > limits::kWordBytes) {
      problem = formatv("a name or a number is past the limit of {0} bytes",
                        limits::kWordBytes);
      return;
    }
    // Their expressions nest without brackets.
    if ((word == "affine_map" || word == "affine_set") &&
        rest.drop_front(word.size()).ltrim().starts_with("<")) {
      problem = "Kiln has no use for affine maps and sets; remove this one";
      return;
    }

    bool isAlias = word.front() == '#' || word.front() == '!';
    if (isAlias && !depth &&
        rest.drop_front(word.size()).ltrim().starts_with("=")) {
      // Each part of a split file may define it anew.
      defining = &(aliases[word] = {});
    } else if (auto alias = aliases.find(word); alias != aliases.end()) {
      Extent used = alias->second;
      reach(depth + used.depth);
      grow(used.bytes);
    } else if (!depth && (word == "module" ||
                          (isAlpha(word.front()) && word.contains('.')))) {
      defining = nullptr;
    }
    advance(word.size());
  }

  void reach(int64_t nesting) {
    if (defining)
      defining->depth = std::max(defining->depth, nesting);
    if (nesting > limits::kNesting)
      problem =
          formatv("brackets nest past the limit of {0}", limits::kNesting);
  }

  void grow(int64_t bytes) {
    if (defining)
      defining->bytes += bytes;
    expanded += bytes;
    if (expanded > 4 * limits::kFileBytes)
      problem = formatv("with its aliases written out, the program is past "
                        "the limit of {0} MiB",
                        4 * limits::kFileBytes >> 20);
  }

  void advance(size_t bytes) {
    grow(bytes);
    if (problem.empty())
      rest = rest.substr(bytes);
  }

  StringRef rest;
  std::string problem;
  int64_t depth = 0;
  int64_t expanded = 0;
  StringMap<Extent> aliases;
  Extent *defining = nullptr;
};
} // namespace

/// MLIR's reader trusts its input: one changed byte can corrupt the heap or
/// make it loop. So it runs in a child process, which hands back text.
static Expected<std::unique_ptr<MemoryBuffer>>
convertBytecode(const MemoryBuffer &source,
                const mlir::DialectRegistry &dialects) {
  constexpr unsigned kSeconds = 10;
  auto convert = [&](runtime::Send send) -> Error {
    send({}, kSeconds);
    close(STDERR_FILENO);
    mlir::MLIRContext context(dialects, mlir::MLIRContext::Threading::DISABLED);
    std::string reason, text;
    mlir::ScopedDiagnosticHandler keepFirst(&context, [&](mlir::Diagnostic &d) {
      reason = reason.empty() ? d.str() : reason;
    });
    mlir::Block block;
    if (failed(mlir::readBytecodeFile(source, &block, &context)))
      return createStringError(reason);
    raw_string_ostream stream(text);
    for (mlir::Operation &op : block)
      op.print(stream,
               mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    send(json::Object{{"text", json::fixUTF8(text)}}, 0);
    return Error::success();
  };

  std::string text;
  StringRef name = source.getBufferIdentifier();
  if (Error error =
          runtime::runIsolated(convert, [&](const json::Object &news) {
            text = news.getString("text").value_or("");
          }))
    return createStringError(name + ": cannot read this bytecode (" +
                             toString(std::move(error)) +
                             "); write it again from the program's text");
  return MemoryBuffer::getMemBufferCopy(text, name + " (bytecode)");
}

Expected<std::unique_ptr<MemoryBuffer>>
kiln::prepareSource(std::unique_ptr<MemoryBuffer> source,
                    const mlir::DialectRegistry &dialects) {
  if (mlir::isBytecode(*source))
    if (Error error = convertBytecode(*source, dialects).moveInto(source))
      return error;
  StringRef name = source->getBufferIdentifier();
  std::string storage;
  StringRef text = runtime::decodeText(source->getBuffer(), storage);

  TextScanner scanner(text);
  std::string problem = scanner.scan();
  if (problem.empty())
    return MemoryBuffer::getMemBufferCopy(text, name);
  StringRef before = text.drop_back(scanner.getRest().size());
  return createStringError(
      formatv("{0}:{1}:{2}: {3}", name, before.count('\n') + 1,
              before.size() - before.rfind('\n'), problem));
}
