//===- Pipelines.cpp - The ordered lists of passes ------------------------===//

#include "kiln/Pipelines/Pipelines.h"

#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

void kiln::buildLoweringPipeline(OpPassManager &pm,
                                 const LoweringOptions &options) {}

void kiln::registerDialects(DialectRegistry &registry) {
  registry.insert<kernel::KernelDialect, launch::LaunchDialect,
                  arith::ArithDialect, emitc::EmitCDialect, func::FuncDialect,
                  gpu::GPUDialect, LLVM::LLVMDialect, math::MathDialect,
                  NVVM::NVVMDialect, scf::SCFDialect>();
}

void kiln::registerPasses() {}
