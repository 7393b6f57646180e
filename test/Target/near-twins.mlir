// Fusions that differ in one detail keep kernels of their own.

// RUN: kernel-run %s --entry f --backend sim --random --rows 5 --check
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --convert-kernel-to-tile | grep launch.routine | count 6

!x = tensor<?x64xf32>
#col = #kernel.layout<col_major>

func.func @f(%a: !x, %b: !x, %c: !x, %d: !x {kernel.layout = #col}, %e: !x, %f: !x, %g: !x, %h: !x, %i: !x)
    -> (!x, !x, !x, !x, !x, !x, !x) {
  %0 = kernel.rms_norm %a eps(1.0e-6) : (!x) -> !x
  %same = kernel.rms_norm %b eps(1.0e-6) : (!x) -> !x
  %constant = kernel.rms_norm %c eps(1.0) : (!x) -> !x
  %layout = kernel.rms_norm %d eps(1.0e-6) : (!x) -> !x
  %1 = arith.subf %e, %f : !x
  %operation = arith.mulf %g, %h : !x
  %operands = arith.mulf %i, %i : !x
  return %0, %same, %constant, %layout, %1, %operation, %operands : !x, !x, !x, !x, !x, !x, !x
}

// The first routine would have this name.
func.func @f_0(%a: !x) -> !x {
  %0 = kernel.rms_norm %a eps(1.0e-6) : (!x) -> !x
  return %0 : !x
}
