//===- Passes.td - Passes on the kernel dialect ---------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
#define KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar targetOption = Option<"target", "target", "std::string", "\"sm_90a\"",
                             "The GPU to compile for">;
defvar explainOption = Option<"explain", "explain", "bool", "false",
                              "Give each decision as a remark, with its reason">;

class Kernel_FunctionPass<string name>
    : Pass<"kernel-" # name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kiln::kernel::KernelDialect"];
}

// The passes of `--kernel-fuse`, in their order. Each leaves alone a function
// that is past it, and none changes a rounding of the program.

def KernelCheckTarget : Kernel_FunctionPass<"check-target"> {
  let summary = "Internal: refuse what the GPU has no instructions for";
  let options = [targetOption];
}

def KernelRecordSizes : Kernel_FunctionPass<"record-sizes"> {
  let summary = "Internal: write down what each `?` is, in terms of m";
  let description = [{
    An argument or a broadcast whose `?` counts blocks gets a `kernel.divisor`.
    The op that tied it to m may later prove dead.
  }];
}

def KernelDecompose : Kernel_FunctionPass<"decompose"> {
  let summary = "Internal: cut up what no single launch can do";
  let description = [{ Ops whose results nothing needs are dropped. }];
  let options = [targetOption];
}

def KernelMapExperts : Pass<"kernel-map-experts", "::mlir::ModuleOp"> {
  let summary = "Internal: give each kernel.experts a dense function of its own";
  let description = [{
    The op becomes a `kernel.map` of that function, and a `kernel.combine`.
  }];
}

def KernelDecodeWeights : Kernel_FunctionPass<"decode-weights"> {
  let summary = "Internal: move a weight's dequantize into its products";
  let description = [{
    Each becomes a `kernel.decoding_matmul`, where its main loop can decode the
    codes. An arranged argument that is then read in any other way is an error.
  }];
  let options = [targetOption];
}

def KernelAssignLayouts : Kernel_FunctionPass<"assign-layouts"> {
  let summary = "Internal: lay out the results, and the operands of products";
  let description = [{
    Writes `kernel.layouts`, and adds a `kernel.copy` wherever a value needs a
    buffer that no op would write, or a second one.
  }];
}

def KernelGroup : Kernel_FunctionPass<"group"> {
  let summary = "Internal: decide which ops can share a launch";
  let description = [{
    Merges producers into their consumers, and siblings that read one input,
    wherever one tile holds whole granules of them all. Writes `kernel.launch`.
  }];
  let options = [targetOption, explainOption,
                 Option<"merge", "merge", "bool", "true",
                        "If false, every op gets a launch of its own">];
}

def KernelOutline : Kernel_FunctionPass<"outline"> {
  let summary = "Internal: make one kernel.fusion for each launch";
}

def KernelSplit : Kernel_FunctionPass<"split"> {
  let summary = "Internal: take apart the fusions that do not pay";
  let description = [{
    A fusion is cut where the cost model finds its parts clearly faster, unless
    it has written or tuned schedules, or `kernel.max_launches` leaves no room.
  }];
  let options = [targetOption, explainOption];
}

def KernelCountLaunches : Pass<"kernel-count-launches", "::mlir::ModuleOp"> {
  let summary = "Internal: hold entries with maps to their limits on launches";
  let options = [Option<"merge", "merge", "bool", "true",
                        "If false, kernel.max_launches does not apply">];
}

def KernelSchedule : Pass<"kernel-schedule", "::mlir::ModuleOp"> {
  let summary = "Internal: give each fusion its schedules";
  let description = [{
    Written and tuned schedules are checked and kept. Other fusions get the cost
    model's, which is asked once for equal problems.
  }];
  let options = [targetOption, explainOption];
}

def KernelExplain : Kernel_FunctionPass<"explain"> {
  let summary = "Internal: give a table of the scheduled launches as a remark";
  let options = [targetOption,
                 Option<"prologues", "prologues", "bool", "true",
                        "Say which launches a GEMM of a few rows takes in">];
}

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
