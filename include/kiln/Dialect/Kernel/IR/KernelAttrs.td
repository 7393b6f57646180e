//===- KernelAttrs.td - Attributes of the kernel dialect -*- tablegen -*-===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELATTRS_TD
#define KILN_DIALECT_KERNEL_IR_KERNELATTRS_TD

include "kiln/Dialect/Kernel/IR/KernelDialect.td"
include "mlir/IR/AttrTypeBase.td"

class Kernel_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<Kernel_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

// Holds one struct of KernelOptions.h, which an op's getter returns directly.
class Kernel_ValueAttr<string name, string attrMnemonic, string struct = name>
    : Kernel_Attr<name, attrMnemonic> {
  let parameters = (ins AttrParameter<"::kiln::kernel::" # struct, "">:$value);
  let returnType = "::kiln::kernel::" # struct;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall =
      "::kiln::kernel::" # name # "Attr::get($_builder.getContext(), $0)";
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Kernel_BlockAttr : Kernel_ValueAttr<"Block", "block"> {
  let summary = "the patch that shares a scale";
  let description = [{ `#kernel.block<1, all>`; ops spell it `block(1, all)`. }];
}

def Kernel_RecipeAttr : Kernel_ValueAttr<"Recipe", "recipe"> {
  let summary = "how an amax becomes a scale and codes";
  let description = [{ `#kernel.recipe<formula(divide) floor(1.0e-10)>` }];
}

def Kernel_ActivationAttr : Kernel_ValueAttr<"Activation", "activation"> {
  let summary = "a gated activation and its options";
  let description = [{ `#kernel.activation<activation(silu) limit(7.0)>` }];
}

def Kernel_LayoutAttr : Kernel_ValueAttr<"Layout", "layout", "BufferLayout"> {
  let summary = "how a matrix argument or result lies in memory";
  let description = [{
    `#kernel.layout<row_major>`, `#kernel.layout<col_major, pad = 4>`,
    `#kernel.layout<row_major, strided>` or `#kernel.layout<row_major, swizzled>`.
  }];
}

include "kiln/Dialect/Kernel/IR/KernelSchedules.td"

#endif // KILN_DIALECT_KERNEL_IR_KERNELATTRS_TD
