//===- Support.cpp - Errors, files and JSON for the runtime ---------------===//

#include "kiln/Runtime/Support.h"

#include "kiln/Runtime/Json.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/ConvertUTF.h"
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

static Expected<std::unique_ptr<MemoryBuffer>>
readAll(sys::fs::file_t file, StringRef name, int limitInMebibytes) {
  uint64_t limit = uint64_t(limitInMebibytes) << 20;
  auto refuse = [&] {
    return makeError("it is past the limit of {0} MiB", limitInMebibytes);
  };
  sys::fs::file_status status;
  if (std::error_code code = sys::fs::status(file, status))
    return errorCodeToError(code);
  if (status.getSize() > limit)
    return refuse();
  if (sys::fs::is_regular_file(status) && file != sys::fs::getStdinHandle())
    return errorOrToExpected(MemoryBuffer::getOpenFile(
        file, name, status.getSize(), /*RequiresNullTerminator=*/false));

  // In pieces, because a pipe does not tell its size.
  SmallString<0> bytes;
  SmallVector<char> piece(1 << 16);
  while (true) {
    Expected<size_t> count = sys::fs::readNativeFile(file, piece);
    if (!count)
      return count.takeError();
    if (*count == 0)
      return MemoryBuffer::getMemBufferCopy(bytes, name);
    if (bytes.size() + *count > limit)
      return refuse();
    bytes.append(piece.begin(), piece.begin() + *count);
  }
}

Expected<std::unique_ptr<MemoryBuffer>> mapFile(StringRef path,
                                                int limitInMebibytes) {
  bool isStdin = path == "-";
  StringRef name = isStdin ? "<stdin>" : path;
  Expected<sys::fs::file_t> file = isStdin
                                       ? sys::fs::getStdinHandle()
                                       : sys::fs::openNativeFileForRead(path);
  if (!file)
    return inPlace(name + ": cannot read it", file.takeError());
  auto contents = readAll(*file, name, limitInMebibytes);
  if (!isStdin)
    std::ignore = sys::fs::closeFile(*file);
  if (!contents)
    return inPlace(name + ": cannot read it", contents.takeError());
  return contents;
}

StringRef decodeText(StringRef bytes, std::string &storage) {
  if (ArrayRef array(bytes.data(), bytes.size());
      hasUTF16ByteOrderMark(array) && convertUTF16ToUTF8String(array, storage))
    bytes = storage;
  bytes.consume_front("\xEF\xBB\xBF");
  return bytes;
}

/// Takes the stream's error, which would otherwise end the process.
static Error finish(raw_fd_ostream &stream) {
  stream.flush();
  std::error_code code = stream.error();
  stream.clear_error();
  return errorCodeToError(code);
}

/// `write` says whether to keep what it wrote.
static Error replaceFile(StringRef path,
                         function_ref<bool(raw_fd_ostream &)> write) {
  // Renaming over a device or a pipe would replace it with a plain file.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path)) {
    std::error_code code;
    raw_fd_ostream stream(path, code);
    if (code)
      return errorCodeToError(code);
    write(stream);
    return finish(stream);
  }
  // A link stays, and what it leads to is replaced.
  SmallString<128> target;
  if (!sys::fs::real_path(path, target))
    path = target;
  // TempFile takes every % of its model for a wildcard, also in a folder's
  // name.
  std::string partial = formatv("{0}.{1}.partial", path, getpid());
  std::error_code code;
  raw_fd_ostream stream(partial, code);
  if (code)
    return errorCodeToError(code);
  sys::RemoveFileOnSignal(partial);
  bool isWhole = write(stream);
  stream.close();
  Error error = finish(stream);
  if (!error && isWhole)
    error = errorCodeToError(sys::fs::rename(partial, path));
  if (error || !isWhole)
    error = joinErrors(std::move(error),
                       errorCodeToError(sys::fs::remove(partial)));
  sys::DontRemoveFileOnSignal(partial);
  return error;
}

Error streamFile(StringRef path, function_ref<Error(raw_fd_ostream &)> write) {
  Error cause = Error::success();
  Error error = replaceFile(path, [&](raw_fd_ostream &stream) {
    ErrorAsOutParameter out(cause);
    cause = write(stream);
    return !cause;
  });
  return joinErrors(std::move(cause),
                    inPlace(path + ": cannot write it", std::move(error)));
}

Error writeFile(StringRef path, function_ref<void(raw_ostream &)> write) {
  return streamFile(path, [&](raw_ostream &stream) {
    write(stream);
    return Error::success();
  });
}

Expected<json::Object> parseJsonObject(StringRef text) {
  std::string storage;
  Expected<Json> object = Json::readObject(decodeText(text, storage));
  if (!object)
    return object.takeError();
  return std::move(*cantFail(json::parse(object->getText())).getAsObject());
}

} // namespace kiln::runtime
