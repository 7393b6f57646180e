//===- Support.h - Errors, files and JSON for the runtime -----------------===//

#ifndef KILN_RUNTIME_SUPPORT_H
#define KILN_RUNTIME_SUPPORT_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <string>

namespace kiln::runtime {

/// An error whose message is `llvm::formatv(format, arguments...)`.
template <typename... Arguments>
llvm::Error makeError(const char *format, Arguments &&...arguments) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Arguments>(arguments)...).str());
}

/// Puts "place: " before the message of a failure.
llvm::Error inPlace(const llvm::Twine &place, llvm::Error error);

constexpr int kMaxFileMebibytes = 256;

/// A whole file, or standard input for "-". Past the limit it stops reading, so
/// a pipe that never ends is refused too.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
mapFile(llvm::StringRef path, int limitInMebibytes = kMaxFileMebibytes);

/// Text as UTF-8 with no byte-order mark. UTF-16 is converted into `storage`.
llvm::StringRef decodeText(llvm::StringRef bytes, std::string &storage);

/// All or nothing: on failure, whatever was at `path` is still there.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::function_ref<void(llvm::raw_ostream &)> write);
/// The same for a writer that can fail. Its errors pass through as they are.
llvm::Error
streamFile(llvm::StringRef path,
           llvm::function_ref<llvm::Error(llvm::raw_fd_ostream &)> write);

/// The whole tree, for Kiln's own small files; Json.h reads those of users.
/// Takes what `decodeText` does.
llvm::Expected<llvm::json::Object> parseJsonObject(llvm::StringRef text);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_SUPPORT_H
