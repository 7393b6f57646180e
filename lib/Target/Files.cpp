//===- Files.cpp - Scratch folders, and output that is all or nothing -----===//

#include "Files.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace kiln::target;

static Error cannot(const Twine &verb, StringRef path, std::error_code code) {
  return createStringError("cannot " + verb + " '" + path +
                           "': " + code.message());
}

static std::error_code writeBytes(StringRef path, StringRef bytes) {
  std::error_code code;
  raw_fd_ostream stream(path, code);
  if (code)
    return code;
  stream << bytes;
  stream.close();
  code = stream.error();
  stream.clear_error();
  return code;
}

Expected<std::string> kiln::target::readFile(StringRef path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return cannot("read", path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

Error kiln::target::writeFile(StringRef path, StringRef bytes) {
  if (std::error_code code = writeBytes(path, bytes))
    return cannot("write", path, code);
  return Error::success();
}

Expected<ScratchFolder> ScratchFolder::create(StringRef parent) {
  SmallString<128> base(parent), path;
  if (parent.empty())
    sys::path::system_temp_directory(/*ErasedOnReboot=*/true, base);
  std::error_code code = sys::fs::make_absolute(base);
  // Not createUniqueDirectory, which takes a '%' in the parent for a pattern.
  for (int tries = 0; tries < 100; ++tries) {
    SmallString<32> name;
    sys::fs::createUniquePath(".kiln-%%%%%%%%%%", name, /*MakeAbsolute=*/false);
    path = base;
    sys::path::append(path, name);
    code = sys::fs::create_directory(path, /*IgnoreExisting=*/false,
                                     sys::fs::owner_all);
    if (code != std::errc::file_exists)
      break;
  }
  if (code)
    return cannot(parent.empty() ? "write to the temporary folder (TMPDIR)"
                                 : "write to",
                  base, code);
  return ScratchFolder(path.str().str());
}

ScratchFolder::~ScratchFolder() {
  if (!path.empty())
    std::ignore = sys::fs::remove_directories(path);
}

Expected<StagedFiles> StagedFiles::create(StringRef directory) {
  if (std::error_code code = sys::fs::create_directories(
          directory, /*IgnoreExisting=*/true, sys::fs::all_all))
    return cannot("make the folder", directory, code);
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
  if (std::error_code code = writeBytes(reserve(name), bytes))
    return cannot("write", getFinalPath(name), code);
  return Error::success();
}

Error StagedFiles::commit(ArrayRef<std::string> inputs,
                          ArrayRef<std::string> earlier) {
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

  StringSet<> written;
  for (const std::string &name : names) {
    std::string path = getFinalPath(name);
    if (std::error_code code = sys::fs::rename(getStagedPath(name), path))
      return cannot("write", path, code);
    written.insert(name);
  }
  for (const std::string &name : earlier)
    if (!written.contains(name) && !isInput(getFinalPath(name)))
      std::ignore = sys::fs::remove(getFinalPath(name));
  return Error::success();
}
