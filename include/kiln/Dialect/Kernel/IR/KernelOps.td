//===- KernelOps.td - The ops that users write -----------*- tablegen -*-===//
//
// These descriptions are the specification: docs/ops.md is generated from
// them, and the tests compile their examples.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELOPS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELOPS_TD

include "kiln/Dialect/Kernel/IR/KernelAttrs.td"
include "kiln/Dialect/Kernel/IR/KernelInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_ProgramOpTrait : NativeOpTrait<"ProgramOp"> {
  let cppNamespace = "::kiln::kernel";
}

// An op that users write.
class Kernel_ProgramOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, !listconcat(
          [Pure, Kernel_ProgramOpTrait, Kernel_SizeTies], traits)> {
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

class Kernel_TensorOf<list<Type> elements, string text>
    : RankedTensorOf<elements, [], ""> {
  let summary = text;
}
def Kernel_Floats
    : Kernel_TensorOf<[BF16, F16, F32], "a tensor of bf16, f16 or f32">;
def Kernel_Halves : Kernel_TensorOf<[BF16, F16], "a tensor of bf16 or f16">;
def Kernel_Singles : Kernel_TensorOf<[F32], "a tensor of f32">;
def Kernel_Int32s : Kernel_TensorOf<[I32], "a tensor of i32">;
def Kernel_Indices : Kernel_TensorOf<[I32, I64], "a tensor of i32 or i64">;
def Kernel_Codes
    : Kernel_TensorOf<[F8E4M3FN, F8E5M2], "a tensor of f8E4M3FN or f8E5M2">;
def Kernel_AnyCodes
    : Kernel_TensorOf<[F8E4M3FN, F8E5M2, F4E2M1FN, I8, UI<4>],
                      "a tensor of f8E4M3FN, f8E5M2, f4E2M1FN, i8 or ui4">;
def Kernel_IntegerCodes : Kernel_TensorOf<[I8, UI<4>], "a tensor of i8 or ui4">;
def Kernel_Scales
    : Kernel_TensorOf<[BF16, F16, F32, F8E4M3FN, F8E8M0FNU],
                      "a tensor of bf16, f16, f32, f8E4M3FN or f8E8M0FNU">;
def Kernel_ProductScales
    : Kernel_TensorOf<[BF16, F16, F32, F8E8M0FNU],
                      "a tensor of bf16, f16, f32 or f8E8M0FNU">;
def Kernel_Values
    : Kernel_TensorOf<[BF16, F16, F32, F8E4M3FN, F8E5M2, F4E2M1FN, F8E8M0FNU,
                       I8, UI<4>], "a tensor of floats, codes or scales">;
def Kernel_Decoded
    : Kernel_TensorOf<[BF16, F16, F32, F8E4M3FN],
                      "a tensor of bf16, f16, f32 or f8E4M3FN">;
def Kernel_Numbers
    : Kernel_TensorOf<[BF16, F16, F32, F8E4M3FN, F8E5M2],
                      "a tensor of bf16, f16, f32, f8E4M3FN or f8E5M2">;

// An f32 attribute that C++ sees as a float.
def Kernel_Number : FloatAttrBase<F32, "an f32 number"> {
  let returnType = "float";
  let convertFromStorage = "$_self.getValue().convertToFloat()";
  let constBuilderCall = "$_builder.getF32FloatAttr($0)";
}
def Kernel_Count : SignlessIntegerAttrBase<I64, "an integer"> {
  let returnType = "int64_t";
  let convertFromStorage = "$_self.getInt()";
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

def Kernel_RmsNormOp
    : Kernel_ProgramOp<"rms_norm", [AttrSizedOperandSegments, Kernel_Footprint]> {
  let summary = "Divides each row by its root mean square";
  let description = [{
    ```text
    %y[, %rstd] = kernel.rms_norm %x[, %w] [bias(%b)] eps(e) [offset(o)] [group(n)] [round_before_weight]
    ```

    r = 1/sqrt(mean(x²) + e) over each row, and y = x·r·(o + w) + b. `%rstd` is r. The sum is in f32, as in PyTorch,
    so a row whose squares add up to 2¹²⁸ or more has r = 0.

    | Option | Effect |
    |---|---|
    | `offset(o)` | is added to the weight, in f32. Gemma has `offset(1.0)` |
    | `group(n)` | normalises each n columns by themselves, such as attention heads |
    | `round_before_weight` | rounds x·r to x's type first, as Llama does |

    1. x has rank 2 or more, and y has its shape. x, w, b and y are floats of any type.
    2. w and b hold one value for each column or, with `group(n)`, n values that all groups share.
    3. `%rstd` is f32. It has x's shape without the columns or, with `group(n)`, with one column for each group.
    4. e is not negative, n divides the number of columns, and `offset` needs a weight.

    ```mlir
    func.func @gemma_norm(%x: tensor<?x2304xbf16>, %w: tensor<2304xbf16>) -> tensor<?x2304xbf16> {
      %y = kernel.rms_norm %x, %w eps(1.0e-6) offset(1.0)
          : (tensor<?x2304xbf16>, tensor<2304xbf16>) -> tensor<?x2304xbf16>
      return %y : tensor<?x2304xbf16>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Optional<Kernel_Floats>:$weight,
                       Optional<Kernel_Floats>:$bias, Kernel_Number:$eps,
                       DefaultValuedOptionalAttr<Kernel_Number, "0.0f">:$offset,
                       OptionalAttr<Kernel_Count>:$group,
                       UnitAttr:$round_before_weight);
  let results = (outs Kernel_Floats:$output, Optional<Kernel_Singles>:$rstd);
}

def Kernel_LayerNormOp
    : Kernel_ProgramOp<"layer_norm", [AttrSizedOperandSegments,
                                      SameVariadicResultSize, Kernel_Footprint]> {
  let summary = "Centres each row and divides it by its standard deviation";
  let description = [{
    ```text
    %y[, %mean, %rstd] = kernel.layer_norm %x[, %w] [bias(%b)] eps(e)
    ```

    μ = mean(x) over each row, then r = 1/sqrt(mean((x − μ)²) + e), and y = (x − μ)·r·w + b. Both sums are in
    f32, and overflow at 2¹²⁸.

    1. x has rank 2 or more, and y has its shape. x, w, b and y are floats of any type.
    2. w and b hold one value for each column.
    3. `%mean` and `%rstd` come together. They are f32 and have x's shape without the columns.
    4. e is not negative.

    ```mlir
    func.func @layer_norm(%x: tensor<?x768xf16>, %w: tensor<768xf32>, %b: tensor<768xf32>) -> tensor<?x768xf16> {
      %y = kernel.layer_norm %x, %w bias(%b) eps(1.0e-5)
          : (tensor<?x768xf16>, tensor<768xf32>, tensor<768xf32>) -> tensor<?x768xf16>
      return %y : tensor<?x768xf16>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Optional<Kernel_Floats>:$weight,
                       Optional<Kernel_Floats>:$bias, Kernel_Number:$eps);
  let results = (outs Kernel_Floats:$output, Optional<Kernel_Singles>:$mean,
                      Optional<Kernel_Singles>:$rstd);
}

//===----------------------------------------------------------------------===//
// Gated activations
//===----------------------------------------------------------------------===//

def Kernel_GatedActOp : Kernel_ProgramOp<"gated_act", [Kernel_Footprint]> {
  let summary = "Multiplies one tensor by an activation of another";
  let description = [{
    ```text
    %y = kernel.gated_act %gate, %up activation(a) [limit(c)] [alpha(k)] [up_offset(o)] [round_activation]
    ```

    y = act(g)·(u + o). With σ(t) = 1/(1 + exp(−t)):

    | `activation` | act(g) |
    |---|---|
    | `silu` | g·σ(k·g), where k is `alpha`, or 1 |
    | `gelu_tanh` | g·(1 + tanh(√(2/π)·(g + 0.044715·g³)))/2 |
    | `gelu_erf` | g·(1 + erf(g/√2))/2 |
    | `relu` | max(g, 0) |
    | `relu_squared` | max(g, 0)² |
    | `sigmoid` | σ(g) |

    `limit(c)` first takes g = min(g, c) and clamps u to ±c. `round_activation` rounds act(g) to y's type
    before the product, as eager PyTorch does. A NaN stays a NaN through `relu` and `limit`.

    1. `%gate`, `%up` and y have one shape, and are floats of any type.
    2. c is positive, and only `silu` takes `alpha`.

    ```mlir
    !h = tensor<?x2880xbf16>
    func.func @clamped_swiglu(%gate: !h, %up: !h) -> !h {
      %y = kernel.gated_act %gate, %up activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) : (!h, !h) -> !h
      return %y : !h
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$gate, Kernel_Floats:$up,
                       Kernel_ActivationAttr:$activation);
  let results = (outs Kernel_Floats:$output);
}

def Kernel_GatedMlpOp
    : Kernel_ProgramOp<"gated_mlp", [AttrSizedOperandSegments]> {
  let summary = "A gated feed-forward layer";
  let description = [{
    ```text
    %y = kernel.gated_mlp %x, WEIGHT, WEIGHT[, WEIGHT] activation(a) [gated_act's options]
             [activation_block(r, c) [quantize's options] [fast_accum]]
    WEIGHT = %w [scale(%s) block(r, c)]
    ```

    y = `gated_act`(x·w_gate, x·w_up), times w_down if that is given. Each step rounds to x's type.

    A product with an FP8 weight is a `scaled_matmul`. Its left operand is first quantized to f8E4M3FN, in blocks of
    `activation_block` and by `quantize`'s options. Any other product is a `matmul`.

    1. x is [M, K], w_gate and w_up are [K, N], and w_down is [N, D]. y is [M, N] or [M, D], of x's type.
    2. A weight is either FP8, with `scale` and `block`, or of x's type, which is then bf16 or f16.
    3. `activation_block` is given when a weight is FP8. It, `fast_accum` and `quantize`'s options are refused otherwise.
    4. The blocks are ones that `scaled_matmul` takes.

    ```mlir
    !x = tensor<?x576xbf16>
    !w = tensor<576x1536xbf16>
    func.func @mlp(%x: !x, %gate: !w, %up: !w, %down: tensor<1536x576xbf16>) -> !x {
      %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) : (!x, !w, !w, tensor<1536x576xbf16>) -> !x
      return %y : !x
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input,
      Kernel_Numbers:$gate_weight, Optional<Kernel_ProductScales>:$gate_scale,
      Kernel_Numbers:$up_weight, Optional<Kernel_ProductScales>:$up_scale,
      Optional<Kernel_Numbers>:$down_weight,
      Optional<Kernel_ProductScales>:$down_scale,
      OptionalAttr<Kernel_BlockAttr>:$gate_block,
      OptionalAttr<Kernel_BlockAttr>:$up_block,
      OptionalAttr<Kernel_BlockAttr>:$down_block,
      Kernel_ActivationAttr:$activation,
      OptionalAttr<Kernel_BlockAttr>:$activation_block,
      DefaultValuedOptionalAttr<Kernel_RecipeAttr,
                                "::kiln::kernel::Recipe()">:$recipe,
      UnitAttr:$fast_accum);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    ScaledOperand getGate();
    ScaledOperand getUp();
    /// Its `value` is null when there is no third product.
    ScaledOperand getDown();
  }];
}

//===----------------------------------------------------------------------===//
// Quantization
//===----------------------------------------------------------------------===//

def Kernel_QuantizeOp : Kernel_ProgramOp<"quantize", [Kernel_Footprint]> {
  let summary = "Casts to 8 or 4 bits, with a scale for each block";
  let description = [{
    ```text
    %q, %s[, %z] = kernel.quantize %x [global(%g)] block(r, c) [floor(f)] [cap(c)] [formula(…)] [pow2[(RULE)]]
                       [scale_rounding(bf16)] [inverse_max] [min_scale(v)] [inverse_global] [round_steps]
    ```

    The result types choose the [format](formats.md), and `dequantize` of the results is close to x. Let amax be the
    largest |x| of a block, and a = min(max(amax, floor), cap). Unless it is given, the floor is 1.0e-12 with f32 scales
    and 0 with others. F is 448 for f8E4M3FN, 57344 for f8E5M2, 6 for f4E2M1FN, 127.5 for i8 and 7.5 for ui4. Every step
    is IEEE f32, and sat rounds to the nearest even code and saturates. A ui4 code holds its value plus 8.

    | Options, with f32 scales | s | q |
    |---|---|---|
    | `formula(multiply)`, the default | 1/m, where m = F/a | sat(x·m) |
    | `formula(divide)` | a/F | sat(x/s) |
    | `formula(reciprocal)` | a/F | sat(x·(1/s)) |
    | `formula(divide) scale_rounding(bf16)` | a/F, rounded to bf16 | sat(x/s) |

    | Options, with f32 or f8E8M0FNU scales | s | q |
    |---|---|---|
    | `pow2` | a/F, rounded up to a power of two | sat(x/s) |
    | `pow2(floor)`, the MX rule | 2^(⌊log₂ a⌋ − ⌊log₂ F⌋) | sat(x/s) |
    | `pow2(even)`, `pow2(even_e2m1)` | the same, after a is rounded, with ties up, to the precision of q or of f4E2M1FN | sat(x/s) |

    f8E8M0FNU saturates at 2⁻¹²⁷ and 2¹²⁷, and ⌊log₂ Inf⌋ is 128. With scales of bf16, f16 or f8E4M3FN, s is
    max((a/F)/g, `min_scale`), rounded to its type, and g is 1 unless given. A scale of 0 gives the code of 0.

    | Options, with those scales | q | With `inverse_global`, whose operand is G = 1/g, s is from (a/F)·G, and q is |
    |---|---|---|
    | `formula(multiply)`, the default | sat(x·((1/g)/s)) | sat(x·(G/s)) |
    | `formula(divide)` | sat(x/(s·g)) | sat(x/(s/G)) |
    | `formula(reciprocal)` | sat(x·(1/(s·g))) | sat(x·(1/(s·(1/G)))) |

    With `inverse_max`, a·(1/F) takes the place of a/F, or of 1/m, in s. That is how PyTorch divides a CUDA tensor by a
    number. With narrow scales, `scale_rounding(bf16)` rounds a/F before g applies.

    A third result asks for zero points. With lo = min(x, 0) and hi = max(x, 0) over the block, amax is then hi − lo and F
    doubles. z = sat(L − lo/s) and q = sat(x/s + z), where L is −8 or −128, and the formula says how to divide.
    `round_steps` rounds hi − lo, and each quotient and sum in z and q, to x's type, as eager PyTorch does.
    [Formats](formats.md#matching-a-library) lists each library's options.

    A NaN makes the scale of its own block NaN. The block's codes are then 0x7F in FP8, 6 in f4E2M1FN, and the lowest
    integer. Inf follows the formulas, and −0 keeps its sign. A ragged last block holds only real elements.

    1. x is a float tensor of rank 2 or more, and q has its shape.
    2. Each side of the block is 1, 16, 32, 64, 128 or `all`. Opposite a side of 1, it may be any multiple of 32 that
       divides its dimension. With batch dimensions, r is 1.
    3. s has the shape [ceil(R/r), ceil(C/c)], and keeps any batch dimensions. So does z, which is ui4 or i8 and needs
       integer codes. It is in q's own numbers: a zero point of ui4 codes is from 0 to 15 in either type.
    4. floor ≤ cap, with f32 scales 1.0e-30 ≤ floor, and the options are one of the rows above. `pow2` needs float codes.
    5. g is a 1×1 float. It and `min_scale` need scales of bf16, f16 or f8E4M3FN, and `round_steps` needs integer codes.
    6. `block(all, all)` takes neither g nor z.

    ```mlir
    !q = tensor<?x4096xf8E4M3FN>
    func.func @group_quant(%x: tensor<?x4096xbf16>) -> (!q, tensor<?x32xf32>) {
      %q, %s = kernel.quantize %x block(1, 128) formula(divide) floor(1.0e-10)
          : (tensor<?x4096xbf16>) -> (!q, tensor<?x32xf32>)
      return %q, %s : !q, tensor<?x32xf32>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Optional<Kernel_Floats>:$global,
                       Kernel_BlockAttr:$block, Kernel_RecipeAttr:$recipe);
  let results = (outs Kernel_AnyCodes:$output, Kernel_Scales:$scales,
                      Optional<Kernel_IntegerCodes>:$zero);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$codes, "::mlir::Type":$scales,
                   "::mlir::Value":$input, "::kiln::kernel::Block":$block,
                   "::kiln::kernel::Recipe":$recipe), [{
      build($_builder, $_state, codes, scales, ::mlir::Type(), input,
            ::mlir::Value(), block, recipe);
    }]>
  ];
}

def Kernel_QuantizeStaticOp
    : Kernel_ProgramOp<"quantize_static", [Kernel_Footprint]> {
  let summary = "Casts to FP8 with one given scale";
  let description = [{
    ```text
    %q = kernel.quantize_static %x, %scale [formula(reciprocal)]
    ```

    q = sat(x/s) or, with `formula(reciprocal)`, sat(x·(1/s)). sat is as in `quantize`.

    1. x is a float tensor, and q is FP8 of x's shape.
    2. s is a float tensor of shape 1×1.

    ```mlir
    func.func @cast(%x: tensor<?x512xf16>, %scale: tensor<1x1xf32>) -> tensor<?x512xf8E5M2> {
      %q = kernel.quantize_static %x, %scale : (tensor<?x512xf16>, tensor<1x1xf32>) -> tensor<?x512xf8E5M2>
      return %q : tensor<?x512xf8E5M2>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Kernel_Floats:$scale,
                       UnitAttr:$reciprocal);
  let results = (outs Kernel_Codes:$output);
}

def Kernel_DequantizeOp : Kernel_ProgramOp<"dequantize", [Kernel_Footprint]> {
  let summary = "Multiplies codes by their blocks' scales";
  let description = [{
    ```text
    %x = kernel.dequantize %q, %s [zero(%z)] [global(%g)] block(r, c)
    ```

    x = (q − z)·(s·g) in f32, rounded once to x's type. Unless they are given, g is 1, and z is 8 for ui4 codes and 0 for
    others. [Formats](formats.md) lists the usual combinations.

    An x of f8E4M3FN is a weight for [FP8 activations](formats.md#with-fp8-activations). It saturates at ±448, and is NaN
    where s·g is not finite.

    1. q is ui4, i8, f4E2M1FN or FP8, of rank 2 or more. x has its shape, and is a tensor of floats or f8E4M3FN.
    2. s is a tensor of floats, f8E4M3FN or f8E8M0FNU. It and the block are shaped as in `quantize`.
    3. z is ui4 or i8, has the shape of s, and needs integer codes.
    4. g is a 1×1 float.

    ```mlir
    !q = tensor<576x1536xf8E4M3FN>
    func.func @widen(%q: !q, %s: tensor<5x12xbf16>) -> tensor<576x1536xbf16> {
      %x = kernel.dequantize %q, %s block(128, 128) : (!q, tensor<5x12xbf16>) -> tensor<576x1536xbf16>
      return %x : tensor<576x1536xbf16>
    }
    ```
  }];
  // The types of z and g tell them apart. Segment sizes would change the op's
  // bytecode, and the hashes in tuning files.
  let arguments = (ins Kernel_AnyCodes:$input, Kernel_Scales:$scales,
                       Variadic<AnyRankedTensor>:$zero_and_global,
                       Kernel_BlockAttr:$block);
  let results = (outs Kernel_Decoded:$output);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
                   "::mlir::Value":$scales, "::kiln::kernel::Block":$block), [{
      build($_builder, $_state, type, input, scales, ::mlir::ValueRange(),
            block);
    }]>
  ];
  let extraClassDeclaration = [{
    /// Null, or empty, if the op lacks it.
    ::mlir::Value getZero();
    ::mlir::Value getGlobal();
    ::mlir::MutableOperandRange getZeroMutable();
    ::mlir::MutableOperandRange getGlobalMutable();
  }];
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

def Kernel_MatmulOp
    : Kernel_ProgramOp<"matmul", [Kernel_Footprint, Kernel_Product]> {
  let summary = "A matrix product of floats";
  let description = [{
    ```text
    %y = kernel.matmul %a, %b
    ```

    y = a·b, summed in f32 in any order.

    An f32 operand keeps all its bits: it is cut into three terms of bf16, which take a GEMM each, or six if both
    operands are f32. That suits a router's small product. An operand that `arith.extf` has widened is not cut.

    1. a is [M, K], with any batch dimensions, b is [K, N], and y is [M, N].
    2. a and b are floats, but not one bf16 and one f16. y is a float of any type.

    ```mlir
    !w = tensor<1024x3072xbf16>
    func.func @linear(%x: tensor<?x1024xbf16>, %w: !w {kernel.layout = #kernel.layout<col_major>})
        -> tensor<?x3072xbf16> {
      %y = kernel.matmul %x, %w : (tensor<?x1024xbf16>, !w) -> tensor<?x3072xbf16>
      return %y : tensor<?x3072xbf16>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$lhs, Kernel_Floats:$rhs);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    /// Whether an operand is f32, which the tensor cores do not take.
    bool isWide() {
      return getLhs().getType().getElementType().isF32() ||
             getRhs().getType().getElementType().isF32();
    }
  }];
}

def Kernel_ScaledMatmulOp
    : Kernel_ProgramOp<"scaled_matmul", [Kernel_Footprint, Kernel_Product]> {
  let summary = "A matrix product of quantized operands";
  let description = [{
    ```text
    %y = kernel.scaled_matmul %a scale(%sa) block(r, c), %b scale(%sb) block(r, c) [fast_accum]
    ```

    y = (a·sa)·(b·sb). The tensor cores' partial sums move to f32 at least every 128 of K, and the scales may be
    applied to those sums. `fast_accum` leaves the whole sum in the tensor cores, which keep about 13 bits of it.

    1. a is [M, K], with any batch dimensions, b is [K, N], and y is [M, N]. a and b are FP8, and y is a float.
    2. Each block spans 32, 64, 128 or `all` of K, and 1, 32, 64, 128 or `all` of the other dimension.
    3. The scales are floats or f8E8M0FNU, shaped as in `quantize`.
    4. With `fast_accum`, both blocks span `all` of K.

    ```mlir
    #col = #kernel.layout<col_major>
    !a = tensor<?x1024xf8E4M3FN>
    !b = tensor<1024x576xf8E4M3FN>
    func.func @fp8_linear(%a: !a, %sa: tensor<?x8xf32>, %b: !b {kernel.layout = #col},
                          %sb: tensor<8x5xf32> {kernel.layout = #col}) -> tensor<?x576xbf16> {
      %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
          : (!a, tensor<?x8xf32>, !b, tensor<8x5xf32>) -> tensor<?x576xbf16>
      return %y : tensor<?x576xbf16>
    }
    ```
  }];
  let arguments = (ins Kernel_Codes:$lhs, Kernel_ProductScales:$lhs_scale,
                       Kernel_Codes:$rhs, Kernel_ProductScales:$rhs_scale,
                       Kernel_BlockAttr:$lhs_block, Kernel_BlockAttr:$rhs_block,
                       UnitAttr:$fast_accum);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    ScaledOperand getScaledLhs();
    ScaledOperand getScaledRhs();
  }];
}

//===----------------------------------------------------------------------===//
// Shapes and sums
//===----------------------------------------------------------------------===//

def Kernel_TransposeOp : Kernel_ProgramOp<"transpose", [Kernel_View]> {
  let summary = "Swaps rows and columns";
  let description = [{
    ```text
    %y = kernel.transpose %x
    ```

    y[c, r] = x[r, c]. Next to another op, it never takes a launch of its own.

    1. x is [R, C] and y is [C, R], of one type of floats, codes or scales.

    ```mlir
    func.func @flip(%x: tensor<?x256xbf16>) -> tensor<256x?xbf16> {
      %y = kernel.transpose %x : (tensor<?x256xbf16>) -> tensor<256x?xbf16>
      return %y : tensor<256x?xbf16>
    }
    ```
  }];
  let arguments = (ins Kernel_Values:$input);
  let results = (outs Kernel_Values:$output);
}

def Kernel_BroadcastOp : Kernel_ProgramOp<"broadcast", [Kernel_View]> {
  let summary = "Repeats a tensor along the dimensions that it lacks";
  let description = [{
    ```text
    %y = kernel.broadcast %v
    ```

    As in NumPy, the shapes are matched from their last dimensions. So y of [B, S, C] takes a row [C], a column
    [B, S, 1] or a row for each sample [B, 1, C], and y of [M, H, D] takes a value for each head, [H, 1] or [H, D].
    A `?` of y that v lacks is that of y's users.

    1. v is a scalar or a tensor, each of whose sizes is 1 or y's.
    2. v and y have one float type.

    ```mlir
    !x = tensor<?x256xbf16>
    func.func @add_bias(%x: !x, %b: tensor<256xbf16>) -> !x {
      %rows = kernel.broadcast %b : (tensor<256xbf16>) -> !x
      %y = arith.addf %x, %rows : !x
      return %y : !x
    }
    ```
  }];
  let arguments = (ins AnyTypeOf<[BF16, F16, F32, Kernel_Floats],
                       "a scalar or a tensor of bf16, f16 or f32">:$input);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    /// Whether the operand is one row (or a scalar), which all rows repeat.
    bool hasOneRow();
    /// Whether the operand is one column (or a scalar).
    bool hasOneColumn();
    /// Whether the operand has more than one row, but fewer than the result.
    bool hasSeveralRows();
  }];
}

def Kernel_SumRowsOp : Kernel_ProgramOp<"sum_rows", [Kernel_Footprint]> {
  let summary = "Adds up all rows, as for a bias's gradient";
  let description = [{
    ```text
    %y = kernel.sum_rows %x [group(n)]
    ```

    y[c] = Σ x[r, c], summed in f32 in an order that repeats from run to run. The sum of no rows is 0.
    With `group(n)`, each n columns count as a row, as for a bias that the groups of a norm share.

    1. x has rank 2 or more and C columns, and y is [C] or, with `group(n)`, [n]. Both are floats of any type.
    2. n divides C.

    ```mlir
    func.func @bias_gradient(%dy: tensor<?x256xbf16>) -> tensor<256xf32> {
      %db = kernel.sum_rows %dy : (tensor<?x256xbf16>) -> tensor<256xf32>
      return %db : tensor<256xf32>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, OptionalAttr<Kernel_Count>:$group);
  let results = (outs Kernel_Floats:$output);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input), [{
      build($_builder, $_state, type, input, ::mlir::IntegerAttr());
    }]>
  ];
}

//===----------------------------------------------------------------------===//
// Backward passes
//===----------------------------------------------------------------------===//

def Kernel_RmsNormBackwardOp
    : Kernel_ProgramOp<"rms_norm_backward", [Kernel_Footprint]> {
  let summary = "The gradients of `rms_norm`";
  let description = [{
    ```text
    %dx[, %dw] = kernel.rms_norm_backward %dy, %x[, %w], %rstd [offset(o)] [group(n)]
    ```

    With h = x·r and g = dy·(o + w): dx = r·(g − h·mean(g·h)), and dw = Σ dy·h over all rows, and over all groups
    if they share w. Without a weight, g = dy. A bias's gradient is `sum_rows` of dy, with `group(n)` if the groups
    share it.

    The forward op's other options may be copied, and change nothing: r holds `eps`, `bias` is in neither gradient,
    and `round_before_weight` differentiates as the identity.

    1. dy, x and dx have one shape, of rank 2 or more, and are floats of any type.
    2. w, `%rstd`, `offset` and `group` are as in `rms_norm`.
    3. dw needs a weight, has its shape, and is a float of any type.

    ```mlir
    !x = tensor<?x512xbf16>
    func.func @norm_backward(%dy: !x, %x: !x, %w: tensor<512xbf16>, %rstd: tensor<?xf32>) -> (!x, tensor<512xf32>) {
      %dx, %dw = kernel.rms_norm_backward %dy, %x, %w, %rstd
          : (!x, !x, tensor<512xbf16>, tensor<?xf32>) -> (!x, tensor<512xf32>)
      return %dx, %dw : !x, tensor<512xf32>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$output_grad, Kernel_Floats:$input,
                       Optional<Kernel_Floats>:$weight, Kernel_Singles:$rstd,
                       DefaultValuedOptionalAttr<Kernel_Number, "0.0f">:$offset,
                       OptionalAttr<Kernel_Count>:$group);
  let results = (outs Kernel_Floats:$input_grad,
                      Optional<Kernel_Floats>:$weight_grad);
}

def Kernel_LayerNormBackwardOp
    : Kernel_ProgramOp<"layer_norm_backward", [Kernel_Footprint]> {
  let summary = "The gradients of `layer_norm`";
  let description = [{
    ```text
    %dx[, %dw] = kernel.layer_norm_backward %dy, %x[, %w], %mean, %rstd
    ```

    With h = (x − μ)·r and g = dy·w: dx = r·(g − mean(g) − h·mean(g·h)), and dw = Σ dy·h over all rows. Without a
    weight, g = dy. A bias's gradient is `sum_rows` of dy. `eps` and `bias` may be copied from the forward op, and
    change nothing.

    1. dy, x and dx have one shape, of rank 2 or more, and are floats of any type.
    2. w, `%mean` and `%rstd` are as in `layer_norm`.
    3. dw needs a weight, has its shape, and is a float of any type.

    ```mlir
    !x = tensor<?x512xbf16>
    !w = tensor<512xf32>
    !stat = tensor<?xf32>
    func.func @norm_backward(%dy: !x, %x: !x, %w: !w, %mean: !stat, %rstd: !stat) -> (!x, !w) {
      %dx, %dw = kernel.layer_norm_backward %dy, %x, %w, %mean, %rstd : (!x, !x, !w, !stat, !stat) -> (!x, !w)
      return %dx, %dw : !x, !w
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$output_grad, Kernel_Floats:$input,
                       Optional<Kernel_Floats>:$weight, Kernel_Singles:$mean,
                       Kernel_Singles:$rstd);
  let results = (outs Kernel_Floats:$input_grad,
                      Optional<Kernel_Floats>:$weight_grad);
}

def Kernel_GatedActBackwardOp
    : Kernel_ProgramOp<"gated_act_backward", [Kernel_Footprint]> {
  let summary = "The gradients of `gated_act`";
  let description = [{
    ```text
    %dgate, %dup = kernel.gated_act_backward %dy, %gate, %up activation(a) [gated_act's options]
    ```

    With g and u limited as in `gated_act`: dgate = dy·(u + o)·act′(g), and dup = dy·act(g). No finite g
    makes a step overflow unless the result does; dy·(u + o) must fit f32.

    Kinks follow PyTorch. `relu` has slope 0 at 0. dgate is 0 where `%gate` is above the limit and dup is 0 where
    |`%up`| is, but not at the limit itself. The zero is a factor, so a NaN stays a NaN. `round_activation`
    differentiates as the identity and changes nothing.

    1. All operands and results have one shape, and are floats of any type.
    2. The options are as in `gated_act`.

    ```mlir
    !h = tensor<?x1536xbf16>
    func.func @swiglu_backward(%dy: !h, %gate: !h, %up: !h) -> (!h, !h) {
      %dgate, %dup = kernel.gated_act_backward %dy, %gate, %up activation(silu) : (!h, !h, !h) -> (!h, !h)
      return %dgate, %dup : !h, !h
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$output_grad, Kernel_Floats:$gate,
                       Kernel_Floats:$up, Kernel_ActivationAttr:$activation);
  let results = (outs Kernel_Floats:$gate_grad, Kernel_Floats:$up_grad);
}

include "kiln/Dialect/Kernel/IR/KernelExpertOps.td"
include "kiln/Dialect/Kernel/IR/KernelLayerOps.td"
include "kiln/Dialect/Kernel/IR/KernelFusionOps.td"
include "kiln/Dialect/Kernel/IR/KernelMapOps.td"

#endif // KILN_DIALECT_KERNEL_IR_KERNELOPS_TD
