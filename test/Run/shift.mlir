// Buffers that are aligned only as their elements are. The simulator refuses any wider access to them.
// RUN: kernel-run %s --backend sim --random --rows 3 --shift 1 --extra-stride 3420 --in-place --check | FileCheck %s

#view = #kernel.layout<row_major, strided>
!h = tensor<?x3420xbf16>

// CHECK: halves: out0: ok
func.func @halves(%gate: !h {kernel.layout = #view}, %up: !h {kernel.layout = #view}) -> !h {
  %y = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  return %y : !h
}

// A product's buffers move by whole 16 bytes, and so does an argument whose place one of them takes.
// CHECK: product: out0: ok
!x = tensor<?x64xbf16>
func.func @product(%x: !x, %w: tensor<64x64xbf16>) -> (!x {kernel.overwrites = "x"}) {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %y = kernel.matmul %n, %w : (!x, tensor<64x64xbf16>) -> !x
  return %y : !x
}
