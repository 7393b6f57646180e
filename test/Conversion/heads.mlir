// An epilogue with RoPE must be short, or its kernel outgrows the SM's cache of instructions.
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --convert-kernel-to-tile --cse | FileCheck %s

// The positions are loaded before the main loop. The weight, the cosines and the sines follow it together, once for both
// heads, and in 16 bytes.
// CHECK:      tile.kernel @project_0_0
// CHECK:      tile.load {{.*}} tensor<128x1xi64
// CHECK:      tile.mma_wait
// CHECK:      tile.load {{.*}}vector = 8{{.*}} tensor<1x256xbf16
// CHECK-COUNT-2: tile.load_at {{.*}} tensor<128x64xbf16
// CHECK-NEXT: tile.issue_loads

// The lanes trade only the GEMM's result, and what is rounded to bf16 is computed in bf16.
// CHECK:      tile.convert_layout
// CHECK-NOT:  tile.convert_layout
// CHECK-COUNT-3: arith.mulf {{.*}} tensor<128x256xbf16
// CHECK:      arith.addf {{.*}} tensor<128x256xbf16
// CHECK:      tile.store {{.*}}vector = 8

!codes = tensor<?x1024xf8E4M3FN>
!w = tensor<1024x512xf8E4M3FN>
!q = tensor<?x512xbf16>
!table = tensor<64x128xbf16>
func.func @project(%a: !codes, %sa: tensor<?x8xf32>, %w: !w {kernel.layout = #kernel.layout<col_major>},
                   %s: tensor<8x4xf32>, %norm: tensor<128xbf16>, %table: !table, %positions: tensor<?xi64>) -> !q {
  %q0 = kernel.scaled_matmul %a scale(%sa) block(1, 128), %w scale(%s) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2>}
      : (!codes, tensor<?x8xf32>, !w, tensor<8x4xf32>) -> !q
  %q1 = kernel.rms_norm %q0, %norm eps(1.0e-6) group(128) round_before_weight : (!q, tensor<128xbf16>) -> !q
  %q = kernel.rope %q1, %table, %positions head(128) round_products : (!q, !table, tensor<?xi64>) -> !q
  return %q : !q
}

// A thread of a swapped tile has two adjacent rows. Loading their positions together would send any odd m to a fallback.
// CHECK:     tile.kernel @few_0_0
// CHECK-NOT: tile.kernel

!x = tensor<?x64xbf16>
!square = tensor<64x64xbf16>
func.func @few(%x: !x, %w: !square {kernel.layout = #kernel.layout<col_major>}, %table: !square,
               %positions: tensor<?xi64>) -> !x {
  %q0 = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [8, 64], swapped = true>} : (!x, !square) -> !x
  %q = kernel.rope %q0, %table, %positions head(64) : (!x, !square, tensor<?xi64>) -> !x
  return %q : !x
}
