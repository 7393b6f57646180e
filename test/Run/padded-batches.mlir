// Only a matrix can be declared with padding. So Kiln pads a batch that a product reads, in its own workspace.
// RUN: kernel-run %s --backend sim --random --rows 5 --check | FileCheck %s --implicit-check-not=FAILED
// RUN: kernel-run %s --backend sim --random --rows 5 --check --target sm_80 --no-fuse --entry hidden

#col = #kernel.layout<col_major>
!x = tensor<2x?x32xbf16>
!up = tensor<32x100xbf16>
!down = tensor<100x32xbf16>

// CHECK: hidden: out0: ok
func.func @hidden(%x: !x, %up: !up {kernel.layout = #col}, %down: !down) -> !x attributes {kernel.max_launches = 2} {
  %y = kernel.gated_mlp %x, %up, %up, %down activation(silu) : (!x, !up, !up, !down) -> !x
  return %y : !x
}

!odd = tensor<2x3x100xbf16>
!y = tensor<2x3x32xbf16>

// CHECK: argument: out0: ok
func.func @argument(%x: !odd, %w: !down) -> !y {
  %y = kernel.matmul %x, %w : (!odd, !down) -> !y
  return %y : !y
}

// CHECK-COUNT-2: result: out{{.}}: ok
func.func @result(%x: !odd, %w: !down) -> (!odd, !y) attributes {kernel.max_launches = 2} {
  %n = arith.negf %x : !odd
  %y = kernel.matmul %n, %w : (!odd, !down) -> !y
  return %n, %y : !odd, !y
}

// CHECK: run_time_depth: out0: ok
func.func @run_time_depth(%x: tensor<2x3x?xbf16>, %w: tensor<?x32xbf16>) -> !y {
  %n = arith.negf %x : tensor<2x3x?xbf16>
  %y = kernel.matmul %n, %w : (tensor<2x3x?xbf16>, tensor<?x32xbf16>) -> !y
  return %y : !y
}

// CHECK: one_column: out0: ok
func.func @one_column(%x: tensor<2x3x1xbf16>, %w: tensor<1x32xbf16>) -> !y {
  %y = kernel.matmul %x, %w : (tensor<2x3x1xbf16>, tensor<1x32xbf16>) -> !y
  return %y : !y
}

// CHECK: codes: out0: ok
!q = tensor<1x2x3x100xf8E4M3FN>
!b = tensor<100x32xf8E4M3FN>
func.func @codes(%x: tensor<1x2x3x100xbf16>, %b: !b {kernel.layout = #kernel.layout<col_major, pad = 16>},
                 %sb: tensor<1x1xf32>) -> tensor<1x2x3x32xbf16> {
  %q, %s = kernel.quantize %x block(1, 128) : (tensor<1x2x3x100xbf16>) -> (!q, tensor<1x2x3x1xf32>)
  %y = kernel.scaled_matmul %q scale(%s) block(1, 128), %b scale(%sb) block(128, 128)
      : (!q, tensor<1x2x3x1xf32>, !b, tensor<1x1xf32>) -> tensor<1x2x3x32xbf16>
  return %y : tensor<1x2x3x32xbf16>
}
