// With a ptxas that reports spills on request. Those of the kernel for shifted buffers are no fault.
// DEFINE: %{ptxas} = sed -n 's/^#define KILN_CONFIGURED_PTXAS "\(.*\)"/\1/p' %build/lib/Target/Config.h
// DEFINE: %{compile} = kernel-compile --target sm_90a --explain-all --ptxas %S/Inputs/spilling-ptxas.sh -o out
// RUN: rm -rf %t && mkdir %t && cd %t && %{ptxas} > real-ptxas
// RUN: echo nothing > spills && %{compile} %s --strict 2> first.log

// Where the model's choice spills, the next is taken, and only that is explained.
// RUN: grep -o -m 1 '#kernel.tiling<[^>]*>' first.log > choice
// RUN: echo once > spills && %{compile} %s --strict 2> second.log
// RUN: grep -c "remark: 'norm'" second.log | grep -x 1
// RUN: not grep -F -f choice second.log

// If all spill, that is reported once.
// RUN: echo always > spills && %{compile} %s 2>&1 | grep -c 'warning: .* it spills 16 bytes' | grep -x 1

// A written schedule stays, even where it spills.
// RUN: sed 's/eps(1.0e-6)/& {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 2]>}/' %s > written.mlir
// RUN: echo once > spills && not %{compile} written.mlir --strict 2>&1 | grep 'error: .* it spills 16 bytes'

// A kernel that a further attempt leaves as it was is not assembled again.
// RUN: cp %s both.mlir && sed -n 's/@norm/@written/; /^func/,$p' written.mlir >> both.mlir
// RUN: rm assembled && echo always > spills && %{compile} both.mlir 2> both.log
// RUN: grep -c kiln_norm assembled | grep -x 18
// RUN: grep -c kiln_written assembled | grep -x 2

!x = tensor<64x1024xbf16>
func.func @norm(%x: !x) -> !x {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  return %y : !x
}
