//===- main.cpp - kernel-opt ----------------------------------------------===//
//
// MLIR's opt driver, made to read programs as the other tools do.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Tool.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

namespace {
/// Finishes the reading, before the passes that were asked for.
struct ReadPass : PassWrapper<ReadPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReadPass)

  explicit ReadPass(llvm::SourceMgr &sources, OpPassManager then = {})
      : sources(sources), then(std::move(then)) {}

  StringRef getName() const override { return "Read"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<kiln::kernel::KernelDialect>();
    then.getDependentDialects(registry);
  }

  void runOnOperation() override {
    kiln::copyArgumentNames(getOperation(), sources);
    // Any other IR is left to the passes, as in every opt tool.
    WalkResult walk = getOperation()->walk([](func::FuncOp function) {
      if (!isPlainEntry(function) && !kiln::isFused(function))
        return WalkResult::advance();
      if (failed(kiln::verifyEntry(function)))
        return WalkResult::interrupt();
      kiln::shortenChains(function);
      return WalkResult::advance();
    });
    if (walk.wasInterrupted() ||
        (!then.empty() && failed(runPipeline(then, getOperation()))))
      signalPassFailure();
  }

  static bool hasPlainOps(func::FuncOp function) {
    return llvm::all_of(function.getOps(), [](Operation &op) {
      return isa<func::ReturnOp>(op) ||
             (op.getNumRegions() == 0 &&
              llvm::is_contained({"kernel", "arith", "math"},
                                 op.getName().getDialectNamespace()));
    });
  }

  static bool isPlainEntry(func::FuncOp function) {
    return function.isPublic() &&
           llvm::any_of(function.getResultTypes(), llvm::IsaPred<TensorType>) &&
           hasPlainOps(function) &&
           llvm::all_of(function.getOps<kiln::kernel::ExpertsOp>(),
                        [](auto op) { return hasPlainOps(op.getFunction()); });
  }

  llvm::SourceMgr &sources;
  OpPassManager then;
};
} // namespace

static llvm::Error run(StringRef input, StringRef output,
                       DialectRegistry &registry, bool &refused) {
  std::unique_ptr<llvm::MemoryBuffer> source;
  if (llvm::Error error = kiln::readSource(input).moveInto(source))
    return error;
  if (llvm::Error error =
          kiln::prepareSource(std::move(source), registry).moveInto(source))
    return error;
  if (source->getBuffer().trim().empty())
    return llvm::createStringError(source->getBufferIdentifier() +
                                   ": the file is empty; write a func.func");
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(source->getBuffer(),
                                           source->getBufferIdentifier()),
      {});

  const MlirOptMainConfig asked = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = asked;
  config.setPassPipelineSetupFn([&](PassManager &pm) -> LogicalResult {
    pm.addPass(std::make_unique<ReadPass>(sources));
    if (failed(asked.setupPassPipeline(pm)))
      return failure();
    // --pass-pipeline replaces the passes that were there, and none can be put
    // before its own.
    if (pm.empty() || !isa<ReadPass>(*pm.begin())) {
      auto read = std::make_unique<ReadPass>(sources, pm);
      pm.clear();
      pm.addPass(std::move(read));
    }
    return success();
  });

  std::string text;
  llvm::raw_string_ostream stream(text);
  refused = failed(MlirOptMain(stream, std::move(source), registry, config));
  if (output == "-")
    llvm::outs() << text;
  else if (!refused)
    return kiln::runtime::writeFile(output,
                                    [&](raw_ostream &file) { file << text; });
  return llvm::Error::success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  kiln::setUpTool("kernel-opt");
  DialectRegistry registry;
  kiln::registerDialects(registry);
  kiln::registerPasses();
  registerPass(kiln::createVerifyProgramPass);
  // The driver makes its own context. This is the first sight of it that comes
  // after its diagnostic handler is in place.
  registry.addExtension(+[](MLIRContext *context, func::FuncDialect *) {
    kiln::addParserHints(*context);
  });

  auto [input, output] =
      registerAndParseCLIOptions(argc, argv, "Kiln's optimizer\n", registry);
  const MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));

  bool refused = false;
  if (llvm::Error error = run(input, output, registry, refused))
    return kiln::refuse(llvm::toString(std::move(error)));
  return refused;
}
