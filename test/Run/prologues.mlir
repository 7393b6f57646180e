// A GEMM of a few rows does the work of the launches before it. The stand-in driver fails the launch that it is told to.
// DEFINE: %{run} = kernel-run %s --backend sim --random
// RUN: env KILN_SIM_FAIL=cuLaunchKernelEx:2 %{run} --entry same_warps --rows 2 --check | FileCheck %s
// RUN: not env KILN_SIM_FAIL=cuLaunchKernelEx:2 %{run} --entry same_warps --rows 3 2>&1 | FileCheck %s --check-prefix=MADE
// RUN: not env KILN_SIM_FAIL=cuLaunchKernelEx:2 %{run} --entry same_warps --rows 2 --no-fuse 2>&1 | FileCheck %s --check-prefix=MADE
// MADE: cuLaunchKernelEx
// CHECK: ok

// A norm keeps the bits of its own kernel, whichever warps that has. Its statistics would show another order of the sum.
// RUN: kernel-run %s --backend sim --random --rows 2 --entry three_norms --outputs %t.within
// RUN: kernel-run %s --backend sim --random --rows 2 --entry three_norms --outputs %t.apart --no-fuse
// RUN: cmp %t.within %t.apart

// Other blocks may not yet have read what the first would overwrite.
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --kernel-explain -o /dev/null 2>&1 | FileCheck %s --check-prefix=TAKEN
// TAKEN-LABEL: 'same_warps'
// TAKEN:       launch 2 also does the work of launch 1 up to m = 2
// TAKEN-LABEL: 'three_norms'
// TAKEN:       launch 2 also does the work of launch 1 up to m = 2
// TAKEN-NEXT:  launch 4 also does the work of launch 3 up to m = 2
// TAKEN-NEXT:  launch 6 also does the work of launch 5 up to m = 2
// TAKEN-LABEL: 'in_place'
// TAKEN-NOT:   also does
// TAKEN-LABEL: 'long_rows'
// TAKEN:       launch 2 also does the work of launch 1 up to m = 1

#col = #kernel.layout<col_major>
!x = tensor<?x256xbf16>
!q = tensor<?x256xf8E4M3FN>
!s = tensor<?x2xf32>
!w = tensor<256x256xf8E4M3FN>
!sw = tensor<2x2xf32>
!wide = tensor<?x1400xbf16>
!narrow = tensor<?x128xbf16>
!down = tensor<1400x128xbf16>
!stat = tensor<?xf32>

// The sum reaches the epilogue through shared memory too.
func.func @same_warps(%x: !x, %r: !x, %w: !w {kernel.layout = #col}, %sw: !sw {kernel.layout = #col}) -> !x {
  %h = arith.addf %x, %r : !x
  %n = kernel.rms_norm %h eps(1.0e-6) : (!x) -> !x
  %q, %s = kernel.quantize %n block(1, 128) : (!x) -> (!q, !s)
  %p = kernel.scaled_matmul %q scale(%s) block(1, 128), %w scale(%sw) block(128, 128) : (!q, !s, !w, !sw) -> !x
  %y = arith.addf %p, %h : !x
  return %y : !x
}

// Five warps with a ragged end; a cluster, with two rows to a warp; and two sums, one after the other.
func.func @three_norms(%x: !wide, %y: !wide, %z: !wide, %w: !down {kernel.layout = #col})
    -> (!narrow, !stat, !narrow, !stat, !narrow, !stat, !stat) {
  %a, %ra = kernel.rms_norm %x eps(1.0e-6)
      {kernel.schedule = #kernel.tiling<vector = [1, 4], lanes = [1, 32], warps = [1, 5], repeat = [1, 3]>}
      : (!wide) -> (!wide, !stat)
  %pa = kernel.matmul %a, %w : (!wide, !down) -> !narrow
  %b, %rb = kernel.rms_norm %y eps(1.0e-5)
      {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [1, 3], repeat = [1, 2], cluster = [1, 2]>}
      : (!wide) -> (!wide, !stat)
  %pb = kernel.matmul %b, %w : (!wide, !down) -> !narrow
  %c, %mean, %rc = kernel.layer_norm %z eps(1.0e-5)
      {kernel.schedule = #kernel.tiling<vector = [1, 4], lanes = [1, 32], warps = [1, 11]>}
      : (!wide) -> (!wide, !stat, !stat)
  %pc = kernel.matmul %c, %w : (!wide, !down) -> !narrow
  return %pa, %ra, %pb, %rb, %pc, %mean, %rc : !narrow, !stat, !narrow, !stat, !narrow, !stat, !stat
}

func.func @in_place(%x: !wide, %r: !wide, %w: !down {kernel.layout = #col}) -> (!narrow, !wide {kernel.overwrites = "r"}) {
  %h = arith.addf %x, %r : !wide
  %n = kernel.rms_norm %h eps(1.0e-6) : (!wide) -> !wide
  %p = kernel.matmul %n, %w : (!wide, !down) -> !narrow
  return %p, %h : !narrow, !wide
}

!long = tensor<?x6144xbf16>
func.func @long_rows(%x: !long, %w: tensor<6144x128xbf16> {kernel.layout = #col}) -> !narrow {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!long) -> !long
  %p = kernel.matmul %n, %w : (!long, tensor<6144x128xbf16>) -> !narrow
  return %p : !narrow
}
