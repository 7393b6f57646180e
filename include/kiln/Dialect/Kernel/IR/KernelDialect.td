//===- KernelDialect.td - The dialect that users write ---*- tablegen -*-===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD
#define KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD

include "mlir/IR/OpBase.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::kiln::kernel";
  let summary = "Norms, gated MLPs and FP8 quantization on tensors";
  let description = [{
    Every op computes in f32 and rounds once, to its result's type, unless an
    option adds a rounding. "Float" means bf16, f16 or f32, and "FP8" means
    f8E4M3FN or f8E5M2. The last dimension of a tensor holds its columns, and
    all the others fold into its rows.

    Options are `name(value)` clauses or bare flags, in any order. Every op
    ends in a function type.
  }];

  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;

  let extraClassDeclaration = [{
    /// On an argument or a result.
    static constexpr ::llvm::StringLiteral kLayoutAttrName = "kernel.layout";
    static constexpr ::llvm::StringLiteral kNameAttrName = "kernel.name";
    /// On a result.
    static constexpr ::llvm::StringLiteral kOverwritesAttrName =
        "kernel.overwrites";
    /// On a function.
    static constexpr ::llvm::StringLiteral kMaxLaunchesAttrName =
        "kernel.max_launches";
    /// On any op.
    static constexpr ::llvm::StringLiteral kScheduleAttrName =
        "kernel.schedule";
    /// On the module: the version of the format that it is written in.
    static constexpr ::llvm::StringLiteral kVersionAttrName = "kernel.version";
    static constexpr int64_t kVersion = 1;

    // These are internal, and the passes of `--kernel-fuse` write them.

    /// On a function: the last of those passes that ran.
    static constexpr ::llvm::StringLiteral kStepAttrName = "kernel.step";
    /// On an argument or a broadcast: its `?` is ceil(m / divisor).
    static constexpr ::llvm::StringLiteral kDivisorAttrName = "kernel.divisor";
    /// On an op: the layout of each result, should it reach memory.
    static constexpr ::llvm::StringLiteral kLayoutsAttrName = "kernel.layouts";
    /// On a function that a `kernel.map` runs: its #kernel.mapping.
    static constexpr ::llvm::StringLiteral kMappingAttrName = "kernel.mapping";
    /// On an op: the number of its launch.
    static constexpr ::llvm::StringLiteral kLaunchAttrName = "kernel.launch";

  private:
    void registerAttributes();
    void attachElementwiseModels();

  public:
  }];
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELDIALECT_TD
