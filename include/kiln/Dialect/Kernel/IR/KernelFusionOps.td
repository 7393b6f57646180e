//===- KernelFusionOps.td - Launch boundaries ------------*- tablegen -*-===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELFUSIONOPS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELFUSIONOPS_TD

def Kernel_Schedule : AnyAttrOf<[Kernel_TilingAttr, Kernel_PipelineAttr]>;

def Kernel_FusionOp : Kernel_Op<"fusion",
    [IsolatedFromAbove, Kernel_SizeTies, Pure,
     SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "The ops of one kernel launch";
  let description = [{
    `--kernel-fuse` makes these. Only the operands and results are in memory.

    | Attribute | Meaning |
    |---|---|
    | `layouts` | how each result lies in memory |
    | `divisor` | the `?` of the largest tensors inside is ceil(m / divisor) |
    | `schedules` | the variants; a call runs the first whose `max_m` it keeps to |
    | `fallback` | the variant for calls whose strides or m rule out wide accesses |
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs,
      TypedArrayAttrBase<Kernel_LayoutAttr, "layouts">:$layouts,
      DefaultValuedAttr<ConfinedAttr<Kernel_Count, [IntPositive]>, "1">:$divisor,
      OptionalAttr<TypedArrayAttrBase<Kernel_Schedule, "schedules">>:$schedules,
      OptionalAttr<Kernel_Schedule>:$fallback);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` attr-dict-with-keyword $bodyRegion
    `:` functional-type($inputs, $outputs)
  }];
  let hasRegionVerifier = 1;
}

def Kernel_YieldOp : Kernel_Op<"yield",
    [HasParent<"FusionOp">, Pure, ReturnLike, Terminator]> {
  let summary = "Internal: the results of a fusion";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let builders = [OpBuilder<(ins), [{ /* No values. */ }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

// The ops below are the steps into which `--kernel-fuse` cuts what no single
// launch can do. They are internal, and may change in any release.

class Kernel_StepOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic,
          !listconcat([Pure, Kernel_Footprint, Kernel_SizeTies], traits)> {
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Kernel_CopyOp : Kernel_StepOp<"copy"> {
  let summary = "Internal: the same values, in a buffer of their own";
  let description = [{ It may also narrow zero points from i8 to ui4. }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$output);
}

def Kernel_PartialAmaxOp : Kernel_StepOp<"partial_amax"> {
  let summary = "Internal: [1, P] values whose largest is the input's amax";
  let arguments = (ins Kernel_Floats:$input);
  let results = (outs Kernel_Singles:$output);
}

def Kernel_QuantizeByOp : Kernel_StepOp<"quantize_by"> {
  let summary = "Internal: tensorwise `quantize`, given a `partial_amax`";
  let arguments = (ins Kernel_Floats:$input, Kernel_Singles:$partials,
                       Kernel_RecipeAttr:$recipe);
  let results = (outs Kernel_AnyCodes:$output, Kernel_Scales:$scales);
}

def Kernel_PartialSumsOp
    : Kernel_StepOp<"partial_sums", [AttrSizedOperandSegments]> {
  let summary = "Internal: a few rows whose sum is that of the input's rows";
  let description = [{
    With `x`, each element is first multiplied by (x − mean)·rstd. A result
    narrower than the input holds each of its rows in several of its own.
  }];
  let arguments = (ins Kernel_Floats:$input, Optional<Kernel_Floats>:$x,
                       Optional<Kernel_Singles>:$rstd,
                       Optional<Kernel_Singles>:$mean,
                       OptionalAttr<Kernel_Count>:$group);
  let results = (outs Kernel_Singles:$output);
}

def Kernel_DecodingMatmulOp : Kernel_StepOp<"decoding_matmul",
    [AttrSizedOperandSegments, Kernel_Product]> {
  let summary = "Internal: a product of a `dequantize`, which its main loop does";
  let description = [{
    For a `matmul`, the weight has the type of `lhs`. For a `scaled_matmul` it
    is f8E4M3FN, and the last two operands and three attributes are that op's.
  }];
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$codes,
                       AnyRankedTensor:$scales, Optional<AnyRankedTensor>:$zero,
                       Optional<Kernel_Floats>:$global,
                       Optional<Kernel_ProductScales>:$lhs_scale,
                       Optional<Kernel_ProductScales>:$rhs_scale,
                       Kernel_BlockAttr:$block,
                       OptionalAttr<Kernel_BlockAttr>:$lhs_block,
                       OptionalAttr<Kernel_BlockAttr>:$rhs_block,
                       UnitAttr:$fast_accum);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    /// A decoder takes this much of K at a time, with one scale.
    static constexpr int64_t kDepthMultiple = 16;
    static bool decodes(::kiln::kernel::Block block);
    ::mlir::Type getWeightType();
  }];
}

// With these two, a kernel addresses a part of a wider buffer.

def Kernel_SliceOp : Kernel_Op<"slice", [Pure, Kernel_SizeTies, Kernel_View]> {
  let summary = "Internal: the input's columns from `first` on";
  let description = [{
    They are read where they lie, so the input is an argument, its transpose,
    or the result of an earlier launch. The result's type says how many there
    are.
  }];
  let arguments = (ins AnyRankedTensor:$input, Kernel_Count:$first);
  let results = (outs AnyRankedTensor:$output);
  let assemblyFormat =
      "$input `from` $first attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Kernel_JoinOp : Kernel_StepOp<"join"> {
  let summary = "Internal: a `concat` that the parts' producers store";
  let description = [{
    Each is stored straight to its columns, so only later launches can read the
    result.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs);
  let results = (outs AnyRankedTensor:$output);
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELFUSIONOPS_TD
