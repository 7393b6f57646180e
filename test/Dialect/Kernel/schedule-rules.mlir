// Choices that rules make, and not the fitted model.
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule | FileCheck %s

#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!codes = tensor<?x4096xf8E4M3FN>
!scales = tensor<?x4096xf32>

// Above 100 MB, a tile has 16 × 2 × 8 rows of each column.
// CHECK-LABEL: @transposed_bytes
// CHECK: max_m = 8192>, #kernel.tiling<vector = [16, 4], lanes = [2, 16], warps = [8, 1]
func.func @transposed_bytes(%x: !x) -> (!codes {kernel.layout = #col}, !scales) {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (!codes, !scales)
  return %q, %s : !codes, !scales
}

// Without RoPE, this result would be staged.
// CHECK-LABEL: @rotated
// CHECK-NOT: staged
// CHECK: kernel.rope
!rows = tensor<4096x4096xbf16>
!table = tensor<64x128xbf16>
func.func @rotated(%x: !rows, %w: !rows {kernel.layout = #col}, %table: !table, %positions: tensor<4096xi64>) -> !rows {
  %q0 = kernel.matmul %x, %w : (!rows, !rows) -> !rows
  %q = kernel.rope %q0, %table, %positions head(128) : (!rows, !table, tensor<4096xi64>) -> !rows
  return %q : !rows
}
