//===- Driver.cpp - Settings, call accounting and the control API ---------===//

#include "Driver.h"

#include "kiln/Simulator/Control.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

using namespace kiln;
using namespace kiln::sim;
using llvm::StringRef;

/// Few, so that a persistent kernel loops at the sizes that tests can afford.
constexpr int kDefaultSms = 4;

static llvm::Expected<std::vector<Device>> parseDevices(StringRef text) {
  std::vector<Device> devices;
  if (text == "none")
    return devices;
  for (StringRef item : llvm::split(text, ',')) {
    auto [target, count] = item.trim().split(':');
    llvm::Expected<const Gpu &> gpu = findGpu(target);
    if (!gpu)
      return gpu.takeError();
    int sms = kDefaultSms;
    if (item.contains(':') && (count.getAsInteger(10, sms) || sms < 1))
      return llvm::createStringError("'" + count +
                                     "' is not a number of SMs; write a device "
                                     "as sm_90a or sm_90a:132");
    devices.push_back({static_cast<int>(devices.size()), &*gpu, sms});
  }
  return devices;
}

static StringRef getSetting(const char *name, const char *fallback) {
  const char *value = std::getenv(name);
  return value && *value ? value : fallback;
}

static void readEnvironment(Driver &driver) {
  if (llvm::Error error = parseDevices(getSetting("KILN_SIM_DEVICES", "sm_90a"))
                              .moveInto(driver.devices))
    driver.badSetting = "KILN_SIM_DEVICES: " + toString(std::move(error));
  if (getSetting("KILN_SIM_SEED", "0").getAsInteger(10, driver.seed))
    driver.badSetting = "KILN_SIM_SEED must be a whole number";
  if (getSetting("KILN_SIM_DRIVER_VERSION", "13000")
          .getAsInteger(10, driver.version))
    driver.badSetting = "KILN_SIM_DRIVER_VERSION must be a number like 13000";
  auto [function, nth] = getSetting("KILN_SIM_FAIL", "*:0").split(':');
  driver.failingCall = function;
  if (nth.getAsInteger(10, driver.callsUntilFailure))
    driver.badSetting = "KILN_SIM_FAIL must be like cuLaunchKernelEx:2 or *:7";
}

static std::mutex driverMutex;

static Driver &getDriver() {
  // Never destroyed: callers release their handles from exit handlers too.
  static Driver *driver = [] {
    auto *fresh = new Driver();
    readEnvironment(*fresh);
    return fresh;
  }();
  return *driver;
}

template <typename Body>
static auto withDriver(Body body) {
  std::scoped_lock lock(driverMutex);
  return body(getDriver());
}

Status Driver::call(const char *function,
                    llvm::function_ref<Status(Driver &)> body) {
  return withDriver([&](Driver &driver) {
    StringRef name = driver.currentCall = function;
    ++driver.calls;
    ++driver.callCounts[name];
    bool counts = driver.callsUntilFailure > 0 &&
                  (driver.failingCall == "*" || driver.failingCall == name);
    if (counts && --driver.callsUntilFailure == 0)
      return Status::Unknown;
    if (!driver.initialized && name != "cuInit" && name != "cuDriverGetVersion")
      return Status::NotInitialized;
    return body(driver);
  });
}

Status
Driver::callInContext(const char *function,
                      llvm::function_ref<Status(Driver &, Context &)> body) {
  return call(function, [&](Driver &driver) {
    Context *context = nullptr;
    if (Status status = driver.findCurrent(context); status != Status::Success)
      return status;
    return context->fault == Status::Success ? body(driver, *context)
                                             : context->fault;
  });
}

Status
Driver::callOnStream(const char *function, Handle handle,
                     llvm::function_ref<Status(Driver &, Stream &)> body) {
  return call(function, [&](Driver &driver) {
    Stream *stream = nullptr;
    Status status = driver.findStream(handle, stream);
    return status == Status::Success ? body(driver, *stream) : status;
  });
}

void Driver::report(const std::string &message) {
  lastReport = message;
  std::fprintf(stderr, "%s\n", message.c_str());
}

Status Driver::refuse(Status status, const llvm::Twine &why) {
  report((llvm::Twine("stand-in driver: error: ") + currentCall + ": " + why)
             .str());
  return status;
}

/// The symbol and the description; nulls for an unknown value.
static std::pair<const char *, const char *> describe(Status status) {
  switch (status) {
#define X(name, number, symbol, text)                                          \
  case Status::name:                                                           \
    return {"CUDA_" symbol, text};
    KILN_CUDA_ERRORS(X)
#undef X
  }
  return {};
}

extern "C" {

Status cuInit(unsigned flags) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (flags)
      return Status::InvalidValue;
    if (!driver.badSetting.empty())
      return driver.refuse(Status::InvalidValue, driver.badSetting);
    driver.initialized = !driver.devices.empty();
    return driver.initialized ? Status::Success : Status::NoDevice;
  });
}

Status cuDriverGetVersion(int *version) {
  return Driver::call(
      __func__, [&](Driver &driver) { return give(version, driver.version); });
}

Status cuGetErrorName(Status status, const char **name) {
  return give(name, describe(status).first) == Status::Success && *name
             ? Status::Success
             : Status::InvalidValue;
}

Status cuGetErrorString(Status status, const char **text) {
  return give(text, describe(status).second) == Status::Success && *text
             ? Status::Success
             : Status::InvalidValue;
}

const char *kilnSimConfigure(const char *devices, uint64_t seed) {
  return withDriver([&](Driver &driver) -> const char * {
    thread_local std::string reason;
    if (llvm::Error error = parseDevices(devices).moveInto(driver.devices))
      return (reason = toString(std::move(error))).c_str();
    driver.seed = seed;
    driver.lastReport.clear();
    return nullptr;
  });
}

void kilnSimFailCall(const char *function, int64_t nth) {
  withDriver([&](Driver &driver) {
    driver.failingCall = function ? function : "*";
    driver.callsUntilFailure = nth;
  });
}

int64_t kilnSimCount(const char *what) {
  return withDriver([&](Driver &driver) -> int64_t {
    return llvm::StringSwitch<int64_t>(what)
        .Case("launches", driver.launches)
        .Case("calls", driver.calls)
        .Case("allocations", driver.allocations.size())
        .Case("contexts", driver.contexts.size())
        .Case("events", driver.events.size())
        .Case("graphs", driver.graphs.size() + driver.executableGraphs.size())
        .Case("libraries", driver.libraries.size())
        .Case("streams", driver.streams.size())
        .StartsWith("cu", driver.callCounts.lookup(what))
        .Default(-1);
  });
}

int kilnSimMarkUninitialized(uint64_t address, uint64_t bytes) {
  return withDriver([&](Driver &driver) {
    Allocation *allocation = driver.memory.find(address, bytes);
    if (allocation)
      allocation->initialized.erase(address - allocation->address, bytes);
    return static_cast<int>(allocation || bytes == 0 ? Status::Success
                                                     : Status::InvalidValue);
  });
}

const char *kilnSimGetFault() {
  thread_local std::string copy;
  copy = withDriver([](Driver &driver) { return driver.lastReport; });
  return copy.c_str();
}

} // extern "C"
