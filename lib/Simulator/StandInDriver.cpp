//===- StandInDriver.cpp - Puts the simulator in the CUDA driver's place --===//

#include "kiln/Simulator/StandInDriver.h"

#include "kiln/Simulator/Control.h"
#include "kiln/Support/Installation.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>

using namespace kiln::sim;

#define CALL(function) reinterpret_cast<decltype(&(function))>(find(#function))

/// Where it is installed beside the running tool, or else where it was built.
static std::string findLibrary() {
  std::string path = kiln::getSimulatorPath();
  return llvm::sys::fs::exists(path) ? path : KILN_BUILT_STAND_IN;
}

llvm::Expected<StandInDriver> StandInDriver::load(llvm::StringRef devices,
                                                  uint64_t seed) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library)
    library = dlopen(findLibrary().c_str(), RTLD_NOW);
  if (!library)
    return llvm::createStringError(
        "cannot load the simulator (%s); build or install the target "
        "KilnStandInDriver",
        dlerror());

  StandInDriver driver(library);
  auto *configure = reinterpret_cast<decltype(&kilnSimConfigure)>(
      driver.find("kilnSimConfigure"));
  if (!configure)
    return llvm::createStringError(
        "cannot use the simulator: this process has loaded the real CUDA "
        "driver already");
  if (const char *reason = configure(devices.str().c_str(), seed))
    return llvm::createStringError(llvm::Twine(reason));
  return driver;
}

void *StandInDriver::find(const char *function) const {
  return dlsym(library, function);
}

bool StandInDriver::markUninitialized(uint64_t address, uint64_t bytes) const {
  return CALL(kilnSimMarkUninitialized)(address, bytes) == 0;
}

int64_t StandInDriver::getLaunchCount() const {
  return CALL(kilnSimCount)("launches");
}

std::string StandInDriver::getFault() const { return CALL(kilnSimGetFault)(); }
