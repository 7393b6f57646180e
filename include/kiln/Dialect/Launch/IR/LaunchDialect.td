//===- LaunchDialect.td - The dialect, its types and its attributes -------===//

#ifndef KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD
#define KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Launch_Dialect : Dialect {
  let name = "launch";
  let cppNamespace = "::kiln::launch";
  let summary = "The host side of a compiled program (internal)";
  let description = [{
    This dialect is internal: it may change in any release.

    An entry declares its buffers and says which kernels to launch. The C
    signature, the stub's checks, the workspace, the header and the manifest
    all derive from that one description.

    A kernel's own needs stay on the kernel: threads in `nvvm.maxntid`, blocks
    per cluster in `nvvm.cluster_dim`, and dynamic shared memory in
    `launch.shared_bytes`. `launch.last_resort` marks a kernel that is there to
    be right and not to be fast, so that its spills draw no warning.
    `launch.choices` lists the decisions of the cost model that led to a kernel,
    which can be taken back if it spills.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kSharedBytesAttrName =
        "launch.shared_bytes";
    static constexpr ::llvm::StringLiteral kLastResortAttrName =
        "launch.last_resort";
    static constexpr ::llvm::StringLiteral kChoicesAttrName = "launch.choices";
  }];
}

def Launch_AddressType : TypeDef<Launch_Dialect, "Address"> {
  let mnemonic = "address";
  let summary = "device address";
  let description = "A kernel receives it as `!llvm.ptr<1>`.";
}

def Launch_TensorMapType : TypeDef<Launch_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "tensor map";
  let description = "A kernel receives its 128 bytes by value.";
}

def Launch_Role : I32Enum<"Role", "who provides a buffer", [
    I32EnumCase<"Argument", 0, "argument">,
    I32EnumCase<"Result", 1, "result">,
    I32EnumCase<"Workspace", 2, "workspace">]> {
  let cppNamespace = "::kiln::launch";
}

def Launch_BufferAttr : AttrDef<Launch_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "One tensor in device memory";
  let description = [{
    | Field | Meaning | Default |
    |---|---|---|
    | `divisor` | the type's `?` is ceil(m / divisor) | 1 |
    | `col_major` | the index of the rows is the fastest; rank 2 or 3 | no |
    | `pad` | the leading dimension is rounded up to this multiple | 1 |
    | `strided` | the caller gives the leading dimension | no |
    | `arranged_codes`, `arranged_scales` | a weight in that layout | neither |
    | `align` | bytes to which the kernels need the address aligned | 16 |
    | `leading_align` | bytes of which the leading dimension must be a multiple | 1 |
    | `updates` | a call writes only a small part of this result, which starts as a copy of an argument | no |
    | `overwrites` | the argument whose buffer this result may be given; in the workspace, the earlier buffer whose place this one takes | none |
    | `min_m`, `max_m` | a workspace buffer takes room only for m in this range | any m |

    ```mlir
    #launch.buffer<result "scales" : tensor<?x40xf32>, col_major, pad = 4, align = 4>
    ```
  }];
  let parameters = (ins
    AttrParameter<"::kiln::launch::Buffer", "", "const ::kiln::launch::Buffer &">:$value);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Launch_BufferArrayAttr
    : TypedArrayAttrBase<Launch_BufferAttr, "array of buffers">;

#endif // KILN_DIALECT_LAUNCH_IR_LAUNCHDIALECT_TD
