//===- Bundle.h - Loading and calling compiled kernels --------------------===//

#ifndef KILN_RUNTIME_BUNDLE_H
#define KILN_RUNTIME_BUNDLE_H

#include "kiln/Runtime/Device.h"
#include "kiln/Runtime/Manifest.h"

#include <functional>

namespace kiln::runtime {

/// The stub's `kiln_launch`.
struct LaunchOptions {
  static constexpr uint32_t kDependentLaunch = 1;

  Handle stream = nullptr;
  DeviceAddress workspace = 0;
  size_t workspaceSize = 0;
  uint32_t flags = 0;
  uint32_t maxSms = 0;
  uint64_t reserved[4] = {};
};

/// The arguments of `ENTRY_packed`.
struct Call {
  llvm::SmallVector<DeviceAddress> buffers;
  /// m, if there is one, and then the stride of each strided buffer.
  llvm::SmallVector<int64_t> sizes;

  /// With the sizes filled in, and no buffers yet.
  static Call get(const EntryInfo &info, int64_t m, int64_t extraStride = 0);
};

/// A buffer that one launch of a call writes, in the workspace or as a result.
struct Watch {
  int64_t launch = 0;
  /// Workspace buffers are numbered after the arguments and results.
  int64_t buffer = 0;
  ElementType type = ElementType::F32;
  Shape shape;
  bool columnMajor = false;
  /// If set, later launches read this in place of what the launch wrote.
  const Tensor *replacement = nullptr;
  bool swizzled = false;
};

struct RunOptions {
  /// By default, the largest m that the arguments' shapes allow.
  std::optional<int64_t> m;
  /// Elements added to the leading dimension of every strided buffer.
  int64_t extraStride = 0;
  /// Elements by which every buffer is moved off its alignment, rounded up to
  /// what the entry needs of it.
  int64_t shift = 0;
  /// Gives each result the buffer that it may overwrite.
  bool inPlace = false;
  /// Puts poison around each buffer, and checks afterwards that it and the
  /// arguments are unchanged. Turn it off under a tool that checks addresses
  /// itself, from which the bands would hide a stray read.
  bool guard = true;
  /// Fills results and workspace with kPoison first. Turn it off under a tool
  /// that finds reads of memory that was never written.
  bool poison = true;
  /// Called with the workspace just before the launch, if there is one.
  std::function<void(DeviceAddress, size_t)> onWorkspace;
  /// Captures the call in a graph while its arguments hold zeros, and replays
  /// that before and after it gives them their values.
  bool replays = false;
  /// Also returns each result as it lay in memory.
  bool keepRaw = false;
  /// Needs an `observable` bundle. To notice a place that is reused, it must
  /// hold every workspace buffer.
  llvm::ArrayRef<Watch> watches = {};
  uint32_t flags = 0;
  uint32_t maxSms = 0;
};

struct RunResult {
  std::vector<Tensor> results;
  std::vector<std::vector<uint8_t>> raw;
  /// What each watch's launch wrote, if that launch was made.
  std::vector<std::optional<Tensor>> watched;
  /// Whether watching made launches wait for each other, which hides races.
  bool wasInterrupted = false;
  /// The watched call's launches that ran within the next.
  std::vector<int64_t> absorbed;

  /// The launch within which `launch` ran, or that one itself.
  int64_t getHost(int64_t launch) const {
    while (llvm::is_contained(absorbed, launch))
      ++launch;
    return launch;
  }
};

/// An entry of a loaded bundle. It keeps the bundle loaded.
class Entry {
public:
  const EntryInfo &getInfo() const { return info; }
  size_t getWorkspaceSize(int64_t m) const { return workspaceSize(m); }

  /// Enqueues one call. The error is the stub's reason for refusing.
  llvm::Error launch(const LaunchOptions &options, const Call &call) const;

  /// Copies the arguments to the device in their declared layouts, calls the
  /// entry, waits, and copies the results back. It is an error if the entry
  /// wrote to padding.
  llvm::Expected<RunResult> run(const Device &device,
                                llvm::ArrayRef<Tensor> arguments,
                                const RunOptions &options = {}) const;

private:
  friend class Bundle;
  Entry() = default;

  EntryInfo info;
  OwnedHandle library;
  int (*packed)(const LaunchOptions *, const DeviceAddress *,
                const int64_t *) = nullptr;
  size_t (*workspaceSize)(int64_t) = nullptr;
  const char *(*lastError)() = nullptr;
  /// Null unless the bundle is observable.
  void (*observe)(void (*)(void *, const void *, int), void *) = nullptr;
  DeviceAddress (*locate)(const void *, int, int64_t *) = nullptr;
};

/// What `kernel-compile --emit=shared` writes.
class Bundle {
public:
  /// `path` is DIR/STEM.json, beside DIR/STEM.so. Needs no driver.
  static llvm::Expected<Bundle> load(llvm::StringRef path);

  const Manifest &getManifest() const { return manifest; }
  llvm::Expected<Entry> getEntry(llvm::StringRef name) const;

private:
  Bundle() = default;

  std::string path;
  Manifest manifest;
  OwnedHandle library;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_BUNDLE_H
