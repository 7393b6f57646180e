//===- Backend.cpp - Compiles a program and calls its entries -------------===//

#include "kiln/Runner/Backend.h"

#include "kiln/Hardware/Gpu.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Target/Scratch.h"

using namespace llvm;
using kiln::runtime::makeError;

namespace kiln::runner {

char AlreadyReported::ID;

Expected<Backend> Backend::openGpu() {
  Expected<runtime::Device> device = runtime::Device::open();
  if (!device)
    return makeError("{0}; without a GPU, use --backend sim",
                     toString(device.takeError()));
  return Backend(std::move(*device), std::nullopt);
}

Expected<Backend> Backend::openSimulator(StringRef target, int sms,
                                         uint64_t seed) {
  if (Expected<const Gpu &> gpu = findGpu(target); !gpu)
    return gpu.takeError();
  std::string devices = formatv("{0}:{1}", target, sms);
  Expected<sim::StandInDriver> simulator =
      sim::StandInDriver::load(devices, seed);
  if (!simulator)
    return simulator.takeError();
  Expected<runtime::Device> device = runtime::Device::open();
  if (!device)
    return device.takeError();
  Backend backend(std::move(*device), *simulator);
  backend.devices = devices;
  return backend;
}

void Backend::reseed(uint64_t seed) const {
  if (simulator)
    cantFail(sim::StandInDriver::load(devices, seed));
}

Expected<std::string> Backend::getTarget() const {
  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
  constexpr int kMajor = 75, kMinor = 76;
  int major = 0, minor = 0;
  if (Error error = device.call("cuDeviceGetAttribute", &major, kMajor, 0))
    return error;
  if (Error error = device.call("cuDeviceGetAttribute", &minor, kMinor, 0))
    return error;
  const Gpu *best = nullptr;
  for (const Gpu &gpu : getKnownGpus())
    if (gpu.major == major &&
        (gpu.exactVersion ? gpu.minor == minor : gpu.minor <= minor) &&
        (!best || std::pair(best->minor, best->exactVersion) <
                      std::pair(gpu.minor, gpu.exactVersion)))
      best = &gpu;
  if (!best)
    return makeError("Kiln has no target for the {0} (sm_{1}{2}); use "
                     "--backend sim",
                     device.getName(), major, minor);
  return best->name.str();
}

Expected<runtime::Bundle> Backend::compile(mlir::ModuleOp program,
                                           BundleOptions options) const {
  Expected<ScratchFolder> folder = ScratchFolder::create();
  if (!folder)
    return folder.takeError();

  options.directory = folder->getPath();
  options.stem = "program";
  // Entries may then have any name, such as `main` or `exp`.
  options.prefix = "run_";
  options.simulate = simulator.has_value();
  options.emitShared = options.observable = true;
  options.emitCubins = options.optimizeShared = false;
  FailureOr<BundleFiles> files = compileBundle(program, options);
  if (failed(files))
    return make_error<AlreadyReported>();
  return runtime::Bundle::load(files->manifest);
}

Expected<runtime::RunResult> Backend::run(const runtime::Bundle &bundle,
                                          const reference::Call &call,
                                          runtime::RunOptions options) const {
  return run(bundle, mlir::func::FuncOp(call.entry).getName(), call,
             std::move(options));
}

Expected<runtime::RunResult> Backend::run(const runtime::Bundle &bundle,
                                          StringRef name,
                                          const reference::Call &call,
                                          runtime::RunOptions options) const {
  Expected<runtime::Entry> entry = bundle.getEntry(name);
  if (!entry)
    return entry.takeError();
  if (entry->getInfo().dynamic)
    options.m = call.m;
  if (simulator) {
    // It checks every address itself, and says which thread was at fault.
    options.guard = false;
    options.onWorkspace = [&](runtime::DeviceAddress address, size_t size) {
      simulator->markUninitialized(address, size);
    };
  }
  return entry->run(device, call.arguments, options);
}

Expected<runtime::RunResult> Backend::watch(const runtime::Bundle &bundle,
                                            const Trace &trace,
                                            const reference::Call &call,
                                            runtime::RunOptions options) const {
  std::vector<runtime::Watch> watches = trace.getWatches(call.m);
  options.watches = watches;
  Expected<runtime::RunResult> watched = run(bundle, trace.name, call, options);
  if (!watched || !watched->wasInterrupted)
    return watched;
  options.watches = {};
  Expected<runtime::RunResult> free = run(bundle, trace.name, call, options);
  if (!free)
    return free;
  for (auto [index, result] : enumerate(free->results))
    if (Error error = runtime::checkTensor(result, watched->results[index]))
      return runtime::inPlace("entry '" + trace.name + "', result " +
                                  Twine(index) +
                                  " changes when launches may overlap",
                              std::move(error));
  return watched;
}

} // namespace kiln::runner
