//===- Passes.td - The conversions that make device code ------------------===//

#ifndef KILN_CONVERSION_PASSES_TD
#define KILN_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertKernelToTile : Pass<"convert-kernel-to-tile", "::mlir::ModuleOp"> {
  let summary = "Internal: turn scheduled fusions into kernels and launches";
  let description = [{
    Each schedule of each fusion becomes a `tile.kernel`, and each function a
    `launch.entry` that picks among them.
  }];
  let options = [Option<"target", "target", "std::string", "\"sm_90a\"",
                        "The GPU to compile for">,
                 Option<"prologues", "prologues", "bool", "true",
                        "Let a GEMM of a few rows take in earlier launches">];
  let dependentDialects = ["::kiln::launch::LaunchDialect",
                           "::kiln::tile::TileDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def ConvertTileToNVVM
    : Pass<"convert-tile-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Internal: turn a block's program into a thread's";
  let description = [{
    Each tile becomes the registers that its layout gives one thread. `scf` and
    scalar `arith` remain.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect",
                           "::mlir::scf::SCFDialect"];
}

def ConvertThreadToLLVM
    : Pass<"convert-thread-to-llvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Internal: lower scf and arith in kernels";
  let description = [{
    MLIR's own patterns, kept away from the host's code in the same module.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::cf::ControlFlowDialect"];
}

#endif // KILN_CONVERSION_PASSES_TD
