//===- KernelInterfaces.td - What an op tells the compiler -*- tablegen -*-===//
//
// No analysis has a list of ops, or a default for those that it does not know.
// The elementwise ops of `arith` and `math` get external models.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_TD
#define KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_TD

include "mlir/IR/OpBase.td"

class Kernel_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::kiln::kernel";
}

def Kernel_SizeTiesOpInterface : Kernel_OpInterface<"SizeTiesOpInterface"> {
  let description = [{
    Every op with a result has this. The meaning of each `?` follows from it,
    and so does `--shape`.
  }];
  let methods = [InterfaceMethod<
      "Says which dimensions are equal, or count the blocks of another.",
      "void", "tieSizes", (ins "::kiln::kernel::SizeTies &":$ties)>];
}

def Kernel_FootprintOpInterface : Kernel_OpInterface<"FootprintOpInterface"> {
  let description = [{
    An op that a kernel computes. This is all that fusion knows about it: there
    is no list of pairs, and ops fuse when one tile holds whole granules of all.
  }];
  let methods = [InterfaceMethod<
      "Says how the operands and results lie over the op's points.",
      "::kiln::kernel::Footprint", "getFootprint">];
}

def Kernel_ViewOpInterface : Kernel_OpInterface<"ViewOpInterface"> {
  let description = [{
    An op that computes nothing: each element of its result is one of its only
    operand's. It dissolves into the addresses of whatever reads it.
  }];
  let methods = [InterfaceMethod<
      "Says where the operand lies, if the result lies at `result`.",
      "::kiln::kernel::Placement", "placeInput",
      (ins "::kiln::kernel::Placement":$result)>];
}

def Kernel_ProductOpInterface : Kernel_OpInterface<"ProductOpInterface"> {
  let description = [{ A GEMM, which the tensor cores compute. }];
  let methods = [
    InterfaceMethod<"The left (0) or the right (1) side.",
        "::kiln::kernel::ProductSide", "getSide", (ins "int":$side)>,
    InterfaceMethod<"Whether partial sums move to f32 after each block of K.",
        "bool", "promotesSums">];
}

defvar Kernel_SizeTies = DeclareOpInterfaceMethods<Kernel_SizeTiesOpInterface>;
defvar Kernel_Footprint = DeclareOpInterfaceMethods<Kernel_FootprintOpInterface>;
defvar Kernel_View = DeclareOpInterfaceMethods<Kernel_ViewOpInterface>;
defvar Kernel_Product = DeclareOpInterfaceMethods<Kernel_ProductOpInterface>;

#endif // KILN_DIALECT_KERNEL_IR_KERNELINTERFACES_TD
