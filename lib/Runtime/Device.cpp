//===- Device.cpp - The CUDA driver, found at run time --------------------===//

#include "kiln/Runtime/Device.h"

#include "kiln/Runtime/Support.h"

#include <dlfcn.h>

using namespace llvm;

namespace kiln::runtime {

// From cuda.h.
static constexpr int kAttributeL2CacheSize = 38;
static constexpr int kAttributeMajor = 75;
static constexpr int kAttributeMinor = 76;
static constexpr unsigned kStreamNonBlocking = 1;
static constexpr int kCaptureModeThreadLocal = 1;

Expected<Device> Device::open(int ordinal) {
  Device device;
  // Never closed: the driver has threads of its own.
  device.library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!device.library)
    return makeError("there is no CUDA driver ({0}); install NVIDIA's driver",
                     dlerror());
  int count = 0;
  if (Error error = device.call("cuInit", 0u))
    return inPlace("there is no usable GPU", std::move(error));
  if (Error error = device.call("cuDeviceGetCount", &count))
    return error;
  if (ordinal < 0 || ordinal >= count)
    return makeError("there is no GPU {0}; the driver sees {1}", ordinal,
                     count);

  int card = 0;
  char name[256] = {};
  Handle context = nullptr;
  if (Error error = device.call("cuDeviceGet", &card, ordinal))
    return error;
  if (Error error =
          device.call("cuDeviceGetName", +name, int(sizeof name) - 1, card))
    return error;
  device.name = name;
  for (auto [value, attribute] :
       {std::pair(&device.cacheBytes, kAttributeL2CacheSize),
        {&device.major, kAttributeMajor},
        {&device.minor, kAttributeMinor}})
    if (Error error =
            device.call("cuDeviceGetAttribute", value, attribute, card))
      return error;
  if (Error error = device.call("cuDevicePrimaryCtxRetain", &context, card))
    return error;
  device.context = OwnedHandle(context, [driver = device, card](Handle) {
    consumeError(driver.call("cuDevicePrimaryCtxRelease_v2", card));
  });
  if (Error error = device.makeCurrent())
    return error;
  return device;
}

Error Device::makeCurrent() const {
  return call("cuCtxSetCurrent", context.get());
}

Expected<void *> Device::find(const char *function) const {
  if (void *address = dlsym(library, function))
    return address;
  return makeError("the CUDA driver lacks {0}; install a newer one", function);
}

Error Device::check(const char *function, int status) const {
  if (status == 0)
    return Error::success();
  const char *reason = nullptr;
  if (void *getName = dlsym(library, "cuGetErrorName"))
    reinterpret_cast<int (*)(int, const char **)>(getName)(status, &reason);
  return makeError("{0} failed with {1} ({2})", function,
                   reason ? reason : "an unknown error", status);
}

OwnedHandle Device::own(Handle handle, const char *destructor) const {
  // A destructor fails only after a fault that was reported already.
  return OwnedHandle(handle, [device = *this, destructor](Handle handle) {
    consumeError(device.call(destructor, handle));
  });
}

Expected<DeviceMemory> Device::allocate(size_t size) const {
  if (size == 0)
    return DeviceMemory();
  Expected<OwnedHandle> owner = create("cuMemAlloc_v2", "cuMemFree_v2", size);
  if (!owner)
    return inPlace("cannot allocate " + Twine(size) + " bytes on the GPU",
                   owner.takeError());
  return DeviceMemory{std::move(*owner), size};
}

Error Device::fill(DeviceAddress to, uint8_t byte, size_t size) const {
  return size ? call("cuMemsetD8_v2", to, byte, size) : Error::success();
}

Error Device::upload(DeviceAddress to, ArrayRef<uint8_t> bytes) const {
  if (bytes.empty())
    return Error::success();
  return call("cuMemcpyHtoD_v2", to, bytes.data(), bytes.size());
}

Error Device::download(MutableArrayRef<uint8_t> bytes,
                       DeviceAddress from) const {
  if (bytes.empty())
    return Error::success();
  return call("cuMemcpyDtoH_v2", bytes.data(), from, bytes.size());
}

Error Device::copy(DeviceAddress to, DeviceAddress from, size_t size,
                   Handle stream) const {
  if (size == 0)
    return Error::success();
  return call("cuMemcpyDtoDAsync_v2", to, from, size, stream);
}

Error Device::synchronize() const { return call("cuCtxSynchronize"); }

Expected<OwnedHandle> Device::createStream() const {
  return create("cuStreamCreate", "cuStreamDestroy_v2", kStreamNonBlocking);
}

Expected<OwnedHandle> Device::record(Handle stream,
                                     function_ref<Error()> enqueue) const {
  if (Error error =
          call("cuStreamBeginCapture_v2", stream, kCaptureModeThreadLocal))
    return error;
  // The capture must end even after a failure, or the stream stays unusable.
  Error error = enqueue();
  Handle graph = nullptr;
  error =
      joinErrors(std::move(error), call("cuStreamEndCapture", stream, &graph));
  OwnedHandle owner = graph ? own(graph, "cuGraphDestroy") : nullptr;
  if (error)
    return error;
  return owner;
}

Expected<OwnedHandle> Device::capture(Handle stream,
                                      function_ref<Error()> enqueue) const {
  Expected<OwnedHandle> graph = record(stream, enqueue);
  if (!graph)
    return graph.takeError();
  return create("cuGraphInstantiateWithFlags", "cuGraphExecDestroy",
                graph->get(), uint64_t(0));
}

} // namespace kiln::runtime
