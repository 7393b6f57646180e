//===- LaunchOps.td - The host-side ops -----------------------------------===//

#ifndef KILN_DIALECT_LAUNCH_IR_LAUNCHOPS_TD
#define KILN_DIALECT_LAUNCH_IR_LAUNCHOPS_TD

include "kiln/Dialect/Launch/IR/LaunchDialect.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Launch_Op<string mnemonic, list<Trait> traits = []>
    : Op<Launch_Dialect, mnemonic, traits>;

def Launch_EntryOp : Launch_Op<"entry", [
    IsolatedFromAbove, NoTerminator, SingleBlock, Symbol,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "One C entry point";
  let description = [{
    Arguments come first, then results, then workspace. The body receives m
    (0 if no argument or result has a `?`) and the number of SMs that the call
    may use. It holds integer `arith` ops, `scf.if` and the ops of this
    dialect, or else nothing but `launch.call` ops. It does not run when every
    result is empty.

    Its products take `flops` + m * `flops_per_row` operations. That goes into
    the manifest, for benchmarks.

    ```mlir
    launch.entry @copy [#launch.buffer<argument "x" : tensor<?x64xf32>>,
                        #launch.buffer<result "y" : tensor<?x64xf32>>] {
    ^bb0(%m: i64, %sms: i64):
      %x = launch.address 0
      %y = launch.address 1
      launch.kernel @kernels::@copy grid(%m) (%x, %y : !launch.address, !launch.address)
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Launch_BufferArrayAttr:$buffers,
    DefaultValuedOptionalAttr<I64Attr, "0">:$flops,
    DefaultValuedOptionalAttr<I64Attr, "0">:$flops_per_row);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$sym_name $buffers attr-dict-with-keyword $bodyRegion";
  let skipDefaultBuilders = 1;
  let builders = [
    OpBuilder<(ins "::llvm::StringRef":$name, "::llvm::ArrayRef<Buffer>":$buffers)>];
  let extraClassDeclaration = [{
    ::mlir::Value getM() { return getBody()->getArgument(0); }
    ::mlir::Value getSms() { return getBody()->getArgument(1); }
    const Buffer &getBuffer(unsigned index) {
      return ::llvm::cast<BufferAttr>(getBuffers()[index]).getValue();
    }
    ::llvm::SmallVector<Buffer> getBufferList();
  }];
  let hasVerifier = 1;
}

def Launch_RoutineOp : Launch_Op<"routine", [
    IsolatedFromAbove, NoTerminator, SingleBlock, Symbol,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "Host code that entries share";
  let description = [{
    Its body is like an entry's, but numbers the buffers that a call passes.

    ```mlir
    launch.routine @copy buffers(2) {
    ^bb0(%m: i64, %sms: i64):
      %x = launch.address 0
      %y = launch.address 1
      launch.kernel @kernels::@copy grid(%m) (%x, %y : !launch.address, !launch.address)
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I32Attr:$buffer_count);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $sym_name `buffers` `(` $buffer_count `)` attr-dict-with-keyword $bodyRegion
  }];
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "unsigned":$bufferCount)>];
  let extraClassDeclaration = [{
    ::mlir::Value getM() { return getBody()->getArgument(0); }
    ::mlir::Value getSms() { return getBody()->getArgument(1); }
  }];
  let hasVerifier = 1;
}

def Launch_CallOp : Launch_Op<"call",
    [HasParent<"EntryOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a routine on some of the entry's buffers";
  let description = [{
    ```mlir
    launch.call @copy [0, 3]
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, DenseI32ArrayAttr:$buffers);
  let assemblyFormat = "$callee $buffers attr-dict";
  let hasVerifier = 1;
}

def Launch_AddressOp : Launch_Op<"address", [Pure]> {
  let summary = "The address of a buffer of the entry or the routine";
  let description = "With an offset, that of a byte inside it.";
  let arguments = (ins I32Attr:$buffer, Optional<I64>:$offset);
  let results = (outs Launch_AddressType:$result);
  let assemblyFormat = "$buffer (`offset` $offset^)? attr-dict";
  let hasVerifier = 1;
}

def Launch_LeadingDimensionOp : Launch_Op<"leading_dimension", [Pure]> {
  let summary = "Elements from one row to the next, or column if `col_major`";
  let arguments = (ins I32Attr:$buffer);
  let results = (outs I64:$result);
  let assemblyFormat = "$buffer attr-dict";
  let hasVerifier = 1;
}

def Launch_IsAlignedOp : Launch_Op<"is_aligned", [Pure]> {
  let summary = "Whether a buffer's address is a multiple of so many bytes";
  let description = [{
    It says nothing of the leading dimension.

    ```mlir
    %wide = launch.is_aligned 1 to 16
    ```
  }];
  let arguments = (ins I32Attr:$buffer, I32Attr:$bytes);
  let results = (outs I1:$result);
  let assemblyFormat = "$buffer `to` $bytes attr-dict";
  let hasVerifier = 1;
}

def Launch_PreserveOp : Launch_Op<"preserve"> {
  let summary = "Has a result start with an argument's contents";
  let description = [{
    Both are packed, and of one size. Unless the caller passes one buffer for
    both, the call copies the argument before its first launch.

    ```mlir
    launch.preserve 1 in 3
    ```
  }];
  let arguments = (ins I32Attr:$argument, I32Attr:$result);
  let assemblyFormat = "$argument `in` $result attr-dict";
  let hasVerifier = 1;
}

// Not Pure: an empty tensor cannot be encoded, so the op must stay in its branch.
def Launch_TensorMapOp : Launch_Op<"tensor_map", [NoMemoryEffect]> {
  let summary = "Describes a matrix to the tensor memory accelerator";
  let description = [{
    Extents and the box are in elements, the inner one first; `stride`,
    `swizzle` and `l2_promotion` are in bytes. Reads outside the extents give
    zeros. If an extent is 0 nothing is encoded, and no kernel may use the map.
    With `layers`, it describes a stack of that many matrices, whose distance is
    `layer_stride` bytes, and takes a third coordinate.

    ```mlir
    %map = launch.tensor_map %a extents(%k, %m) stride(%bytes)
        {box = array<i32: 64, 128>, element_type = bf16, swizzle = 128 : i32}
    ```
  }];
  let arguments = (ins Launch_AddressType:$address, I64:$inner, I64:$outer,
    I64:$stride, TypeAttr:$element_type,
    ConfinedAttr<DenseI32ArrayAttr, [DenseArrayCount<2>]>:$box,
    DefaultValuedAttr<I32Attr, "0">:$swizzle,
    DefaultValuedAttr<I32Attr, "0">:$l2_promotion,
    Optional<I64>:$layer_stride, DefaultValuedAttr<I32Attr, "0">:$layers);
  let results = (outs Launch_TensorMapType:$result);
  let assemblyFormat = [{
    $address `extents` `(` $inner `,` $outer `)` `stride` `(` $stride (`,` $layer_stride^)? `)`
    attr-dict
  }];
  let hasVerifier = 1;
}

def Launch_KernelOp : Launch_Op<"kernel",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Launches a kernel on a one-dimensional grid";
  let description = [{
    A grid of 0 blocks launches nothing. With `dependent` the kernel may start
    before the previous launch of the same call has finished. A call's first
    launch follows the caller's work, and may start early only under
    `KILN_DEPENDENT_LAUNCH`. Both need a target that has dependent launch. With
    `replaces_next` it does the next launch's work too, and that one is not made.
    The same goes for the `replaces_previous` launches before it, which may
    still be made: it must give the same results after them as without them.
  }];
  let arguments = (ins SymbolRefAttr:$callee, I64:$grid,
    Variadic<AnyTypeOf<[Launch_AddressType, Launch_TensorMapType, I64, I32]>>:$args,
    UnitAttr:$dependent, UnitAttr:$replaces_next,
    OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$replaces_previous);
  let assemblyFormat = [{
    $callee (`dependent` $dependent^)? `grid` `(` $grid `)`
    ` ` `(` ($args^ `:` type($args))? `)` attr-dict
  }];
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_LAUNCH_IR_LAUNCHOPS_TD
