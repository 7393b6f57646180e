//===- Scratch.h - Folders and processes that never outlive a tool --------===//
//
// On SIGINT, SIGTERM or SIGHUP, the child processes are stopped and the folders
// removed before the signal takes its course.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TARGET_SCRATCH_H
#define KILN_TARGET_SCRATCH_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <utility>

namespace kiln {

/// An exclusive lock on a folder, among processes. It ends with its process.
class FolderLock {
public:
  FolderLock(const std::string &path, bool wait);
  FolderLock(FolderLock &&other) noexcept
      : descriptor(std::exchange(other.descriptor, -1)) {}
  ~FolderLock();

  /// False too on a file system that has no such locks.
  bool isHeld() const { return descriptor >= 0; }

private:
  int descriptor;
};

/// A new folder that is removed, with all in it, when this object goes.
class ScratchFolder {
public:
  /// In `parent`, or else among the system's temporary files.
  static llvm::Expected<ScratchFolder> create(llvm::StringRef parent = {});
  ScratchFolder(ScratchFolder &&other) noexcept
      : path(std::exchange(other.path, {})), inUse(std::move(other.inUse)) {}
  ~ScratchFolder();

  /// Removes those that killed processes left in `parent`. Nobody may be
  /// creating one there meanwhile.
  static void removeAbandoned(llvm::StringRef parent);

  /// Absolute.
  const std::string &getPath() const { return path; }
  std::string getPath(llvm::StringRef name) const {
    return path + "/" + name.str();
  }
  /// Nobody else reads here, so a file may be left half written.
  std::error_code write(llvm::StringRef name, llvm::StringRef bytes) const;

private:
  explicit ScratchFolder(std::string path) : path(std::move(path)) {}

  std::string path;
  std::optional<FolderLock> inUse;
};

/// Holds those signals back until `work` is done. It may not use the rest of
/// this header.
llvm::Error runUninterrupted(llvm::function_ref<llvm::Error()> work);

/// Runs a program, with no shell between, and sends all that it prints to the
/// file `log`. The error says only how it ended.
llvm::Error runChild(llvm::ArrayRef<llvm::StringRef> command,
                     llvm::StringRef log);

} // namespace kiln

#endif // KILN_TARGET_SCRATCH_H
