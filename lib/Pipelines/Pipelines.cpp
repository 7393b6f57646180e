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
#include "kiln/Tuning/ApplyTuning.h"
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

void kiln::buildLoweringPipeline(OpPassManager &pm,
                                 const LoweringOptions &options) {
  pm.addPass(createVerifyProgramPass());
  pm.addPass(kernel::createKernelFuse({.target = options.target,
                                       .explain = options.explain,
                                       .merge = options.fuse}));
  if (!options.tuning.empty())
    pm.addPass(tuning::createApplyTuningPass(options.tuning, options.target,
                                             options.explain));
  pm.addPass(kernel::createKernelSchedule(
      {.target = options.target, .explain = options.explain}, options.avoid));
  pm.addPass(createConvertKernelToTile({.target = options.target}));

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
} // namespace

void kiln::registerPasses() {
  kernel::registerKernelPasses();
  tile::registerTilePasses();
  registerDeviceConversionPasses();
  registerLaunchToEmitCPass();
  tuning::registerApplyTuningPass();
  registerCSEPass();
  registerCanonicalizerPass();
  PassPipelineRegistration<PipelineOptions>(
      "kernel-to-nvvm", "The whole lowering, to kernels and their launches",
      [](OpPassManager &pm, const PipelineOptions &options) {
        buildLoweringPipeline(pm, {.target = options.target});
      });
}
