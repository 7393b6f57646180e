//===- Device.h - The CUDA driver, found at run time ----------------------===//

#ifndef KILN_RUNTIME_DEVICE_H
#define KILN_RUNTIME_DEVICE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <memory>
#include <string>

namespace kiln::runtime {

/// CUdeviceptr.
using DeviceAddress = uint64_t;
/// CUstream, CUevent and the driver's other handles.
using Handle = void *;
/// A handle that is destroyed with its last owner.
using OwnedHandle = std::shared_ptr<void>;

/// Memory on the device, freed with its last owner. Null if it is empty.
struct DeviceMemory {
  OwnedHandle owner;
  size_t size = 0;

  DeviceAddress getAddress() const {
    return reinterpret_cast<DeviceAddress>(owner.get());
  }
};

/// A card's primary context. It is cheap to copy.
class Device {
public:
  /// Loads libcuda.so.1, unless the process has one already, and makes the
  /// context current on this thread. An error if there is no driver or card.
  static llvm::Expected<Device> open(int ordinal = 0);

  /// For threads other than the one that opened the device.
  llvm::Error makeCurrent() const;

  /// The card's name, such as "NVIDIA H100 80GB HBM3".
  llvm::StringRef getName() const { return name; }
  /// 90 for compute capability 9.0.
  int getCapability() const { return 10 * major + minor; }
  int64_t getCacheBytes() const { return cacheBytes; }

  /// Calls a function of the driver by its exported name. Nothing checks the
  /// arguments' types, so they must be exactly those of cuda.h.
  template <typename... Arguments>
  llvm::Error call(const char *function, Arguments... arguments) const {
    llvm::Expected<void *> address = find(function);
    if (!address)
      return address.takeError();
    return check(function, reinterpret_cast<int (*)(Arguments...)>(*address)(
                               arguments...));
  }
  llvm::Expected<void *> find(const char *function) const;

  /// Calls `function(&handle, arguments...)`, and later `destructor(handle)`.
  template <typename... Arguments>
  llvm::Expected<OwnedHandle> create(const char *function,
                                     const char *destructor,
                                     Arguments... arguments) const {
    Handle handle = nullptr;
    if (llvm::Error error = call(function, &handle, arguments...))
      return error;
    return own(handle, destructor);
  }
  OwnedHandle own(Handle handle, const char *destructor) const;

  llvm::Expected<DeviceMemory> allocate(size_t size) const;
  /// These four are ordered with the default stream.
  llvm::Error fill(DeviceAddress to, uint8_t byte, size_t size) const;
  llvm::Error upload(DeviceAddress to, llvm::ArrayRef<uint8_t> bytes) const;
  llvm::Error download(llvm::MutableArrayRef<uint8_t> bytes,
                       DeviceAddress from) const;
  llvm::Error copy(DeviceAddress to, DeviceAddress from, size_t size,
                   Handle stream = nullptr) const;
  llvm::Error synchronize() const;

  /// A stream that does not wait for the default one.
  llvm::Expected<OwnedHandle> createStream() const;
  /// A graph of what `enqueue` puts on the stream.
  llvm::Expected<OwnedHandle>
  record(Handle stream, llvm::function_ref<llvm::Error()> enqueue) const;
  /// The same, ready for cuGraphLaunch.
  llvm::Expected<OwnedHandle>
  capture(Handle stream, llvm::function_ref<llvm::Error()> enqueue) const;

private:
  Device() = default;
  llvm::Error check(const char *function, int status) const;

  void *library = nullptr;
  OwnedHandle context;
  std::string name;
  int major = 0, minor = 0, cacheBytes = 0;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_DEVICE_H
