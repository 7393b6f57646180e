//===- KernelLayerOps.td - Columns, RoPE and the cache ---*- tablegen -*-===//
//
// What a decoder layer needs beside its norms and GEMMs.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELLAYEROPS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELLAYEROPS_TD

def Kernel_Places : Kernel_TensorOf<[I32, I64], "a tensor of i32 or i64">;

//===----------------------------------------------------------------------===//
// Columns
//===----------------------------------------------------------------------===//

def Kernel_SplitOp : Kernel_ProgramOp<"split", [Kernel_Footprint]> {
  let summary = "Cuts a tensor's columns into parts";
  let description = [{
    ```text
    %a, %b, … = kernel.split %x [interleaved]
    ```

    The parts are consecutive runs of columns, as wide as the results' types say. With `interleaved`, the columns are
    dealt out in turn: of n parts, part i gets columns i, i + n, i + 2n and so on.
    [Fusion](fusion.md#split-and-concat) says how a split joins its neighbours' launches.

    1. There are 1 to 32 parts. They have x's element type, and its shape but for the columns. x holds floats or
       quantized codes.
    2. The numbers of columns are static, and the parts' add up to x's. With `interleaved`, they are equal.

    ```mlir
    !h = tensor<?x1536xbf16>
    !w = tensor<576x3072xbf16>
    func.func @joined_swiglu(%x: tensor<?x576xbf16>, %gate_up: !w {kernel.layout = #kernel.layout<col_major>}) -> !h {
      %both = kernel.matmul %x, %gate_up : (tensor<?x576xbf16>, !w) -> tensor<?x3072xbf16>
      %gate, %up = kernel.split %both : (tensor<?x3072xbf16>) -> (!h, !h)
      %y = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
      return %y : !h
    }
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$interleaved);
  let results = (outs Variadic<AnyRankedTensor>:$parts);
}

def Kernel_ConcatOp : Kernel_ProgramOp<"concat", [Kernel_Footprint]> {
  let summary = "Puts tensors side by side";
  let description = [{
    ```text
    %y = kernel.concat %a, %b, …
    ```

    y has a's columns, then b's, and so on. [Fusion](fusion.md#split-and-concat) says how a concat joins its
    neighbours' launches.

    1. There are 1 to 32 parts. They have y's element type, and its shape but for the columns. y holds floats or
       quantized codes.
    2. The numbers of columns are static, and the parts' add up to y's.

    ```mlir
    !a = tensor<?x512xbf16>
    !b = tensor<?x64xbf16>
    func.func @latent_and_key(%latent: !a, %w: tensor<512xbf16>, %key: !b) -> tensor<?x576xbf16> {
      %n = kernel.rms_norm %latent, %w eps(1.0e-6) : (!a, tensor<512xbf16>) -> !a
      %y = kernel.concat %n, %key : (!a, !b) -> tensor<?x576xbf16>
      return %y : tensor<?x576xbf16>
    }
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$parts);
  let results = (outs AnyRankedTensor:$output);
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

def Kernel_ActivationOp : Kernel_ProgramOp<"activation", [Kernel_Footprint]> {
  let summary = "One of `gated_act`'s activations by itself";
  let description = [{
    ```text
    %y = kernel.activation %x kind(a) [alpha(k)]
    ```

    y = act(x), by the table of [`gated_act`](#gated_act).

    1. x and y have one shape, and are floats of any type.
    2. Only `silu` takes `alpha`.

    ```mlir
    !h = tensor<?x3072xbf16>
    func.func @squared_relu(%x: !h) -> !h {
      %y = kernel.activation %x kind(relu_squared) : (!h) -> !h
      return %y : !h
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Kernel_ActivationAttr:$activation);
  let results = (outs Kernel_Floats:$output);
}

def Kernel_ActivationBackwardOp
    : Kernel_ProgramOp<"activation_backward", [Kernel_Footprint]> {
  let summary = "The gradient of `activation`";
  let description = [{
    ```text
    %dx = kernel.activation_backward %dy, %x kind(a) [alpha(k)]
    ```

    dx = dy·act′(x). `relu` has slope 0 at 0, as in PyTorch.

    1. dy, x and dx have one shape, and are floats of any type.
    2. Only `silu` takes `alpha`.

    ```mlir
    !h = tensor<?x3072xbf16>
    func.func @gelu_backward(%dy: !h, %x: !h) -> !h {
      %dx = kernel.activation_backward %dy, %x kind(gelu_erf) : (!h, !h) -> !h
      return %dx : !h
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$output_grad, Kernel_Floats:$input,
                       Kernel_ActivationAttr:$activation);
  let results = (outs Kernel_Floats:$input_grad);
}

//===----------------------------------------------------------------------===//
// Around attention
//===----------------------------------------------------------------------===//

def Kernel_RopeOp : Kernel_ProgramOp<"rope", [Kernel_Footprint]> {
  let summary = "Rotates each head by its token's position";
  let description = [{
    ```text
    %y = kernel.rope %x, %table, %positions head(n) [interleaved] [round_products]
    ```

    A row of the table holds R/2 cosines and then R/2 sines, and each row of x uses the one at its position. Within
    each head of n columns, pair i is columns i and i + R/2 or, with `interleaved`, columns 2i and 2i + 1. The pair
    (a, b) becomes (a·cos − b·sin, b·cos + a·sin), by the ith cosine and sine. The columns from R on are copied.

    | Options | Rounding | As in |
    |---|---|---|
    | none | each product and sum is IEEE f32, and the sum is rounded to y's type | vLLM's CUDA kernel, with a table of x's type |
    | `round_products` | the cosine, the sine and each product are first rounded to y's type | transformers |

    Without the option, and if x and the table both have 16 bits, an FMA adds the product with the cosine. That changes a
    result only where this product would overflow or underflow f32.

    A position outside the table reads nothing outside it, and makes its row's rotated columns NaN.

    1. x has rank 2 or more, and y has its shape. x, y and the table are floats of any type.
    2. n is even, at most 1024, and divides the number of columns.
    3. The table is [P, R], with static sizes. R is even, and at most n.
    4. The positions are i32 or i64, and have x's shape without the columns.

    ```mlir
    !q = tensor<?x576xbf16>
    !table = tensor<8192x64xbf16>
    func.func @rotate(%q: !q, %table: !table, %positions: tensor<?xi64>) -> !q {
      %y = kernel.rope %q, %table, %positions head(64) round_products : (!q, !table, tensor<?xi64>) -> !q
      return %y : !q
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$input, Kernel_Floats:$table,
                       Kernel_Places:$positions, Kernel_Count:$head,
                       UnitAttr:$interleaved, UnitAttr:$round_products);
  let results = (outs Kernel_Floats:$output);
}

def Kernel_CacheWriteOp : Kernel_ProgramOp<"cache_write", [Kernel_Footprint]> {
  let summary = "Writes each token's keys or values to its slot of a paged cache";
  let description = [{
    ```text
    %updated = kernel.cache_write %x[, %v], %cache, %slots [heads_first]
    ```

    A row of x is H heads of D columns, and a page holds P tokens. The row with slot s becomes token s mod P of page
    s / P. All else keeps the cache's values. A row whose slot is −1, or otherwise outside the cache, is skipped. If
    rows share a slot, each element there comes from one of them.

    | Operands | Cache | With `heads_first` | As in |
    |---|---|---|---|
    | `%x` | [pages, P, H, D] | [pages, H, P, D] | each half of vLLM's [2, pages, …] cache, and FlashInfer's pair of caches |
    | `%x, %v` | [pages, 2, P, H, D] | [pages, 2, H, P, D] | FlashInfer's single cache, with keys before values |

    The two columns are those libraries' NHD and HND layouts. For an FP8 cache, write the result of `quantize_static`.

    Mark the result with `kernel.overwrites`, and pass the cache's buffer for it: the kernel then touches only the
    slots. A call that passes another buffer first copies the whole cache there.

    1. x has rank 2 or more and H·D columns, and v has its type. The cache has their element type, and static sizes.
    2. The slots are i32 or i64, and have x's shape without the columns.
    3. The cache is an argument of the entry, and the result, which has its type, is a result of the entry. No other
       op uses either.

    ```mlir
    !k = tensor<?x256xbf16>
    !cache = tensor<64x16x2x128xbf16>
    func.func @store_keys(%k: !k, %cache: !cache, %slots: tensor<?xi64>)
        -> (!cache {kernel.name = "updated", kernel.overwrites = "cache"}) {
      %updated = kernel.cache_write %k, %cache, %slots : (!k, !cache, tensor<?xi64>) -> !cache
      return %updated : !cache
    }
    ```
  }];
  let arguments = (ins Kernel_Numbers:$input, Optional<Kernel_Numbers>:$values,
                       Kernel_Numbers:$cache, Kernel_Places:$slots,
                       UnitAttr:$heads_first);
  let results = (outs Kernel_Numbers:$output);
  let extraClassDeclaration = [{
    /// x, and v if it is there.
    ::mlir::OperandRange getParts() { return getOperands().drop_back(2); }
    int64_t getPages() { return getType().getDimSize(0); }
    int64_t getPageTokens() {
      return getType().getShape().end()[getHeadsFirst() ? -2 : -3];
    }
    int64_t getHeads() {
      return getType().getShape().end()[getHeadsFirst() ? -3 : -2];
    }
    int64_t getHeadSize() { return getType().getShape().back(); }
  }];
}

//===----------------------------------------------------------------------===//
// Internal ops
//===----------------------------------------------------------------------===//

def Kernel_RepeatOp : Kernel_Op<"repeat",
    [Pure, Kernel_SizeTies, Kernel_Footprint]> {
  let summary = "Internal: a `broadcast` whose operand has several rows";
  let description = [{ Each row of the result looks up its row in memory. }];
  let arguments = (ins Kernel_Floats:$input);
  let results = (outs Kernel_Floats:$output);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELLAYEROPS_TD
