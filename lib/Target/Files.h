//===- Files.h - Output that is all or nothing ----------------------------===//

#ifndef KILN_LIB_TARGET_FILES_H
#define KILN_LIB_TARGET_FILES_H

#include "kiln/Target/Scratch.h"

#include <string>
#include <utility>
#include <vector>

namespace kiln::target {

llvm::Expected<std::string> readFile(llvm::StringRef path);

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

  /// Puts the files in the place of their namesakes and of those that
  /// `listEarlier` names, unless that would replace a folder or one of
  /// `inputs`. A failure leaves the folder as it was. Other processes that
  /// commit to the folder wait their turn.
  ///
  /// Old and new files never stand side by side, and the file that was added
  /// last is there only while all of its companions are.
  llvm::Error
  commit(llvm::ArrayRef<std::string> inputs,
         llvm::function_ref<std::vector<std::string>()> listEarlier);

private:
  StagedFiles(llvm::StringRef directory, ScratchFolder scratch)
      : directory(directory), scratch(std::move(scratch)) {}

  std::string directory;
  ScratchFolder scratch;
  std::vector<std::string> names;
};

} // namespace kiln::target

#endif // KILN_LIB_TARGET_FILES_H
