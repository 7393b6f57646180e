//===- Kernels.cpp - Libraries, tensor maps and launches ------------------===//

#include "Driver.h"

#include "kiln/Simulator/TensorMap.h"
#include "llvm/Support/Endian.h"

#include <cstring>

using namespace kiln;
using namespace kiln::sim;
using llvm::Twine;

namespace {
/// CUlaunchAttribute
struct LaunchAttribute {
  enum Id {
    Ignore = 0,
    Cooperative = 2,
    ClusterDimension = 4,
    Dependent = 6,
    Priority = 8
  };

  int id;
  alignas(8) std::array<uint32_t, 16> value;
};

/// CUlaunchConfig
struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t sharedBytes;
  Handle stream;
  const LaunchAttribute *attributes;
  uint32_t attributeCount;
};
} // namespace

constexpr llvm::StringLiteral kImageMagic = "KILNSIM1";
/// Without cuKernelSetAttribute.
constexpr int kDefaultMaxSharedBytes = 48 << 10;
constexpr uint32_t kMaxParameterBytes = 32764;

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

static Status readAttributes(Driver &driver, const LaunchConfig &config,
                             const Gpu &gpu, Launch &launch) {
  if (config.attributeCount && !config.attributes)
    return Status::InvalidValue;
  for (const LaunchAttribute &attribute :
       llvm::ArrayRef(config.attributes, config.attributeCount)) {
    switch (attribute.id) {
    case LaunchAttribute::Ignore:
    case LaunchAttribute::Priority:
      break;
    case LaunchAttribute::Cooperative:
      launch.cooperative = attribute.value[0] != 0;
      break;
    case LaunchAttribute::Dependent:
      launch.dependent = attribute.value[0] != 0;
      if (launch.dependent && !gpu.hasDependentLaunch)
        return driver.refuse(Status::NotSupported,
                             gpu.name + " has no dependent launch");
      break;
    case LaunchAttribute::ClusterDimension:
      if (attribute.value[0] == 0 || attribute.value[1] != 1 ||
          attribute.value[2] != 1 ||
          (launch.blocksPerCluster &&
           launch.blocksPerCluster != attribute.value[0]))
        return driver.refuse(Status::InvalidClusterSize,
                             "a cluster must have one dimension, and the size "
                             "that was compiled in");
      launch.blocksPerCluster = attribute.value[0];
      break;
    default:
      return driver.refuse(Status::NotSupported,
                           "there is no model of launch attribute " +
                               Twine(attribute.id));
    }
  }
  return Status::Success;
}

static Status checkLimits(Driver &driver, const Launch &launch,
                          const Kernel &kernel, const Device &device) {
  const Signature &signature = *kernel.signature;
  auto refuse = [&](Status status, const Twine &why) {
    return driver.refuse(status, "kernel '" + signature.name + "' has " + why);
  };
  if (launch.blocks == 0 || launch.blocks > INT32_MAX)
    return refuse(Status::InvalidValue,
                  Twine(launch.blocks) + " blocks, outside 1 to 2^31 - 1");
  uint32_t least = std::max(signature.requiredThreads, 1U);
  uint32_t most = kMaxThreadsPerBlock;
  for (uint32_t limit : {signature.maxThreads, signature.requiredThreads})
    most = limit ? std::min(most, limit) : most;
  if (launch.threadsPerBlock < least || launch.threadsPerBlock > most)
    return refuse(Status::InvalidValue,
                  Twine(launch.threadsPerBlock) + " threads a block, outside " +
                      Twine(least) + " to " + Twine(most));
  auto raised = kernel.maxSharedBytes.find(device.ordinal);
  uint32_t maxShared = raised == kernel.maxSharedBytes.end()
                           ? kDefaultMaxSharedBytes
                           : raised->second;
  if (launch.sharedBytes > maxShared)
    return refuse(Status::InvalidValue, Twine(launch.sharedBytes) +
                                            " bytes of shared memory, above " +
                                            Twine(maxShared) +
                                            "; cuKernelSetAttribute sets that");
  if (launch.blocksPerCluster > device.gpu->maxClusterSize ||
      launch.blocks % launch.blocksPerCluster)
    return refuse(Status::InvalidClusterSize,
                  "clusters of " + Twine(launch.blocksPerCluster) +
                      " blocks, which must divide its " + Twine(launch.blocks) +
                      " blocks and be at most " +
                      Twine(device.gpu->maxClusterSize));
  if (signature.parameterBytes > kMaxParameterBytes)
    return refuse(Status::InvalidValue, Twine(signature.parameterBytes) +
                                            " bytes of parameters, above " +
                                            Twine(kMaxParameterBytes));
  return Status::Success;
}

static Status copyParameters(Driver &driver, const Signature &signature,
                             const Device &device, void **parameters,
                             Launch &launch) {
  launch.parameters.resize(signature.parameterBytes);
  for (auto [index, parameter] : llvm::enumerate(signature.parameters)) {
    if (!parameters || !parameters[index])
      return driver.refuse(Status::InvalidValue,
                           "parameter " + Twine(index) + " is missing");
    std::memcpy(&launch.parameters[parameter.offset], parameters[index],
                parameter.bytes);
    if (parameter.bytes != sizeof(DevicePointer))
      continue;
    Allocation *target = driver.memory.find(
        llvm::support::endian::read64le(parameters[index]), 1);
    if (target && driver.allocations.at(target->address)->device.ordinal !=
                      device.ordinal)
      return driver.refuse(Status::IllegalAddress,
                           "parameter " + Twine(index) + " of kernel '" +
                               signature.name +
                               "' points into another device's memory");
  }
  return Status::Success;
}

static Status getStatus(FaultKind kind) {
  switch (kind) {
  case FaultKind::OutOfBounds:
    return Status::IllegalAddress;
  case FaultKind::Misaligned:
    return Status::MisalignedAddress;
  case FaultKind::IllegalInstruction:
    return Status::IllegalInstruction;
  default:
    return Status::LaunchFailed;
  }
}

static Status launchKernel(Driver &driver, const LaunchConfig &config,
                           Handle function, void **parameters, void **extra) {
  Stream *stream = nullptr;
  if (Status status = driver.findStream(config.stream, stream);
      status != Status::Success)
    return status;
  Kernel *kernel = lookup(driver.kernels, function);
  if (!kernel)
    return Status::InvalidHandle;
  if (extra || config.grid[1] != 1 || config.grid[2] != 1 ||
      config.block[1] != 1 || config.block[2] != 1)
    return driver.refuse(
        Status::NotSupported,
        "the simulator runs grids and blocks of one dimension, "
        "with kernelParams");

  const Device &device = stream->context->device;
  Launch launch;
  launch.blocks = config.grid[0];
  launch.threadsPerBlock = config.block[0];
  launch.sharedBytes = config.sharedBytes;
  launch.blocksPerCluster = kernel->signature->blocksPerCluster;
  Status status = readAttributes(driver, config, *device.gpu, launch);
  launch.blocksPerCluster = std::max(launch.blocksPerCluster, 1U);
  if (status == Status::Success)
    status = checkLimits(driver, launch, *kernel, device);
  if (status == Status::Success)
    status =
        copyParameters(driver, *kernel->signature, device, parameters, launch);
  if (status != Status::Success)
    return status;
  launch.placeOn(*device.gpu, device.sms);
  if (launch.cooperative && launch.blocks > launch.residentBlocks)
    return driver.refuse(Status::CooperativeLaunchTooLarge,
                         "kernel '" + kernel->signature->name + "' has " +
                             Twine(launch.blocks) +
                             " blocks, and the device holds " +
                             Twine(launch.residentBlocks) + " at once");

  llvm::Expected<const HostKernel &> code =
      kernel->module->compile(*kernel->signature, *device.gpu);
  if (!code) {
    driver.report(toString(code.takeError()));
    return Status::NotSupported;
  }
  // The module is held for a graph that outlives its library.
  return driver.enqueue(*stream, [&driver, module = kernel->module,
                                  code = &*code,
                                  launch](Stream &stream) mutable {
    ++driver.launches;
    launch.seed = driver.seed;
    if (auto fault = runKernel(*code, launch, driver.memory, stream.running)) {
      driver.report(fault->message);
      stream.context->fault = getStatus(fault->kind);
    }
  });
}

//===----------------------------------------------------------------------===//
// Tensor maps
//===----------------------------------------------------------------------===//

/// Checks the limits of cuTensorMapEncodeTiled on the dimensions.
static Status encodeDimensions(Driver &driver, TensorMap &map,
                               const uint64_t *sizes, const uint64_t *strides,
                               const uint32_t *box, const uint32_t *steps) {
  uint64_t boxBytes = map.strides[0];
  for (unsigned d = 0; d < map.rank; ++d) {
    auto refuse = [&](const char *what, uint64_t value, const char *rule) {
      return driver.refuse(Status::InvalidValue,
                           Twine("the ") + what + " of dimension " + Twine(d) +
                               " is " + Twine(value) + ", and must be " + rule);
    };
    if (sizes[d] == 0 || sizes[d] > 1ULL << 32)
      return refuse("size", sizes[d], "from 1 to 2^32");
    if (box[d] == 0 || box[d] > 256)
      return refuse("box size", box[d], "from 1 to 256");
    if (steps[d] != 1)
      return refuse("element stride", steps[d], "1 in the simulator");
    if (d && (strides[d - 1] % 16 || strides[d - 1] >> 40))
      return refuse("stride", strides[d - 1], "a multiple of 16 below 2^40");
    if (d)
      map.strides[d] = strides[d - 1];
    map.sizes[d] = sizes[d];
    map.box[d] = box[d];
    boxBytes *= box[d];
  }
  uint64_t rowBytes = map.box[0] * map.strides[0];
  if (rowBytes % 16 || (map.swizzleBytes && rowBytes > map.swizzleBytes))
    return driver.refuse(Status::InvalidValue,
                         "a row of the box has " + Twine(rowBytes) +
                             " bytes, and must be a multiple of 16 that fits "
                             "the swizzle");
  if (boxBytes >> 18)
    return driver.refuse(Status::InvalidValue,
                         "the box has " + Twine(boxBytes) +
                             " bytes, more than any shared memory");
  return Status::Success;
}

extern "C" {

Status cuTensorMapEncodeTiled(void *out, unsigned type, uint32_t rank,
                              DevicePointer address, const uint64_t *sizes,
                              const uint64_t *strides, const uint32_t *box,
                              const uint32_t *steps, unsigned interleave,
                              unsigned swizzle, unsigned promotion,
                              unsigned fill) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &context) {
    // In the order of CUtensorMapDataType.
    constexpr std::array<uint8_t, 10> elementBytes{1, 2, 4, 4, 8,
                                                   8, 2, 4, 8, 2};
    if (context.device.gpu->major < 9)
      return driver.refuse(Status::NotSupported,
                           context.device.gpu->name + " has no TMA");
    if (!out || !sizes || !box || !steps || (rank > 1 && !strides) ||
        rank == 0 || rank > TensorMap::kMaxRank || promotion > 3)
      return driver.refuse(Status::InvalidValue,
                           "a pointer is null, or the rank or the L2 promotion "
                           "is out of range");
    if (reinterpret_cast<uintptr_t>(out) % 64 || !address || address % 16)
      return driver.refuse(Status::InvalidValue,
                           "the map must be aligned to 64 bytes, and the "
                           "tensor to 16 and not null");
    if (type >= elementBytes.size() || interleave || swizzle > 3 || fill)
      return driver.refuse(Status::NotSupported,
                           "there is no model of this element type, "
                           "interleaving, swizzle or fill");
    TensorMap map;
    map.address = address;
    map.rank = rank;
    map.strides[0] = elementBytes[type];
    map.swizzleBytes = swizzle ? 16 << swizzle : 0;
    Status status = encodeDimensions(driver, map, sizes, strides, box, steps);
    if (status == Status::Success)
      std::memcpy(out, &map, sizeof(map));
    return status;
  });
}

Status cuLibraryLoadData(Handle *out, const char *image, void *jitOptions,
                         void **jitValues, unsigned jitCount, void *options,
                         void **values, unsigned count) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (!out || !image)
      return Status::InvalidValue;
    if (std::strncmp(image, kImageMagic.data(), kImageMagic.size()) != 0)
      return driver.refuse(
          Status::InvalidImage,
          "this is Kiln's simulator, which cannot run a cubin or PTX; compile "
          "the bundle for the simulator, or load NVIDIA's driver instead");
    const char *length = image + kImageMagic.size();
    auto module = Module::parse(
        {length + 8, llvm::support::endian::read64le(length)}, "<image>");
    if (!module)
      return driver.refuse(Status::InvalidImage, toString(module.takeError()));
    return give(out, driver.add(driver.libraries,
                                std::shared_ptr<Module>(std::move(*module))));
  });
}

Status cuLibraryUnload(Handle library) {
  return Driver::call(__func__, [&](Driver &driver) {
    std::erase_if(driver.kernels,
                  [&](auto &entry) { return entry.second.library == library; });
    return driver.libraries.erase(library) ? Status::Success
                                           : Status::InvalidHandle;
  });
}

Status cuLibraryGetKernel(Handle *out, Handle library, const char *name) {
  return Driver::call(__func__, [&](Driver &driver) {
    std::shared_ptr<Module> *module = lookup(driver.libraries, library);
    if (!module)
      return Status::InvalidHandle;
    if (!out || !name)
      return Status::InvalidValue;
    const Signature *signature = (*module)->findKernel(name);
    if (!signature)
      return Status::NotFound;
    for (auto &[handle, kernel] : driver.kernels)
      if (kernel.signature == signature)
        return give(out, handle);
    return give(out, driver.add(driver.kernels,
                                Kernel{library, *module, signature, {}}));
  });
}

Status cuKernelGetFunction(Handle *out, Handle kernel) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &) {
    return driver.kernels.contains(kernel) ? give(out, kernel)
                                           : Status::InvalidHandle;
  });
}

Status cuKernelSetAttribute(int attribute, int value, Handle handle,
                            int device) {
  return Driver::call(__func__, [&](Driver &driver) {
    constexpr int maxDynamicSharedBytes = 8, preferredCarveout = 9;
    Kernel *kernel = lookup(driver.kernels, handle);
    if (!kernel)
      return Status::InvalidHandle;
    if (!driver.isDevice(device))
      return Status::InvalidDevice;
    if (attribute == preferredCarveout)
      return value >= -1 && value <= 100 ? Status::Success
                                         : Status::InvalidValue;
    if (attribute != maxDynamicSharedBytes)
      return driver.refuse(Status::NotSupported,
                           "there is no model of attribute " +
                               Twine(attribute));
    const Gpu &gpu = *driver.devices[device].gpu;
    if (value < 0 || value > gpu.maxSharedBytesPerBlock)
      return driver.refuse(Status::InvalidValue,
                           Twine(value) + " bytes of shared memory, and " +
                               gpu.name + " has " +
                               Twine(gpu.maxSharedBytesPerBlock));
    kernel->maxSharedBytes[device] = value;
    return Status::Success;
  });
}

Status cuLaunchKernelEx(const void *config, Handle function, void **parameters,
                        void **extra) {
  return Driver::call(__func__, [&](Driver &driver) {
    if (!config)
      return Status::InvalidValue;
    return launchKernel(driver, *static_cast<const LaunchConfig *>(config),
                        function, parameters, extra);
  });
}

Status cuLaunchKernel(Handle function, uint32_t gridX, uint32_t gridY,
                      uint32_t gridZ, uint32_t blockX, uint32_t blockY,
                      uint32_t blockZ, uint32_t sharedBytes, Handle stream,
                      void **parameters, void **extra) {
  return Driver::call(__func__, [&](Driver &driver) {
    LaunchConfig config{{gridX, gridY, gridZ},
                        {blockX, blockY, blockZ},
                        sharedBytes,
                        stream,
                        nullptr,
                        0};
    return launchKernel(driver, config, function, parameters, extra);
  });
}

} // extern "C"
