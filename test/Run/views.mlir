// Kernels read and write parts of wider buffers. Inputs/views.mlir says each of these entries in that way, and must give
// the results that the reference gives here.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: kernel-run %s --backend reference --random --rows 5 --save-case cases
// RUN: kernel-compile %S/Inputs/views.mlir --target sm_90a --simulate --emit=shared -o new
// RUN: cp new/views.so cases && env LD_LIBRARY_PATH=%build/lib/kiln/sim kiln-gpu-suite cases --timeout=600 | FileCheck %s
// CHECK: {{^}}5 passed, 0 failed, 0 skipped

// No slice costs a launch or a copy, unless TMA cannot start at it. The other copy is that of a transposed result.
// RUN: kernel-opt %S/Inputs/views.mlir --kernel-fuse | FileCheck %s --check-prefix=FUSED --implicit-check-not=kernel.copy
// FUSED-LABEL: @unaligned
// FUSED: kernel.copy
// FUSED-LABEL: @copied
// FUSED: kernel.copy
// FUSED-LABEL: @products
// FUSED-COUNT-2: kernel.matmul
// FUSED-NEXT: kernel.join

// RUN: sed 's/from 17/from 24/' %S/Inputs/views.mlir | not kernel-opt 2>&1 | FileCheck %s --check-prefix=PAST
// PAST: error: 'kernel.slice' op must give a fixed run of some of the input's columns
// RUN: sed 's/join %a, %n : (!x, !x)/join %n : (!x)/' %S/Inputs/views.mlir | not kernel-opt 2>&1 | FileCheck %s --check-prefix=FEW
// FEW: error: 'kernel.join' op must give the fixed columns of all its inputs

#col = #kernel.layout<col_major>
!x = tensor<?x64xbf16>
!w = tensor<64x64xbf16>

func.func @rows(%a: !x, %b: !x, %u: tensor<64xf32>, %v: tensor<64xf32>) -> !x {
  %n = arith.negf %b : !x
  %h = kernel.gated_act %a, %n activation(relu) : (!x, !x) -> !x
  %y = kernel.rms_norm %h, %v eps(1.0e-6) : (!x, tensor<64xf32>) -> !x
  return %y : !x
}

!odd = tensor<?x12xbf16>
!column = tensor<?x1xbf16>
func.func @unaligned(%a: !odd, %b: !odd, %c: !column) -> tensor<12x?xbf16> {
  %each = kernel.broadcast %c : (!column) -> !odd
  %sum = arith.addf %b, %each : !odd
  %t = kernel.transpose %sum : (!odd) -> tensor<12x?xbf16>
  return %t : tensor<12x?xbf16>
}

#padded = #kernel.layout<row_major, pad = 8>
func.func @copied(%a: !odd, %b: !odd {kernel.layout = #padded}, %w: tensor<12x64xbf16>) -> !x {
  %p = kernel.matmul %b, %w : (!odd, tensor<12x64xbf16>) -> !x
  return %p : !x
}

func.func @products(%a: !x, %b: !x, %gate: !w, %up: !w) -> !x {
  %g = kernel.matmul %b, %gate : (!x, !w) -> !x
  %u = kernel.matmul %b, %up : (!x, !w) -> !x
  %y = arith.subf %g, %u : !x
  return %y : !x
}

!q = tensor<?x256xf8E4M3FN>
!b = tensor<256x30xf8E4M3FN>
!s = tensor<2x30xf32>
func.func @codes(%a: !q, %sa: tensor<?x2xf32>, %b0: !b {kernel.layout = #col}, %s0: !s, %b1: !b {kernel.layout = #col},
                 %s1: !s) -> tensor<?x30xbf16> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b1 scale(%s1) block(128, 1)
      : (!q, tensor<?x2xf32>, !b, !s) -> tensor<?x30xbf16>
  return %y : tensor<?x30xbf16>
}
