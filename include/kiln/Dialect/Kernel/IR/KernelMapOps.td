//===- KernelMapOps.td - What kernel.experts is cut into ------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELMAPOPS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELMAPOPS_TD

def Kernel_MapOp : Kernel_Op<"map", [AttrSizedOperandSegments, Pure,
    Kernel_Footprint, Kernel_SizeTies,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Internal: the launches of a function, for every expert at once";
  let description = [{
    The function is a dense one, with fusions of its own and a `kernel.mapping`.
    Its static arguments are one expert's part of an input.

    With `ids`, it gets each row once for each of the row's slots, and the result
    is [M, k, C]. The rows of skipped slots are not written. Two more results are
    room for the slots in the order of their experts, and for each expert's
    count. With `counts`, the result is that of `experts`.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee,
                       Variadic<AnyRankedTensor>:$inputs,
                       Optional<Kernel_Indices>:$ids,
                       Optional<Kernel_Int32s>:$counts,
                       DefaultValuedAttr<Kernel_Count, "0">:$first,
                       TypedArrayAttrBase<Kernel_LayoutAttr, "layouts">:$input_layouts,
                       Kernel_LayoutAttr:$layout);
  let results = (outs AnyRankedTensor:$output,
                      Variadic<Kernel_Int32s>:$tables);
  let assemblyFormat = [{
    $callee `(` $inputs `)` (`ids` `(` $ids^ `)`)? (`counts` `(` $counts^ `)`)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::func::FuncOp getFunction();
    /// The ids or the counts.
    ::mlir::Value getChoices() { return getOperands().back(); }
    ::mlir::Value getOrder() { return getTables().front(); }
    /// Each expert's count, and then the counters that the GEMMs' blocks share.
    static constexpr int64_t kCounters = 128;
    ::mlir::Value getTally() { return getTables().back(); }
  }];
}

def Kernel_CombineOp : Kernel_StepOp<"combine"> {
  let summary = "Internal: the weighted sum of each row's slots";
  let description = [{
    Without `ids`, no slot is skipped.
  }];
  let arguments = (ins Kernel_Floats:$slots, Kernel_Floats:$weights,
                       Optional<Kernel_Indices>:$ids, Kernel_Count:$first,
                       Kernel_Count:$experts);
  let results = (outs Kernel_Floats:$output);
}

def Kernel_MappingAttr : Kernel_Attr<"Mapping", "mapping"> {
  let summary = "on a function: how a `kernel.map` runs it";
  let description = [{ `kiln/Schedule/Problem.h` explains the fields. }];
  let parameters = (ins "int64_t":$experts, Kernel_CountParameter<0>:$slots,
      Kernel_CountParameter<0>:$spread, Kernel_CountParameter<0>:$rows,
      Kernel_CountParameter<1>:$divisor);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELMAPOPS_TD
