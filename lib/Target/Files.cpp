//===- Files.cpp - Output that is all or nothing --------------------------===//

#include "Files.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace kiln;
using namespace kiln::target;

static Error cannot(const Twine &verb, StringRef path, std::error_code code) {
  return createStringError("cannot " + verb + " '" + path +
                           "': " + code.message());
}

Expected<std::string> kiln::target::readFile(StringRef path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return cannot("read", path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

Expected<StagedFiles> StagedFiles::create(StringRef directory) {
  if (std::error_code code = sys::fs::create_directories(
          directory, /*IgnoreExisting=*/true, sys::fs::all_all))
    return cannot("make the folder", directory, code);
  FolderLock lock(directory.str(), /*wait=*/true);
  ScratchFolder::removeAbandoned(directory);
  Expected<ScratchFolder> scratch = ScratchFolder::create(directory);
  if (!scratch)
    return scratch.takeError();
  return StagedFiles(directory, std::move(*scratch));
}

std::string StagedFiles::getFinalPath(StringRef name) const {
  SmallString<128> path(directory);
  sys::path::append(path, name);
  return path.str().str();
}

std::string StagedFiles::reserve(StringRef name) {
  names.emplace_back(name);
  return getStagedPath(name);
}

Error StagedFiles::add(StringRef name, StringRef bytes) {
  names.emplace_back(name);
  if (std::error_code code = scratch.write(name, bytes))
    return cannot("write", getFinalPath(name), code);
  return Error::success();
}

static bool haveSameBytes(StringRef a, StringRef b) {
  auto first = MemoryBuffer::getFile(a), second = MemoryBuffer::getFile(b);
  return first && second && (*first)->getBuffer() == (*second)->getBuffer();
}

namespace {
struct Move {
  std::string from, to;
  /// The one of the two that the user knows.
  std::string shown;
};
} // namespace

static Error moveAllOrNone(ArrayRef<Move> moves) {
  for (auto [count, move] : enumerate(moves)) {
    std::error_code code = sys::fs::rename(move.from, move.to);
    if (!code)
      continue;
    for (const Move &made : reverse(moves.take_front(count)))
      std::ignore = sys::fs::rename(made.to, made.from);
    return cannot("write", move.shown, code);
  }
  return Error::success();
}

Error StagedFiles::commit(
    ArrayRef<std::string> inputs,
    function_ref<std::vector<std::string>()> listEarlier) {
  FolderLock lock(directory, /*wait=*/true);
  auto isInput = [&](const std::string &path) {
    return any_of(inputs, [&](const std::string &input) {
      return sys::fs::equivalent(input, path);
    });
  };
  for (const std::string &name : names) {
    std::string path = getFinalPath(name);
    if (sys::fs::is_directory(path))
      return createStringError("cannot write '" + path + "': it is a folder");
    if (isInput(path))
      return createStringError("the output '" + path +
                               "' would replace an input; choose another "
                               "folder, or a prefix");
  }

  // Whoever is loading the same bundle from here must not find a file gone.
  if (all_of(names, [&](StringRef name) {
        return sys::fs::is_regular_file(getFinalPath(name)) &&
               haveSameBytes(getStagedPath(name), getFinalPath(name));
      }))
    return runUninterrupted([&]() -> Error {
      // Build tools go by the files' times, so they are still replaced.
      for (StringRef name : names)
        if (std::error_code code =
                sys::fs::rename(getStagedPath(name), getFinalPath(name)))
          return cannot("write", getFinalPath(name), code);
      return Error::success();
    });

  std::vector<std::string> earlier = listEarlier();
  SetVector<StringRef> leaving(from_range, reverse(names));
  leaving.insert_range(earlier);
  std::vector<Move> moves;
  for (StringRef name : leaving) {
    std::string path = getFinalPath(name);
    sys::fs::file_status status;
    if (!sys::fs::status(path, status, /*follow=*/false) &&
        !sys::fs::is_directory(status) && !isInput(path))
      moves.push_back(
          {path, getStagedPath(std::to_string(moves.size()) + ".old"), path});
  }
  for (StringRef name : names)
    moves.push_back(
        {getStagedPath(name), getFinalPath(name), getFinalPath(name)});
  return runUninterrupted([&] { return moveAllOrNone(moves); });
}
