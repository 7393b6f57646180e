//===- Passes.td - Passes on the kernel dialect ---------------------------===//

#ifndef KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
#define KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar targetOption = Option<"target", "target", "std::string", "\"sm_90a\"",
                             "The GPU to compile for">;
defvar explainOption = Option<"explain", "explain", "bool", "false",
                              "Give each decision as a remark, with its reason">;

def KernelFuse : Pass<"kernel-fuse", "::mlir::ModuleOp"> {
  let summary = "Group ops into one kernel.fusion for each launch";
  let description = [{
    Cuts up what no single launch can do, then merges producers into their
    consumers, and siblings that read one input, wherever one tile holds whole
    granules of them all. Every rounding of the program is kept.
  }];
  let options = [targetOption, explainOption,
                 Option<"merge", "merge", "bool", "true",
                        "If false, every op gets a launch of its own">];
  let dependentDialects = ["::kiln::kernel::KernelDialect"];
}

def KernelSchedule : Pass<"kernel-schedule", "::mlir::ModuleOp"> {
  let summary = "Internal: give each fusion its schedules";
  let description = [{
    Written and tuned schedules are checked and kept. Other fusions get the cost
    model's, which is asked once for equal problems.
  }];
  let options = [targetOption, explainOption];
}

#endif // KILN_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
