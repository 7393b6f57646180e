//===- Module.cpp - NVVM kernels, compiled for the host on demand ---------===//

#include "kiln/Simulator/Module.h"

#include "Translator.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <map>

using namespace kiln::sim;
using namespace mlir;

struct Module::Impl {
  ~Impl() {
    if (reader)
      (void)reader->finalize([](Operation *) { return false; });
  }

  /// Runs `step`, and gives its first diagnostic if it fails.
  llvm::Error attempt(function_ref<LogicalResult()> step) {
    std::string error;
    ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
      if (error.empty())
        error = printLocation(diagnostic.getLocation()) +
                ": error: " + diagnostic.str();
    });
    return succeeded(step()) ? llvm::Error::success()
                             : llvm::createStringError(error);
  }

  bool isUnread(Operation *op) {
    return reader && reader->isMaterializable(op);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  ParserConfig config{&context, /*verifyAfterParse=*/false};
  std::shared_ptr<llvm::SourceMgr> sources =
      std::make_shared<llvm::SourceMgr>();
  Block topLevel;
  /// Most kernels of a bundle are for other sizes than those of one run, so
  /// bytecode gives up a kernel's body only at its first launch.
  std::optional<BytecodeReader> reader;
  std::vector<Signature> signatures;
  std::vector<LLVM::LLVMFuncOp> functions;

  KernelData data;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  /// By the kernel's index and the target, against which it was checked.
  std::map<std::pair<size_t, const Gpu *>, HostKernel> compiled;
};

Module::Module() : impl(std::make_unique<Impl>()) {}
Module::~Module() = default;

static uint32_t getVolume(LLVM::LLVMFuncOp kernel, StringRef name) {
  auto sizes = kernel->getAttrOfType<DenseI32ArrayAttr>(name);
  return sizes ? llvm::product_of(sizes.asArrayRef()) : 0;
}

static Signature getSignature(LLVM::LLVMFuncOp kernel) {
  using NVVM::NVVMDialect;
  Signature signature;
  signature.name = kernel.getName();
  signature.maxThreads = getVolume(kernel, NVVMDialect::getMaxntidAttrName());
  signature.requiredThreads =
      getVolume(kernel, NVVMDialect::getReqntidAttrName());
  signature.blocksPerCluster =
      getVolume(kernel, NVVMDialect::getClusterDimAttrName());
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    auto byValue = kernel.getArgAttrOfType<TypeAttr>(
        index, LLVM::LLVMDialect::getByValAttrName());
    uint32_t bytes =
        std::max(getStoreBytes(byValue ? byValue.getValue() : type), 1U);
    uint32_t offset = llvm::alignTo(signature.parameterBytes,
                                    std::min(llvm::bit_floor(bytes), 64U));
    signature.parameters.push_back({offset, bytes});
    signature.parameterBytes = offset + bytes;
  }
  return signature;
}

llvm::Expected<std::unique_ptr<Module>> Module::parse(StringRef source,
                                                      StringRef name) {
  std::unique_ptr<Module> module(new Module());
  Impl &impl = *module->impl;
  impl.context
      .loadDialect<gpu::GPUDialect, LLVM::LLVMDialect, NVVM::NVVMDialect>();
  // An op of another dialect is refused by name when its kernel is compiled.
  impl.context.allowUnregisteredDialects();

  impl.sources->AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(source, name), SMLoc());
  llvm::MemoryBufferRef buffer = *impl.sources->getMemoryBuffer(1);
  if (llvm::Error error = impl.attempt([&] {
        if (!isBytecode(buffer)) {
          auto text = parseSourceFile<ModuleOp>(impl.sources, &impl.context);
          if (!text)
            return failure();
          impl.topLevel.push_back(text.release());
          return success();
        }
        impl.reader.emplace(buffer, impl.config, /*lazyLoad=*/true,
                            impl.sources);
        return impl.reader->readTopLevel(&impl.topLevel, [](Operation *op) {
          return !isa<LLVM::LLVMFuncOp>(op);
        });
      }))
    return error;

  impl.topLevel.walk<WalkOrder::PreOrder>([&](LLVM::LLVMFuncOp function) {
    if ((impl.isUnread(function) || !function.isExternal()) &&
        function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName())) {
      impl.functions.push_back(function);
      impl.signatures.push_back(getSignature(function));
    }
    return WalkResult::skip();
  });
  return module;
}

const Signature *Module::findKernel(StringRef name) const {
  auto found = llvm::find_if(impl->signatures, [&](const Signature &kernel) {
    return kernel.name == name;
  });
  return found == impl->signatures.end() ? nullptr : &*found;
}

static llvm::Expected<std::unique_ptr<llvm::orc::LLJIT>> createJit() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  // Most of a kernel's time goes to the models, which are optimised already.
  host->setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  return llvm::orc::LLJITBuilder()
      .setJITTargetMachineBuilder(std::move(*host))
      .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
      .create();
}

llvm::Expected<const HostKernel &> Module::compile(const Signature &kernel,
                                                   const Gpu &gpu) {
  size_t index = &kernel - impl->signatures.data();
  if (auto found = impl->compiled.find({index, &gpu});
      found != impl->compiled.end())
    return found->second;
  LLVM::LLVMFuncOp source = impl->functions[index];
  if (llvm::Error error = impl->attempt([&] {
        if (impl->isUnread(source) && failed(impl->reader->materialize(source)))
          return failure();
        return source.isExternal() ? source.emitOpError("has no body")
                                   : verify(source);
      }))
    return error;
  if (!impl->jit)
    if (llvm::Error error = createJit().moveInto(impl->jit))
      return error;

  auto context = std::make_unique<llvm::LLVMContext>();
  auto module = std::make_unique<llvm::Module>(kernel.name, *context);
  module->setDataLayout(impl->jit->getDataLayout());
  std::string symbol = ("kernel" + Twine(index) + "." + gpu.name).str();
  Translator translator(*module, gpu, impl->data);
  llvm::Expected<llvm::Function *> function =
      translator.translate(source, kernel, symbol);
  if (!function)
    return function.takeError();
  std::string complaint;
  if (llvm::raw_string_ostream os(complaint); llvm::verifyModule(*module, &os))
    return llvm::createStringError("the simulator made invalid host code of '" +
                                   kernel.name + "': " + complaint);
  // Unoptimised code may give each value a few stack slots of its own.
  size_t stackBytes = size_t{32} * (*function)->getInstructionCount();

  if (llvm::Error error = impl->jit->addIRModule(
          {std::move(module),
           llvm::orc::ThreadSafeContext(std::move(context))}))
    return error;
  llvm::Expected<llvm::orc::ExecutorAddr> address = impl->jit->lookup(symbol);
  if (!address)
    return address.takeError();
  return impl->compiled[{index, &gpu}] =
             HostKernel{kernel.name, address->toPtr<void(const uint8_t *)>(),
                        stackBytes, translator.communicates};
}
