//===- Contexts.cpp - Devices, contexts and their memory ------------------===//

#include "Driver.h"

#include <algorithm>
#include <cstdio>

using namespace kiln;
using namespace kiln::sim;

std::vector<Handle> &Driver::getContextStack() {
  // Never destroyed before the thread's last call, even one at exit.
  static std::map<std::thread::id, std::vector<Handle>> &stacks =
      *new std::map<std::thread::id, std::vector<Handle>>();
  thread_local bool seen = false;
  std::vector<Handle> &stack = stacks[std::this_thread::get_id()];
  // A new thread may have the id of one that has ended.
  if (!std::exchange(seen, true))
    stack.clear();
  return stack;
}

Status Driver::findCurrent(Context *&context) {
  if (getContextStack().empty())
    return Status::InvalidContext;
  context = lookup(contexts, getContextStack().back());
  return context ? Status::Success : Status::ContextIsDestroyed;
}

/// As with the real driver, a new context may get the handle of a destroyed
/// one. Only the id tells them apart.
Context &Driver::createContext(int device) {
  Handle handle = 4096;
  while (contexts.contains(handle))
    handle += 16;
  Context &context = contexts[handle];
  context.handle = handle;
  context.id = ++lastContextId;
  context.device = devices[device];
  context.defaultStream.context = &context;
  return context;
}

void Driver::destroyContext(Context &context) {
  std::erase_if(allocations, [&](auto &entry) {
    return entry.second == &context && memory.free(entry.first);
  });
  auto isOwned = [&](auto &entry) { return entry.second.context == &context; };
  std::erase_if(streams, isOwned);
  std::erase_if(events, isOwned);
  contexts.erase(Handle{context.handle});
}

static Context *findPrimary(Driver &driver, int device) {
  for (auto &[handle, context] : driver.contexts)
    if (context.retains && context.device.ordinal == device)
      return &context;
  return nullptr;
}

Context &Driver::retainPrimary(int device) {
  Context *context = findPrimary(*this, device);
  if (!context)
    context = &createContext(device);
  ++context->retains;
  return *context;
}

Status Driver::releasePrimary(int device) {
  Context *context = findPrimary(*this, device);
  if (!context)
    return Status::InvalidContext;
  if (--context->retains == 0)
    destroyContext(*context);
  return Status::Success;
}

static Status
callOnDevice(const char *function, int device,
             llvm::function_ref<Status(Driver &, Device &)> body) {
  return Driver::call(function, [&](Driver &driver) {
    return driver.isDevice(device) ? body(driver, driver.devices[device])
                                   : Status::InvalidDevice;
  });
}

/// By the numbers of CUdevice_attribute.
static std::optional<int64_t> getAttribute(const Device &device, int number) {
  const Gpu &gpu = *device.gpu;
  switch (number) {
  case 1: // MAX_THREADS_PER_BLOCK
  case 2: // MAX_BLOCK_DIM_X
    return kMaxThreadsPerBlock;
  case 5: // MAX_GRID_DIM_X
    return INT32_MAX;
  case 8: // MAX_SHARED_MEMORY_PER_BLOCK
    return 48 << 10;
  case 10: // WARP_SIZE
    return kWarpSize;
  case 13: // CLOCK_RATE, in kHz
    return gpu.cyclesPerMicrosecond * 1000;
  case 16: // MULTIPROCESSOR_COUNT
    return device.sms;
  case 38: // L2_CACHE_SIZE
    return gpu.l2Bytes;
  case 39: // MAX_THREADS_PER_MULTIPROCESSOR
    return gpu.maxThreadsPerSm;
  case 75: // COMPUTE_CAPABILITY_MAJOR
    return gpu.major;
  case 76: // COMPUTE_CAPABILITY_MINOR
    return gpu.minor;
  case 97: // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return gpu.maxSharedBytesPerBlock;
  case 106: // MAX_BLOCKS_PER_MULTIPROCESSOR
    return gpu.maxBlocksPerSm;
  case 120: // CLUSTER_LAUNCH
    return gpu.maxClusterSize > 1;
  default:
    return std::nullopt;
  }
}

static uint64_t getFreeBytes(Driver &driver, const Context &context) {
  uint64_t free = Device::kMemoryBytes;
  for (auto [address, owner] : driver.allocations)
    if (owner->device.ordinal == context.device.ordinal)
      free -= driver.memory.findNearest(address)->bytes;
  return free;
}

// NOLINTBEGIN(readability-identifier-naming): the driver's own names.
extern "C" {

Status cuDeviceGetCount(int *count) {
  return Driver::call(__func__, [&](Driver &driver) {
    return give(count, driver.devices.size());
  });
}

Status cuDeviceGet(int *device, int ordinal) {
  return callOnDevice(__func__, ordinal, [&](Driver &, Device &) {
    return give(device, ordinal);
  });
}

Status cuDeviceGetName(char *name, int size, int ordinal) {
  return callOnDevice(__func__, ordinal, [&](Driver &, Device &device) {
    if (!name || size <= 0)
      return Status::InvalidValue;
    std::snprintf(name, size, "Kiln simulator (%s)",
                  device.gpu->name.str().c_str());
    return Status::Success;
  });
}

Status cuDeviceGetAttribute(int *value, int attribute, int ordinal) {
  return callOnDevice(__func__, ordinal, [&](Driver &driver, Device &device) {
    if (std::optional<int64_t> known = getAttribute(device, attribute))
      return give(value, *known);
    return driver.refuse(Status::InvalidValue,
                         "there is no model of attribute " +
                             llvm::Twine(attribute));
  });
}

Status cuDevicePrimaryCtxRetain(Handle *out, int device) {
  return callOnDevice(__func__, device, [&](Driver &driver, Device &) {
    if (!out)
      return Status::InvalidValue;
    return give(out, driver.retainPrimary(device).handle);
  });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
  return callOnDevice(__func__, device, [&](Driver &driver, Device &) {
    return driver.releasePrimary(device);
  });
}

Status cuCtxCreate_v2(Handle *out, unsigned flags, int device) {
  return callOnDevice(__func__, device, [&](Driver &driver, Device &) {
    if (!out)
      return Status::InvalidValue;
    *out = driver.createContext(device).handle;
    Driver::getContextStack().push_back(*out);
    return Status::Success;
  });
}

Status cuCtxDestroy_v2(Handle handle) {
  return Driver::call(__func__, [&](Driver &driver) {
    Context *context = lookup(driver.contexts, handle);
    if (!context || context->retains || context->green)
      return Status::InvalidContext;
    std::vector<Handle> &stack = Driver::getContextStack();
    if (!stack.empty() && stack.back() == handle)
      stack.pop_back();
    driver.destroyContext(*context);
    return Status::Success;
  });
}

Status cuCtxGetCurrent(Handle *out) {
  return Driver::call(__func__, [&](Driver &) {
    std::vector<Handle> &stack = Driver::getContextStack();
    return give(out, stack.empty() ? 0 : stack.back());
  });
}

Status cuCtxSetCurrent(Handle handle) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (handle && !driver.contexts.contains(handle))
      return Status::InvalidContext;
    std::vector<Handle> &stack = Driver::getContextStack();
    if (!stack.empty())
      stack.pop_back();
    if (handle)
      stack.push_back(handle);
    return Status::Success;
  });
}

Status cuCtxPushCurrent_v2(Handle handle) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (!driver.contexts.contains(handle))
      return Status::InvalidContext;
    Driver::getContextStack().push_back(handle);
    return Status::Success;
  });
}

Status cuCtxPopCurrent_v2(Handle *out) {
  return Driver::call(__func__, [&](Driver &) {
    std::vector<Handle> &stack = Driver::getContextStack();
    if (stack.empty())
      return Status::InvalidContext;
    if (out)
      *out = stack.back();
    stack.pop_back();
    return Status::Success;
  });
}

Status cuCtxGetId(Handle handle, uint64_t *id) {
  return Driver::call(__func__, [&](Driver &driver) {
    Context *context = lookup(driver.contexts, handle);
    Status status =
        handle ? Status::InvalidContext : driver.findCurrent(context);
    return context ? give(id, context->id) : status;
  });
}

Status cuCtxGetDevice(int *device) {
  return Driver::call(__func__, [&](Driver &driver) {
    Context *context = nullptr;
    Status status = driver.findCurrent(context);
    return context ? give(device, context->device.ordinal) : status;
  });
}

Status cuCtxSynchronize() {
  return Driver::callInContext(__func__, [](Driver &driver, Context &context) {
    Status status = Status::Success;
    context.defaultStream.running.clear();
    for (auto &[handle, stream] : driver.streams) {
      if (stream.context != &context)
        continue;
      stream.running.clear();
      if (stream.capture) {
        stream.capture->invalidated = true;
        status = Status::CaptureUnsupported;
      }
    }
    return status;
  });
}

Status cuMemGetInfo_v2(size_t *free, size_t *total) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &context) {
    if (free)
      *free = getFreeBytes(driver, context);
    if (total)
      *total = Device::kMemoryBytes;
    return Status::Success;
  });
}

Status cuMemAlloc_v2(DevicePointer *out, size_t bytes) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &context) {
    if (!out || bytes == 0)
      return Status::InvalidValue;
    if (Status status = driver.checkNoCapture(); status != Status::Success)
      return status;
    DevicePointer address = bytes <= getFreeBytes(driver, context)
                                ? driver.memory.allocate(bytes)
                                : 0;
    if (!address)
      return Status::OutOfMemory;
    driver.allocations[address] =
        context.green ? lookup(driver.contexts, context.primary) : &context;
    return give(out, address);
  });
}

Status cuMemFree_v2(DevicePointer address) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (Status status = driver.checkNoCapture(); status != Status::Success)
      return status;
    driver.allocations.erase(address);
    return !address || driver.memory.free(address) ? Status::Success
                                                   : Status::InvalidValue;
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
