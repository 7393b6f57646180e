//===- Kernels.cpp - A lowered module's kernels as cubins -----------------===//

#include "Kernels.h"

#include "Names.h"
#include "Ptx.h"
#include "kiln/Conversion/LaunchToEmitC.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Threading.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::target;

/// The fixed beginning keeps a name clear of PTX's words and LLVM's built-in
/// functions, and shows in a profile whose kernel it is.
static void renameKernels(ModuleOp module, ArrayRef<LLVM::LLVMFuncOp> kernels,
                          StringRef prefix) {
  NameScope scope(NameScope::Kind::Parameters);
  for (Operation &op : *kernels.front()->getBlock())
    if (auto symbol = dyn_cast<SymbolOpInterface>(op);
        symbol && !op.hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()))
      scope.claim(symbol.getName());
  DenseMap<StringAttr, FlatSymbolRefAttr> renamed;
  for (LLVM::LLVMFuncOp kernel : kernels) {
    auto symbol = FlatSymbolRefAttr::get(
        module.getContext(),
        scope.claim(("kiln_" + prefix + kernel.getName()).str()));
    renamed[kernel.getSymNameAttr()] = symbol;
    kernel.setSymNameAttr(symbol.getAttr());
  }
  for (Operation &host : module.getOps()) {
    if (!isa<launch::EntryOp, launch::RoutineOp>(host))
      continue;
    host.walk([&](launch::KernelOp op) {
      SymbolRefAttr callee = op.getCallee();
      if (FlatSymbolRefAttr symbol = renamed.lookup(callee.getLeafReference()))
        op.setCalleeAttr(SymbolRefAttr::get(callee.getRootReference(), symbol));
    });
  }
}

/// The x of a launch bound, if its y and z are 1; else 0.
static int64_t getExtent(DenseI32ArrayAttr bound) {
  if (!bound || bound.empty() ||
      llvm::any_of(bound.asArrayRef().drop_front(),
                   [](int32_t n) { return n != 1; }))
    return 0;
  return bound[0];
}

static LogicalResult checkSharedMemory(const Kernel &kernel, const Gpu &gpu) {
  int64_t bytes = kernel.dynamicSharedBytes + kernel.assembly.staticSharedBytes;
  if (kernel.dynamicSharedBytes >= 0 && bytes <= gpu.maxSharedBytesPerBlock)
    return success();
  return emitError(kernel.location)
         << "kernel '" << kernel.name << "' needs " << bytes
         << " bytes of shared memory, but " << gpu.name << " has "
         << gpu.maxSharedBytesPerBlock
         << "; use a smaller tile or fewer stages";
}

static LogicalResult describeKernel(LLVM::LLVMFuncOp function, const Gpu &gpu,
                                    Kernel &kernel) {
  using NVVM::NVVMDialect;
  auto getBound = [&](StringRef name) {
    return function->getAttrOfType<DenseI32ArrayAttr>(name);
  };
  kernel.name = function.getName();
  kernel.location = function.getLoc();
  kernel.isLastResort =
      function->hasAttr(launch::LaunchDialect::kLastResortAttrName);
  DenseI32ArrayAttr threads = getBound(NVVMDialect::getReqntidAttrName());
  kernel.threads = getExtent(
      threads ? threads : getBound(NVVMDialect::getMaxntidAttrName()));
  if (auto cluster = getBound(NVVMDialect::getClusterDimAttrName()))
    kernel.clusterSize = getExtent(cluster);
  if (auto bytes = function->getAttrOfType<IntegerAttr>(
          launch::LaunchDialect::kSharedBytesAttrName))
    kernel.dynamicSharedBytes = bytes.getValue().trySExtValue().value_or(-1);

  auto refuse = [&] {
    return emitError(kernel.location) << "kernel '" << kernel.name << "' ";
  };
  if (kernel.threads < 1 || kernel.threads > kMaxThreadsPerBlock)
    return refuse() << "needs an 'nvvm.maxntid' of 1 to " << kMaxThreadsPerBlock
                    << " threads, all along x";
  if (kernel.clusterSize < 1 || kernel.clusterSize > gpu.maxClusterSize)
    return refuse() << "has clusters of " << kernel.clusterSize
                    << " blocks along x, but " << gpu.name << " allows 1 to "
                    << gpu.maxClusterSize;
  return checkSharedMemory(kernel, gpu);
}

/// "KILNSIM1", the length of the rest, and the bytecode of a module that holds
/// the `gpu.module`. cuLibraryLoadData gets no length of its own.
static FailureOr<std::string> makeSimulatorImage(Operation *kernelModule) {
  OwningOpRef<ModuleOp> holder = ModuleOp::create(kernelModule->getLoc());
  Block *home = kernelModule->getBlock();
  kernelModule->moveBefore(holder->getBody(), holder->getBody()->end());
  std::string bytecode;
  llvm::raw_string_ostream bytecodeStream(bytecode);
  LogicalResult written = writeBytecodeToFile(*holder, bytecodeStream);
  kernelModule->moveBefore(home, home->begin());
  if (failed(written))
    return kernelModule->emitError("the kernels cannot be written as bytecode");

  std::string image = "KILNSIM1";
  llvm::raw_string_ostream os(image);
  llvm::support::endian::write<uint64_t>(os, bytecode.size(),
                                         llvm::endianness::little);
  return image + bytecode;
}

/// ptxas reports these and still succeeds.
static LogicalResult reportLostPerformance(const Kernel &kernel, const Gpu &gpu,
                                           bool strict) {
  const Assembly &assembly = kernel.assembly;
  std::vector<std::string> findings;
  if (assembly.spillBytes)
    findings.push_back(llvm::formatv(
        "it spills {0} bytes of registers and has a stack of {1} bytes, which "
        "is slow; use a smaller tile or more threads",
        assembly.spillBytes, assembly.stackBytes));
  else if (assembly.stackBytes)
    findings.push_back(llvm::formatv(
        "it keeps {0} bytes of each thread on a stack", assembly.stackBytes));
  for (const std::string &message : assembly.messages)
    findings.push_back("ptxas says: " + message);
  for (const std::string &finding : findings)
    (strict ? emitError(kernel.location) : emitWarning(kernel.location))
        << "kernel '" << kernel.name << "' for " << gpu.name << ": " << finding;
  return failure(strict && !findings.empty());
}

static void reportResources(const Kernel &kernel, const Gpu &gpu) {
  emitRemark(kernel.location)
      << "kernel '" << kernel.name << "' for " << gpu.name << ": "
      << kernel.threads << " threads, " << kernel.assembly.registers
      << " registers each, "
      << kernel.dynamicSharedBytes + kernel.assembly.staticSharedBytes
      << " bytes of shared memory, " << kernel.assembly.spillBytes
      << " bytes spilled";
}

/// With no bound on resident blocks, ptxas may spill a few registers to reach
/// an occupancy that it guessed. Such a kernel gets a second try, with the
/// weakest bound.
static llvm::Error assembleKernel(const Ptxas &ptxas, const Gpu &gpu,
                                  std::string &ptx, Assembly &assembly) {
  if (llvm::Error error = ptxas.assemble(ptx, gpu.name).moveInto(assembly))
    return error;
  size_t bounds = ptx.find("\n.maxntid ");
  if (!assembly.spillBytes || bounds == std::string::npos ||
      StringRef(ptx).contains("\n.minnctapersm "))
    return llvm::Error::success();
  ptx.insert(bounds, "\n.minnctapersm 1");
  return ptxas.assemble(ptx, gpu.name).moveInto(assembly);
}

/// Each kernel goes through LLVM and ptxas alone, so its bytes depend neither
/// on its neighbours nor on the number of threads.
static LogicalResult assembleKernels(ArrayRef<LLVM::LLVMFuncOp> functions,
                                     const BundleOptions &options,
                                     const Ptxas &ptxas, Progress &progress,
                                     Assembled &assembled, Target &target) {
  MLIRContext *context = functions.front()->getContext();
  const Gpu &gpu = *target.gpu;
  preparePtxTranslation(*context);
  SymbolTable symbols(functions.front()->getParentOp());
  std::vector<std::string> digests(functions.size());
  progress.begin(gpu.name + ": assembling kernels", functions.size());
  auto assemble = [&](size_t index) -> LogicalResult {
    llvm::scope_exit count([&] { progress.advance(); });
    Kernel &kernel = target.kernels[index];
    digests[index] = digestKernel(functions[index], symbols);
    if (auto same = assembled.find(digests[index]); same != assembled.end()) {
      kernel = same->second;
      return success();
    }
    FailureOr<std::string> ptx =
        translateToPtx(functions[index], symbols, gpu, ptxas);
    if (failed(ptx))
      return failure();
    if (llvm::Error error = assembleKernel(ptxas, gpu, *ptx, kernel.assembly))
      return emitError(kernel.location)
             << "cannot assemble kernel '" << kernel.name << "' for "
             << gpu.name << ": " << toString(std::move(error));
    if (options.emitPtx)
      kernel.ptx = std::move(*ptx);
    return success();
  };
  if (failed(failableParallelForEachN(context, 0, functions.size(), assemble)))
    return failure();

  bool accepted = true;
  for (auto [digest, kernel] : llvm::zip_equal(digests, target.kernels)) {
    assembled.try_emplace(digest, kernel);
    if (options.reportResources)
      reportResources(kernel, gpu);
    accepted &= succeeded(checkSharedMemory(kernel, gpu));
    if (!kernel.isLastResort)
      accepted &= succeeded(reportLostPerformance(kernel, gpu, options.strict));
  }
  return success(accepted);
}

LogicalResult target::compileKernels(ModuleOp module,
                                     const BundleOptions &options,
                                     const Ptxas *ptxas, Progress &progress,
                                     Assembled &assembled, Target &target) {
  SmallVector<LLVM::LLVMFuncOp> functions = collectKernels(module);
  if (functions.empty())
    return success();
  Operation *kernelModule = functions.front()->getParentOp();
  if (functions.back()->getParentOp() != kernelModule)
    return emitError(functions.back().getLoc(),
                     "all kernels must be in one 'gpu.module'");
  renameKernels(module, functions, options.prefix);
  for (LLVM::LLVMFuncOp function : functions)
    if (failed(describeKernel(function, *target.gpu,
                              target.kernels.emplace_back())))
      return failure();
  if (ptxas)
    return assembleKernels(functions, options, *ptxas, progress, assembled,
                           target);

  FailureOr<std::string> image = makeSimulatorImage(kernelModule);
  if (failed(image))
    return failure();
  target.simulatorImage = std::move(*image);
  return success();
}
