//===- KeepWidened.cpp - Honouring tunings of widened weights -------------===//
//
// Release 0.1.0 widened FP8 weights in a launch of their own. A tuning file
// that was made for those launches still applies: its functions keep them.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static bool mayBeOld(func::FuncOp entry) {
  return getLastStep(entry) == FusionStep::Decompose &&
         !entry.getOps<DequantizeOp>().empty() &&
         !entry.getOps<MatmulOp>().empty() && entry.getOps<MapOp>().empty() &&
         llvm::all_of(entry.getArguments(), [](Value argument) {
           return getBufferLayout(argument).arranged == Arranged::No;
         });
}

namespace {
struct KeepWidenedPass : PassWrapper<KeepWidenedPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(KeepWidenedPass)

  explicit KeepWidenedPass(FuseOptions options) : options(std::move(options)) {}

  /// Null if that fails. The passes that follow then say why.
  OwningOpRef<func::FuncOp> outlineCopy(func::FuncOp entry, bool decodes) {
    OpPassManager steps(func::FuncOp::getOperationName());
    if (decodes)
      steps.addPass(createKernelDecodeWeights({options.target}));
    steps.addPass(createKernelAssignLayouts());
    steps.addPass(createKernelGroup(
        {options.target, /*explain=*/false, options.merge}, options.isTuned));
    steps.addPass(createKernelOutline());

    func::FuncOp copy = entry.clone();
    SymbolTable(getOperation()).insert(copy);
    ScopedDiagnosticHandler quiet(&getContext(), [](Diagnostic &) {});
    bool works = succeeded(runPipeline(steps, copy));
    copy->remove();
    OwningOpRef<func::FuncOp> owned(copy);
    return works ? std::move(owned) : nullptr;
  }

  SmallVector<FusionOp> findTuned(func::FuncOp function) const {
    return llvm::filter_to_vector(function.getOps<FusionOp>(), options.isTuned);
  }

  void runOnOperation() override {
    for (func::FuncOp entry : getEntries(getOperation())) {
      if (!mayBeOld(entry))
        continue;
      auto widened = outlineCopy(entry, /*decodes=*/false);
      auto decoded = outlineCopy(entry, /*decodes=*/true);
      if (!widened || !decoded)
        continue;
      SmallVector<FusionOp> tuned = findTuned(*decoded);
      if (findTuned(*widened).size() <= tuned.size() ||
          llvm::any_of(tuned, [](FusionOp fusion) {
            return !fusion.getBody()->getOps<DecodingMatmulOp>().empty();
          }))
        continue;
      widened->setName(entry.getName());
      entry->setAttrs(widened.get()->getAttrDictionary());
      entry.getBody().takeBody(widened->getBody());
    }
  }

  FuseOptions options;
};
} // namespace

std::unique_ptr<Pass> kernel::createKeepWidened(const FuseOptions &options) {
  return std::make_unique<KeepWidenedPass>(options);
}
