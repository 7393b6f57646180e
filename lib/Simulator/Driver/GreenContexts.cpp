//===- GreenContexts.cpp - Contexts that have some of a device's SMs ------===//

#include "Driver.h"

#include <array>

using namespace kiln::sim;

namespace {
/// CUdevResource.
struct Resource {
  static constexpr int kSms = 1;

  int type = kSms;
  std::array<char, 92> internal = {};
  int sms = 0;
  std::array<char, 44> rest = {};
};
} // namespace

static Status
callOnGreen(const char *function, Handle green,
            llvm::function_ref<Status(Driver &, Context &)> body) {
  return Driver::call(function, [&](Driver &driver) {
    Handle *context = lookup(driver.greenContexts, green);
    return context ? body(driver, driver.contexts.at(*context))
                   : Status::InvalidContext;
  });
}

// NOLINTBEGIN(readability-identifier-naming): the driver's own names.
extern "C" {

Status cuDeviceGetDevResource(int device, Resource *out, int type) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (!driver.isDevice(device))
      return Status::InvalidDevice;
    return type == Resource::kSms
               ? give(out, Resource{.sms = driver.devices[device].sms})
               : Status::InvalidValue;
  });
}

/// A card rounds the groups up to whole clusters, and this does not.
Status cuDevSmResourceSplitByCount(Resource *groups, unsigned *count,
                                   const Resource *all, Resource *remaining,
                                   unsigned flags, int least) {
  return Driver::call(__func__, [&](Driver &) {
    int each = std::max(least, 1);
    if (!count || !all || all->type != Resource::kSms || each > all->sms)
      return Status::InvalidValue;
    int sms = all->sms;
    unsigned most = sms / each;
    *count = groups ? std::min(*count, most) : most;
    if (groups)
      std::fill_n(groups, *count, Resource{.sms = each});
    if (remaining)
      *remaining = {.sms = sms - static_cast<int>(*count) * each};
    return Status::Success;
  });
}

Status cuDevResourceGenerateDesc(Handle *out, const Resource *resources,
                                 unsigned count) {
  return Driver::call(__func__, [&](Driver &driver) {
    int sms = 0;
    for (unsigned i = 0; resources && i < count; ++i)
      sms += resources[i].sms;
    return out && sms > 0
               ? give(out, driver.add(driver.resourceDescriptions, sms))
               : Status::InvalidValue;
  });
}

Status cuGreenCtxCreate(Handle *out, Handle description, int device,
                        unsigned flags) {
  constexpr unsigned withDefaultStream = 1;
  return Driver::call(__func__, [&](Driver &driver) {
    if (!driver.isDevice(device))
      return Status::InvalidDevice;
    int *sms = lookup(driver.resourceDescriptions, description);
    if (!out || !sms || flags != withDefaultStream)
      return Status::InvalidValue;
    Context &context = driver.createContext(device);
    context.device.sms = *sms;
    context.primary = driver.retainPrimary(device).handle;
    context.green = driver.add(driver.greenContexts, context.handle);
    return give(out, context.green);
  });
}

Status cuGreenCtxDestroy(Handle green) {
  return callOnGreen(__func__, green, [&](Driver &driver, Context &context) {
    int device = context.device.ordinal;
    driver.greenContexts.erase(green);
    driver.destroyContext(context);
    return driver.releasePrimary(device);
  });
}

Status cuCtxFromGreenCtx(Handle *out, Handle green) {
  return callOnGreen(__func__, green, [&](Driver &, Context &context) {
    return give(out, context.handle);
  });
}

Status cuGreenCtxStreamCreate(Handle *out, Handle green, unsigned flags,
                              int priority) {
  constexpr unsigned nonBlocking = 1;
  return callOnGreen(__func__, green, [&](Driver &driver, Context &context) {
    if (!out || flags != nonBlocking)
      return Status::InvalidValue;
    Stream stream;
    stream.context = &context;
    stream.blocking = false;
    return give(out, driver.add(driver.streams, std::move(stream)));
  });
}

Status cuStreamGetGreenCtx(Handle handle, Handle *green) {
  return Driver::callOnStream(__func__, handle, [&](Driver &, Stream &stream) {
    return give(green, stream.context->green);
  });
}

Status cuStreamGetCtx_v2(Handle handle, Handle *regular, Handle *green) {
  return Driver::callOnStream(__func__, handle, [&](Driver &, Stream &stream) {
    const Context &context = *stream.context;
    if (green)
      *green = context.green;
    return give(regular, context.green ? context.primary : context.handle);
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
