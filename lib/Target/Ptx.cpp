//===- Ptx.cpp - One kernel from NVVM to PTX ------------------------------===//

#include "Ptx.h"

#include "Streaming.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/raw_sha1_ostream.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace kiln;
using namespace kiln::target;

static constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";

/// LLVM's defaults are too old for FP8 conversions and for TMA within a block.
static StringRef getFeatures(const Gpu &gpu) {
  return gpu.firstCuda >= 13 ? "+ptx90" : "+ptx88";
}

void target::preparePtxTranslation(MLIRContext &context) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  context.appendDialectRegistry(registry);
  context.loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
}

/// The kernel, and the globals and functions that it reaches.
static SmallVector<Operation *, 0> findReached(LLVM::LLVMFuncOp kernel,
                                               const SymbolTable &symbols) {
  llvm::SetVector<Operation *> reached;
  reached.insert(kernel);
  for (size_t i = 0; i < reached.size(); ++i)
    if (auto uses = SymbolTable::getSymbolUses(reached[i]))
      for (const SymbolTable::SymbolUse &use : *uses)
        if (Operation *symbol =
                symbols.lookup(use.getSymbolRef().getRootReference()))
          reached.insert(symbol);
  return reached.takeVector();
}

std::string target::digestKernel(LLVM::LLVMFuncOp kernel,
                                 const SymbolTable &symbols) {
  llvm::raw_sha1_ostream os;
  os.SetBuffered();
  for (Operation *op : findReached(kernel, symbols))
    op->print(os, OpPrintingFlags().printGenericOpForm().useLocalScope());
  return llvm::toStringRef(os.sha1()).str();
}

/// Turns the NVVM ops that have no intrinsic into inline PTX.
static LogicalResult expandInlinePtx(ModuleOp module) {
  ConversionTarget target(*module.getContext());
  target.addLegalDialect<LLVM::LLVMDialect>();
  RewritePatternSet patterns(module.getContext());
  populateNVVMToLLVMConversionPatterns(patterns);
  return applyPartialConversion(module, target, std::move(patterns));
}

/// libdevice asks how it should behave, and LLVM answers 0 to what it does not
/// know, which would make its division and square root approximate.
static void askForIeeeResults(llvm::Module &module) {
  llvm::Function *reflect = module.getFunction("__nvvm_reflect");
  if (!reflect)
    return;
  for (llvm::User *user : llvm::make_early_inc_range(reflect->users())) {
    auto *call = dyn_cast<llvm::CallInst>(user);
    StringRef question;
    if (!call ||
        !llvm::getConstantStringInfo(
            call->getArgOperand(0)->stripPointerCasts(), question) ||
        !question.starts_with("__CUDA_PREC_"))
      continue;
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), 1));
    call->eraseFromParent();
  }
}

static LogicalResult linkLibdevice(llvm::Module &module, const Ptxas &ptxas,
                                   Location loc) {
  auto needed = llvm::find_if(module, [](const llvm::Function &function) {
    return function.isDeclaration() && function.getName().starts_with("__nv_");
  });
  if (needed == module.end())
    return success();
  auto refuse = [&, name = needed->getName().str()] {
    return emitError(loc) << "the kernel needs " << name
                          << " from libdevice, but ";
  };
  llvm::Expected<std::string> path = ptxas.findLibdevice();
  if (!path)
    return refuse() << toString(path.takeError());
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(*path, problem, module.getContext());
  if (!library)
    return refuse() << "'" << *path
                    << "' cannot be read: " << problem.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto internalize = [](llvm::Module &linked, const llvm::StringSet<> &names) {
    for (StringRef name : names.keys())
      if (llvm::GlobalValue *value = linked.getNamedValue(name);
          value && !value->isDeclaration())
        value->setLinkage(llvm::GlobalValue::InternalLinkage);
  };
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded, internalize))
    return refuse() << "'" << *path << "' does not link";
  askForIeeeResults(module);
  return success();
}

/// Without a handler, LLVM prints an error and ends the process.
static void collectError(const llvm::DiagnosticInfo *info, void *errors) {
  if (info->getSeverity() != llvm::DS_Error)
    return;
  llvm::raw_string_ostream os(*static_cast<std::string *>(errors));
  llvm::DiagnosticPrinterRawOStream printer(os);
  os << "\n";
  info->print(printer);
}

FailureOr<std::string> target::translateToPtx(LLVM::LLVMFuncOp kernel,
                                              const SymbolTable &symbols,
                                              const Gpu &gpu,
                                              const Ptxas &ptxas) {
  Location loc = kernel.getLoc();
  llvm::Triple triple(kTriple);
  std::string errors;
  const llvm::Target *backend =
      llvm::TargetRegistry::lookupTarget(triple, errors);
  if (!backend)
    return emitError(loc, "this LLVM cannot make PTX: ") << errors;
  // The default options never contract a multiply and an add by themselves.
  std::unique_ptr<llvm::TargetMachine> machine(backend->createTargetMachine(
      triple, gpu.name, getFeatures(gpu), llvm::TargetOptions(), std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Aggressive));

  llvm::LLVMContext context;
  context.setDiagnosticHandlerCallBack(collectError, &errors);
  std::unique_ptr<llvm::Module> module;
  {
    OwningOpRef<ModuleOp> extracted = ModuleOp::create(loc);
    for (Operation *op : findReached(kernel, symbols))
      extracted->push_back(op->clone());
    if (failed(expandInlinePtx(*extracted)))
      return failure();
    module = translateModuleToLLVMIR(*extracted, context, kernel.getName());
  }
  if (!module)
    return emitError(loc, "the kernel does not translate to LLVM IR");
  module->setTargetTriple(triple);
  module->setDataLayout(machine->createDataLayout());
  if (failed(linkLibdevice(*module, ptxas, loc)))
    return failure();
  spellStreamingAccesses(*module);
  if (llvm::Error error = makeOptimizingTransformer(
          /*optLevel=*/3, /*sizeLevel=*/0, machine.get())(module.get()))
    return emitError(loc, toString(std::move(error)));

  SmallString<0> ptx;
  {
    llvm::raw_svector_ostream os(ptx);
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, os, nullptr,
                                     llvm::CodeGenFileType::AssemblyFile))
      return emitError(loc, "this LLVM cannot print PTX");
    passes.run(*module);
  }
  if (!errors.empty())
    return emitError(loc, "LLVM cannot compile the kernel for ")
           << gpu.name << ":" << errors;
  return ptx.str().str();
}
