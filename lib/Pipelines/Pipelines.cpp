//===- Pipelines.cpp - The ordered lists of passes ------------------------===//

#include "kiln/Pipelines/Pipelines.h"

#include "kiln/Conversion/LaunchToEmitC.h"
#include "kiln/Conversion/Passes.h"
#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "kiln/Dialect/Tile/IR/Tile.h"
#include "kiln/Dialect/Tile/Transforms/Passes.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/TuningFile/ApplyTuning.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace kiln;

static void buildFusePipeline(OpPassManager &pm,
                              const LoweringOptions &options) {
  bool explain = options.explain == Explain::All;
  tuning::Passes tuning;
  if (!options.tuning.empty())
    tuning = tuning::createPasses(options.tuning, options.target, explain);
  pm.addPass(createVerifyProgramPass());
  if (tuning.read)
    pm.addPass(std::move(tuning.read));
  kernel::buildFusePipeline(
      pm, {options.target, explain, options.fuse, tuning.hasEntry},
      std::move(tuning.mark));
  if (tuning.apply)
    pm.addPass(std::move(tuning.apply));
}

void kiln::buildLoweringPipeline(OpPassManager &pm,
                                 const LoweringOptions &options) {
  buildFusePipeline(pm, options);
  pm.addPass(kernel::createKernelSchedule(
      {.target = options.target, .explain = options.explain == Explain::All},
      options.avoid));
  if (options.explain != Explain::Nothing)
    pm.addNestedPass<func::FuncOp>(kernel::createKernelExplain(
        {.target = options.target, .prologues = options.fuse}));
  pm.addPass(createConvertKernelToTile(
      {.target = options.target, .prologues = options.fuse}));

  OpPassManager &device = pm.nest<gpu::GPUModuleOp>();
  device.addPass(createCSEPass());
  device.addPass(tile::createTileAllocate());
  device.addPass(createConvertTileToNVVM());
  device.addPass(createCSEPass());
  device.addPass(createConvertThreadToLLVM());
}

void kiln::registerDialects(DialectRegistry &registry) {
  registry.insert<kernel::KernelDialect, launch::LaunchDialect,
                  tile::TileDialect, arith::ArithDialect, emitc::EmitCDialect,
                  func::FuncDialect, gpu::GPUDialect, LLVM::LLVMDialect,
                  math::MathDialect, NVVM::NVVMDialect, scf::SCFDialect>();
}

namespace {
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The GPU to compile for"),
                             llvm::cl::init(LoweringOptions().target)};
};

struct FuseOptions : PassPipelineOptions<FuseOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The GPU to compile for"),
                             llvm::cl::init(LoweringOptions().target)};
  Option<bool> merge{
      *this, "merge", llvm::cl::init(true),
      llvm::cl::desc("If false, every op gets a launch of its own")};
  Option<bool> explain{
      *this, "explain",
      llvm::cl::desc("Give each decision as a remark, with its reason")};
  Option<std::string> tuning{
      *this, "tuning",
      llvm::cl::desc("A tuning file, whose fusions get its schedules")};
};
} // namespace

void kiln::registerPasses() {
  kernel::registerKernelPasses();
  tile::registerTilePasses();
  registerDeviceConversionPasses();
  registerLaunchToEmitCPass();
  tuning::registerApplyTuningPass();
  registerCSEPass();
  registerCanonicalizerPass();
  PassPipelineRegistration<FuseOptions>(
      "kernel-fuse", "Group ops into one kernel.fusion for each launch",
      [](OpPassManager &pm, const FuseOptions &options) {
        buildFusePipeline(
            pm, {.target = options.target,
                 .fuse = options.merge,
                 .explain = options.explain ? Explain::All : Explain::Nothing,
                 .tuning = options.tuning});
      });
  PassPipelineRegistration<PipelineOptions>(
      "kernel-to-nvvm", "The whole lowering, to kernels and their launches",
      [](OpPassManager &pm, const PipelineOptions &options) {
        buildLoweringPipeline(pm, {.target = options.target});
      });
}
