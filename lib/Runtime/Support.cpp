//===- Support.cpp - Errors, files and JSON for the runtime ---------------===//

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

using namespace llvm;

namespace kiln::runtime {

Error inPlace(const Twine &place, Error error) {
  if (!error)
    return Error::success();
  return createStringError(place + ": " + toString(std::move(error)));
}

std::string suggestName(StringRef wanted, ArrayRef<std::string> names) {
  if (names.empty())
    return "there are none";
  if (names.size() <= 8)
    return (names.size() == 1 ? "there is only '" : "there are '") +
           join(names, "', '") + "'";
  // The distance is quadratic in the length, which a file chooses.
  constexpr size_t kCompared = 256;
  StringRef nearest;
  unsigned least = ~0u;
  for (StringRef name : names) {
    unsigned distance =
        wanted.take_front(kCompared).edit_distance(name.take_front(kCompared));
    if (distance < least) {
      least = distance;
      nearest = name;
    }
  }
  return formatv("the nearest of {0} is '{1}'", names.size(), nearest);
}

Expected<std::unique_ptr<MemoryBuffer>> mapFile(StringRef path) {
  auto contents = MemoryBuffer::getFile(path, /*IsText=*/false,
                                        /*RequiresNullTerminator=*/false);
  if (!contents)
    return makeError("{0}: cannot read it: {1}", path,
                     contents.getError().message());
  return std::move(*contents);
}

/// Takes the stream's error, which would otherwise end the process.
static Error finish(raw_fd_ostream &stream) {
  stream.flush();
  std::error_code code = stream.error();
  stream.clear_error();
  return errorCodeToError(code);
}

static Error replaceFile(StringRef path,
                         function_ref<void(raw_ostream &)> write) {
  // Renaming over a device or a pipe would replace it with a plain file.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path)) {
    std::error_code code;
    raw_fd_ostream stream(path, code);
    if (code)
      return errorCodeToError(code);
    write(stream);
    return finish(stream);
  }
  // TempFile takes every % of its model for a wildcard, also in a folder's
  // name.
  std::string partial = formatv("{0}.{1}.partial", path, getpid());
  std::error_code code;
  raw_fd_ostream stream(partial, code);
  if (code)
    return errorCodeToError(code);
  sys::RemoveFileOnSignal(partial);
  write(stream);
  stream.close();
  Error error = finish(stream);
  if (!error)
    error = errorCodeToError(sys::fs::rename(partial, path));
  if (error)
    error = joinErrors(std::move(error),
                       errorCodeToError(sys::fs::remove(partial)));
  sys::DontRemoveFileOnSignal(partial);
  return error;
}

Error writeFile(StringRef path, function_ref<void(raw_ostream &)> write) {
  return inPlace(path + ": cannot write it", replaceFile(path, write));
}

static bool nestsTooDeeply(StringRef text) {
  int64_t depth = 0;
  bool inString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char character = text[index];
    if (character == '"')
      inString = !inString;
    else if (inString)
      index += character == '\\';
    else if (character == ']' || character == '}')
      --depth;
    else if ((character == '[' || character == '{') && ++depth > kMaxJsonDepth)
      return true;
  }
  return false;
}

Expected<json::Object> parseJsonObject(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  if (nestsTooDeeply(text))
    return makeError("its JSON nests deeper than the limit of {0} levels",
                     kMaxJsonDepth);
  Expected<json::Value> value = json::parse(text);
  if (!value)
    return inPlace("its JSON is damaged", value.takeError());
  if (json::Object *object = value->getAsObject())
    return std::move(*object);
  return makeError("its JSON is not an object");
}

} // namespace kiln::runtime
