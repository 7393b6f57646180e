//===- KernelExpertOps.td - Mixtures of experts ------------*- tablegen -*-===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELEXPERTOPS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELEXPERTOPS_TD

include "mlir/IR/SymbolInterfaces.td"

def Kernel_RouteOp : Kernel_ProgramOp<"route", [Kernel_Footprint]> {
  let summary = "Chooses each row's experts, and their weights";
  let description = [{
    ```text
    %ids, %p = kernel.route %logits [bias(%b)] top(k) score(softmax | sigmoid | sqrt_softplus)
                   [groups(n, keep)] [normalize] [times(c)]
    ```

    Every step is in f32.

    | Step | Does |
    |---|---|
    | `score` | s is the softmax of a row, the sigmoid of each logit, or √log(1 + exp(logit)) |
    | `bias` | c = s + b. With groups and no bias, c = s. With neither, c is the logit itself |
    | `groups` | cuts the experts into n runs, ranks each by the sum of its two largest c, and drops all but the best `keep` |
    | `top` | the ids are those of the k largest c, largest first. A weight is its id's s, without the bias |
    | `normalize` | divides the weights by their sum plus 10⁻²⁰ |
    | `times` | then multiplies them by a number |

    Ties go to the lower id, or the lower group, and NaN ranks last. A row's ids are distinct and in range, whatever
    its logits hold. As in PyTorch, one NaN or +Inf makes the whole softmax of its row NaN.

    1. The logits are floats of shape [M, E], with any batch dimensions. E is static, and at most 1024.
    2. `%ids` is i32 and `%p` is a float. Both are [M, k], and k is from 1 to 32, and at most E.
    3. b is a float tensor of shape [E].
    4. n divides E into groups of two experts or more, `keep` is from 1 to n, and the kept groups hold k experts.

    ```mlir
    !logits = tensor<?x256xf32>
    func.func @grouped(%logits: !logits, %b: tensor<256xf32>) -> (tensor<?x8xi32>, tensor<?x8xf32>) {
      %ids, %p = kernel.route %logits bias(%b) top(8) score(sigmoid) groups(8, 4) normalize times(2.5)
          : (!logits, tensor<256xf32>) -> (tensor<?x8xi32>, tensor<?x8xf32>)
      return %ids, %p : tensor<?x8xi32>, tensor<?x8xf32>
    }
    ```
  }];
  let arguments = (ins Kernel_Floats:$logits, Optional<Kernel_Floats>:$bias,
                       Kernel_Count:$top, StrAttr:$score,
                       OptionalAttr<DenseI64ArrayAttr>:$groups,
                       UnitAttr:$normalize,
                       DefaultValuedOptionalAttr<Kernel_Number, "1.0f">:$times);
  let results = (outs Kernel_Int32s:$ids, Kernel_Floats:$weights);
  let extraClassDeclaration = [{
    Routing getRouting();
  }];
}

def Kernel_ExpertsOp : Kernel_ProgramOp<"experts",
    [AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Applies a function to each row, with the tensors of the row's experts";
  let description = [{
    ```text
    %y = kernel.experts @f(%x, %w0, %w1, …) ids(%ids) weights(%p) [first(e)]
    %y = kernel.experts @f(%x, %w0, %w1, …) counts(%n)
    ```

    The arguments of `@f` whose first dimension is `?` are rows, and the others are one expert's tensors. The operands
    for those have a leading dimension E. [Experts](experts.md) is the guide.

    With `ids`, y[t] = Σ p[t, j]·f(x[t], expert ids[t, j] − e), over the slots j in order. Each product and each sum is
    IEEE f32, and the total is rounded once. A slot whose expert is not from 0 to E − 1 is skipped, whatever its weight
    holds, and a row with no slot left is 0. An id may repeat within a row.

    With `counts`, the rows and y are slabs of shape [E, M, C], and y[e, t] = f(x[e, t], expert e) for t below n[e].
    A count is clamped to 0..M. The other rows of x may hold anything, and those of y are unspecified.

    1. `@f` is private, and returns one matrix of floats. Its rows are matrices with a static number of columns, and an
       expert's tensors are static. It takes at least one of each.
    2. `@f` keeps rows apart: it does not transpose them, sum over them, or share a computed scale among them. It holds
       no `experts` itself.
    3. E is at most 1024. All row operands and y have the same number of rows, which may be static.
    4. `%ids` is i32 or i64, and `%p` is a float. Both are [M, k], with k at most 32. y is a float of any type.
       e is from 0 to 2²³.
    5. `%n` is i32 of shape [E]. y then has the element type of `@f`'s result.

    ```mlir
    #col = #kernel.layout<col_major>
    !x = tensor<?x256xbf16>
    !w = tensor<256x256xbf16>
    !ws = tensor<8x256x256xbf16>
    func.func private @linear(%x: !x, %w: !w) -> !x {
      %y = kernel.matmul %x, %w : (!x, !w) -> !x
      return %y : !x
    }
    func.func @mix(%x: !x, %w: !ws {kernel.layout = #col}, %ids: tensor<?x2xi64>, %p: tensor<?x2xf32>) -> !x {
      %y = kernel.experts @linear(%x, %w) ids(%ids) weights(%p) : (!x, !ws, tensor<?x2xi64>, tensor<?x2xf32>) -> !x
      return %y : !x
    }
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee,
                       Variadic<Kernel_TensorOf<[AnyType], "a tensor">>:$inputs,
                       Optional<Kernel_Indices>:$ids,
                       Optional<Kernel_Floats>:$weights,
                       Optional<Kernel_Int32s>:$counts,
                       DefaultValuedOptionalAttr<Kernel_Count, "0">:$first);
  let results = (outs Kernel_Floats:$output);
  let extraClassDeclaration = [{
    /// `@f`, which is looked up in the module. Its arguments are in the order of
    /// `getInputs`.
    ::mlir::func::FuncOp getFunction();
    /// Whether an argument of `@f` is rows, and not one expert's tensor.
    static bool isRows(::mlir::Type argument);
    /// The inputs of each kind.
    ::llvm::SmallVector<::mlir::OpOperand *> getRowOperands();
    ::llvm::SmallVector<::mlir::OpOperand *> getExpertOperands();
    /// E.
    int64_t getNumExperts();
    /// k, or 1 with `counts`.
    int64_t getNumSlots();
  }];
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELEXPERTOPS_TD
