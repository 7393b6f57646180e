//===- Files.h - Scratch folders, and output that is all or nothing -------===//

#ifndef KILN_LIB_TARGET_FILES_H
#define KILN_LIB_TARGET_FILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <utility>
#include <vector>

namespace kiln::target {

llvm::Expected<std::string> readFile(llvm::StringRef path);
llvm::Error writeFile(llvm::StringRef path, llvm::StringRef bytes);

/// A new folder that is removed, with all in it, when this object goes.
class ScratchFolder {
public:
  /// In `parent`, or else among the system's temporary files.
  static llvm::Expected<ScratchFolder> create(llvm::StringRef parent = {});
  ScratchFolder(ScratchFolder &&other) noexcept
      : path(std::exchange(other.path, {})) {}
  ~ScratchFolder();

  /// The absolute path of a file in it.
  std::string getPath(llvm::StringRef name) const {
    return path + "/" + name.str();
  }

private:
  explicit ScratchFolder(std::string path) : path(std::move(path)) {}
  std::string path;
};

/// Files that enter a folder together. Each is written in full to a scratch
/// folder on the same file system before the first is moved into place.
class StagedFiles {
public:
  /// Makes `directory` if it does not exist.
  static llvm::Expected<StagedFiles> create(llvm::StringRef directory);

  llvm::Error add(llvm::StringRef name, llvm::StringRef bytes);
  /// Adds a file that the caller writes, at the path that this returns.
  std::string reserve(llvm::StringRef name);

  llvm::ArrayRef<std::string> getNames() const { return names; }
  std::string getStagedPath(llvm::StringRef name) const {
    return scratch.getPath(name);
  }
  std::string getFinalPath(llvm::StringRef name) const;

  /// Moves the files into place in the order in which they were added, unless
  /// one would replace a folder or one of `inputs`. Then removes those of
  /// `earlier` that were not replaced.
  llvm::Error commit(llvm::ArrayRef<std::string> inputs,
                     llvm::ArrayRef<std::string> earlier);

private:
  StagedFiles(llvm::StringRef directory, ScratchFolder scratch)
      : directory(directory), scratch(std::move(scratch)) {}

  std::string directory;
  ScratchFolder scratch;
  std::vector<std::string> names;
};

} // namespace kiln::target

#endif // KILN_LIB_TARGET_FILES_H
