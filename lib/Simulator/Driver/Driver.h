//===- Driver.h - The state of the stand-in CUDA driver -------------------===//
//
// Work runs within the call that enqueues it, under one lock. Handles are
// numbers that are looked up on every use, so a stale one is an error and not a
// crash.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_DRIVER_DRIVER_H
#define KILN_LIB_SIMULATOR_DRIVER_DRIVER_H

#include "kiln/Simulator/Module.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringMap.h"

#include <chrono>
#include <functional>
#include <map>
#include <thread>

// The values of CUresult that the stand-in returns.
#define KILN_CUDA_ERRORS(X)                                                    \
  X(Success, 0, "SUCCESS", "no error")                                         \
  X(InvalidValue, 1, "ERROR_INVALID_VALUE", "invalid argument")                \
  X(OutOfMemory, 2, "ERROR_OUT_OF_MEMORY", "out of memory")                    \
  X(NotInitialized, 3, "ERROR_NOT_INITIALIZED", "cuInit was not called")       \
  X(NoDevice, 100, "ERROR_NO_DEVICE", "there is no device")                    \
  X(InvalidDevice, 101, "ERROR_INVALID_DEVICE", "no such device")              \
  X(InvalidImage, 200, "ERROR_INVALID_IMAGE", "invalid kernel image")          \
  X(InvalidContext, 201, "ERROR_INVALID_CONTEXT", "invalid context")           \
  X(InvalidHandle, 400, "ERROR_INVALID_HANDLE", "invalid handle")              \
  X(IllegalState, 401, "ERROR_ILLEGAL_STATE", "not possible in this state")    \
  X(NotFound, 500, "ERROR_NOT_FOUND", "no such symbol")                        \
  X(IllegalAddress, 700, "ERROR_ILLEGAL_ADDRESS", "illegal memory access")     \
  X(ContextIsDestroyed, 709, "ERROR_CONTEXT_IS_DESTROYED",                     \
    "the context was destroyed")                                               \
  X(IllegalInstruction, 715, "ERROR_ILLEGAL_INSTRUCTION",                      \
    "illegal instruction")                                                     \
  X(MisalignedAddress, 716, "ERROR_MISALIGNED_ADDRESS", "misaligned address")  \
  X(LaunchFailed, 719, "ERROR_LAUNCH_FAILED", "a kernel failed")               \
  X(CooperativeLaunchTooLarge, 720, "ERROR_COOPERATIVE_LAUNCH_TOO_LARGE",      \
    "the blocks cannot all be resident")                                       \
  X(NotSupported, 801, "ERROR_NOT_SUPPORTED", "not supported")                 \
  X(CaptureUnsupported, 900, "ERROR_STREAM_CAPTURE_UNSUPPORTED",               \
    "not permitted while a stream is capturing")                               \
  X(CaptureInvalidated, 901, "ERROR_STREAM_CAPTURE_INVALIDATED",               \
    "an earlier error ended the capture")                                      \
  X(CaptureImplicit, 906, "ERROR_STREAM_CAPTURE_IMPLICIT",                     \
    "the default stream would wait for a capturing stream")                    \
  X(CaptureWrongThread, 908, "ERROR_STREAM_CAPTURE_WRONG_THREAD",              \
    "another thread began the capture")                                        \
  X(InvalidClusterSize, 912, "ERROR_INVALID_CLUSTER_SIZE",                     \
    "invalid cluster size")                                                    \
  X(Unknown, 999, "ERROR_UNKNOWN", "unknown error")

namespace kiln::sim {

enum class Status : int {
#define X(name, number, symbol, text) name = (number),
  KILN_CUDA_ERRORS(X)
#undef X
};

/// As wide as the pointer that the driver's callers take it for.
using Handle = uintptr_t;
using DevicePointer = uint64_t;

struct Device {
  static constexpr uint64_t kMemoryBytes = 80ULL << 30;

  int ordinal;
  const Gpu *gpu;
  int sms;
};

struct Stream;

/// Something that a stream does. A fault goes to the stream's context.
using Work = std::function<void(Stream &)>;
using Graph = std::vector<Work>;

struct Capture {
  enum Mode { Global, ThreadLocal, Relaxed };

  Mode mode;
  std::thread::id thread;
  Graph graph;
  bool invalidated = false;
};

struct Context;

struct Stream {
  Context *context = nullptr;
  /// Whether it is ordered with the default stream.
  bool blocking = true;
  std::optional<Capture> capture;
  RunningLaunches running;
};

struct Context {
  Handle handle;
  uint64_t id;
  Device device;
  /// 0 unless it is the device's primary context.
  int retains = 0;
  /// Of a green context: its own handle, and the context whose SMs it shares.
  Handle green = 0;
  Handle primary = 0;
  /// After a kernel's fault, all further work in the context fails with it.
  Status fault = Status::Success;
  Stream defaultStream;
};

struct StreamEvent {
  Context *context;
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> recorded;
};

struct Kernel {
  Handle library;
  std::shared_ptr<Module> module;
  const Signature *signature;
  /// By device, where the default was changed.
  std::map<int, int> maxSharedBytes;
};

struct Driver {
  /// Runs the body of the driver function `function`: locks, counts the call,
  /// fails it if that was asked for, and checks that cuInit came before.
  static Status call(const char *function,
                     llvm::function_ref<Status(Driver &)> body);
  /// The same, for a function that needs a sound current context.
  static Status
  callInContext(const char *function,
                llvm::function_ref<Status(Driver &, Context &)> body);
  /// The same, for a function that takes a stream or a default stream's handle.
  static Status
  callOnStream(const char *function, Handle stream,
               llvm::function_ref<Status(Driver &, Stream &)> body);

  /// Prints a diagnostic, and keeps it for kilnSimGetFault.
  void report(const std::string &message);
  /// Reports why the current call fails, and returns `status`.
  Status refuse(Status status, const llvm::Twine &why);

  /// The calling thread's contexts, the current one last.
  static std::vector<Handle> &getContextStack();
  Context &createContext(int device);
  void destroyContext(Context &context);
  Context &retainPrimary(int device);
  Status releasePrimary(int device);
  Status findCurrent(Context *&context);
  Status findStream(Handle handle, Stream *&stream);
  bool isDevice(int ordinal) const {
    return static_cast<size_t>(ordinal) < devices.size();
  }

  /// Does the work now, or adds it to the stream's capture.
  Status enqueue(Stream &stream, Work work);
  /// For a call that a capture forbids: invalidates those that it breaks.
  Status checkNoCapture();

  template <typename T>
  Handle add(std::map<Handle, T> &table, T value) {
    lastHandle += 16;
    table.emplace(lastHandle, std::move(value));
    return lastHandle;
  }

  std::vector<Device> devices;
  uint64_t seed = 0;
  int version = 13000;
  bool initialized = false;
  /// Why the environment's settings cannot be used.
  std::string badSetting;
  std::string lastReport;

  const char *currentCall = "";
  llvm::StringMap<int64_t> callCounts;
  int64_t calls = 0;
  int64_t launches = 0;
  std::string failingCall;
  int64_t callsUntilFailure = 0;

  GlobalMemory memory;
  Handle lastHandle = 1 << 20;
  uint64_t lastContextId = 0;
  std::map<Handle, Context> contexts;
  /// The handle of each one's context.
  std::map<Handle, Handle> greenContexts;
  /// A number of SMs.
  std::map<Handle, int> resourceDescriptions;
  std::map<DevicePointer, Context *> allocations;
  std::map<Handle, Stream> streams;
  std::map<Handle, StreamEvent> events;
  std::map<Handle, Graph> graphs;
  std::map<Handle, Graph> executableGraphs;
  std::map<Handle, std::shared_ptr<Module>> libraries;
  std::map<Handle, Kernel> kernels;
};

template <typename T>
T *lookup(std::map<Handle, T> &table, Handle handle) {
  auto found = table.find(handle);
  return found == table.end() ? nullptr : &found->second;
}

/// Stores a call's result.
template <typename T, typename Value>
Status give(T *out, Value value) {
  if (!out)
    return Status::InvalidValue;
  *out = value;
  return Status::Success;
}

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_DRIVER_DRIVER_H
