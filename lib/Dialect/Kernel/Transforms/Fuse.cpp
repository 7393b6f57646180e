//===- Fuse.cpp - The order of the passes of --kernel-fuse ----------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/Pass/PassManager.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELCHECKTARGET
#define GEN_PASS_DEF_KERNELRECORDSIZES
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

void kernel::buildFusePipeline(OpPassManager &pm, const FuseOptions &options,
                               std::unique_ptr<Pass> beforeSplit) {
  auto add = [&](std::unique_ptr<Pass> pass) {
    pm.addNestedPass<func::FuncOp>(std::move(pass));
  };
  add(createKernelCheckTarget({options.target}));
  add(createKernelRecordSizes());
  add(createKernelDecompose({options.target}));
  pm.addPass(createKernelMapExperts());
  if (options.isTuned)
    pm.addPass(createKeepWidened(options));
  add(createKernelDecodeWeights({options.target}));
  add(createKernelAssignLayouts());
  add(createKernelGroup({options.target, options.explain, options.merge},
                        options.isTuned));
  add(createKernelOutline());
  if (beforeSplit)
    pm.addPass(std::move(beforeSplit));
  add(createKernelSplit({options.target, options.explain}));
  pm.addPass(createKernelCountLaunches({options.merge}));
}

const Gpu *kernel::getTarget(Operation *op, StringRef name) {
  llvm::Expected<const Gpu &> gpu = findGpu(name);
  if (gpu)
    return &*gpu;
  emitError(op->getLoc(), llvm::toString(gpu.takeError()));
  return nullptr;
}

void kernel::eraseDeadOps(func::FuncOp function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

SmallVector<Overwrite> kernel::getOverwrites(func::FuncOp function) {
  SmallVector<Overwrite> overwrites;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (std::optional<unsigned> argument =
            getResultInfo(function, result.getOperandNumber()).overwrites)
      overwrites.push_back({function.getArgument(*argument), result.get()});
  return overwrites;
}

/// What the passes up to `last` leave, and an edit may have undone.
static LogicalResult checkResumable(func::FuncOp function, FusionStep last) {
  for (Operation &op : function.front().without_terminator()) {
    if (!isa<MapOp>(op) && isa<FusionOp>(op) != (last >= FusionStep::Outline))
      return op.emitError(
          "a function that holds fusions can hold nothing else");
    if (last < FusionStep::Decompose || last >= FusionStep::Outline)
      continue;
    if (failed(checkFootprint(&op)))
      return failure();
    if (last < FusionStep::AssignLayouts || isFree(&op))
      continue;
    for (auto [operand, local] :
         llvm::zip(op.getOperands(), getFootprint(&op).operands))
      if (Operation *producer = skipTransposes(operand).value.getDefiningOp();
          !local && producer && isFree(producer))
        return op.emitOpError("needs this operand from memory");
  }
  Operation *terminator = function.front().getTerminator();
  for (Value result : terminator->getOperands())
    if (last >= FusionStep::AssignLayouts && last != FusionStep::Split &&
        (!result.getDefiningOp() || isFree(result.getDefiningOp())))
      return terminator->emitError("each result must be written by a launch");
  return success();
}

LogicalResult
kernel::takeStep(func::FuncOp function, FusionStep step,
                 function_ref<LogicalResult(const Sizes &)> body) {
  FusionStep last = getLastStep(function);
  if (last >= step || function.isExternal())
    return success();
  if (auto next = static_cast<FusionStep>(llvm::to_underlying(last) + 1);
      next != step)
    return emitError(function.getLoc()) << "run --kernel-" << getName(next)
                                        << " before --kernel-" << getName(step);
  if (failed(checkResumable(function, last)))
    return failure();
  FailureOr<Sizes> sizes = Sizes::infer(function);
  if (failed(sizes) || failed(body(*sizes)))
    return failure();
  setLastStep(function, step);
  return success();
}

/// Conversions have a form in software, but the tensor cores' products do not.
static LogicalResult checkTarget(func::FuncOp function, const Gpu &gpu) {
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    if (!gpu.hasFp8 && isa<ScaledMatmulOp, GatedMlpOp>(op) &&
        llvm::any_of(op->getOperandTypes(), isFP8))
      return emitError(op->getLoc())
             << gpu.name << " has no FP8 instructions; compile for sm_89 or "
             << "later, or multiply in bf16, by a kernel.dequantize of the "
                "weights";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct CheckTargetPass : kernel::impl::KernelCheckTargetBase<CheckTargetPass> {
  using KernelCheckTargetBase::KernelCheckTargetBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Gpu *gpu = getTarget(function, target);
    if (!gpu || failed(checkTarget(function, *gpu)) ||
        (getLastStep(function) == FusionStep::Split &&
         failed(checkResumable(function, FusionStep::Split))))
      signalPassFailure();
  }
};

struct RecordSizesPass : kernel::impl::KernelRecordSizesBase<RecordSizesPass> {
  void runOnOperation() override {
    if (failed(takeStep(getOperation(), FusionStep::RecordSizes,
                        [&](const Sizes &sizes) {
                          sizes.record(getOperation());
                          return success();
                        })))
      signalPassFailure();
  }
};
} // namespace
