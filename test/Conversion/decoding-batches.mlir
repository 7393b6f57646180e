// wgmma reads its registers while the next weights are decoded. Were a stage a single batch, the next stage would decode
// into those very registers, which only a GPU shows. So even the shortest stage has two.
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --convert-kernel-to-tile | FileCheck %s
// CHECK:          tile.kernel
// CHECK-COUNT-2:  tile.fragment_mma
// CHECK-NOT:      tile.fragment_mma
// CHECK:          tile.mma_wait{{[ (]}}
// CHECK:          tile.kernel
// CHECK-COUNT-2:  tile.fragment_mma
// CHECK-NOT:      tile.fragment_mma
// CHECK:          tile.mma_wait{{[ (]}}

!x = tensor<?x256xbf16>
!q = tensor<256x64xui4>
!s = tensor<2x64xbf16>
!w = tensor<256x64xbf16>

func.func @linear(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major>}, %s: !s) -> tensor<?x64xbf16> {
  %w = kernel.dequantize %q, %s block(128, 1) : (!q, !s) -> !w
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], swapped = true>} : (!x, !w) -> tensor<?x64xbf16>
  return %y : tensor<?x64xbf16>
}

!xq = tensor<?x256xf8E4M3FN>
!wq = tensor<256x64xf8E4M3FN>
!one = tensor<1x1xf32>

func.func @linear_fp8(%x: !xq, %q: !q {kernel.layout = #kernel.layout<col_major>}, %s: !s, %t: !one) -> tensor<?x64xbf16> {
  %w = kernel.dequantize %q, %s block(128, 1) : (!q, !s) -> !wq
  %y = kernel.scaled_matmul %x scale(%t) block(all, all), %w scale(%t) block(all, all) fast_accum
      {kernel.schedule = #kernel.pipeline<tile = [64, 64], swapped = true>} : (!xq, !one, !wq, !one) -> tensor<?x64xbf16>
  return %y : tensor<?x64xbf16>
}
