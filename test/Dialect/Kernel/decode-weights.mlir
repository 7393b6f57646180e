// Which weights a product decodes itself.
// RUN: kernel-opt %s --kernel-fuse | FileCheck %s

#col = #kernel.layout<col_major>
!x = tensor<64x64xbf16>
!q = tensor<64x64xf8E4M3FN>
!s = tensor<2x64xf32>

// A weight that is also a result is written once, and the product does not read that.
// CHECK-LABEL: @shared
// CHECK-DAG: kernel.dequantize
// CHECK-DAG: kernel.decoding_matmul
func.func @shared(%x: !x, %q: !q {kernel.layout = #col}, %s: !s) -> (!x, !x) {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, !s) -> !x
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y, %w : !x, !x
}

// CHECK-LABEL: @row_major
// CHECK: kernel.dequantize
// CHECK: kernel.matmul
func.func @row_major(%x: !x, %q: !q, %s: !s) -> !x {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, !s) -> !x
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// This schedule could be written before products decoded, and keeps its meaning.
// CHECK-LABEL: @scheduled_for_widened
// CHECK: kernel.dequantize
// CHECK: kernel.matmul
func.func @scheduled_for_widened(%x: !x, %q: !q {kernel.layout = #col}, %s: !s) -> !x {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, !s) -> !x
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64]>} : (!x, !x) -> !x
  return %y : !x
}
