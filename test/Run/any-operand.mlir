// Any operand of any op may be a constant, a broadcast, a transpose or a computed value.
// RUN: kernel-run %s --backend sim --random --rows 5 --check | FileCheck %s --implicit-check-not=FAILED

#col = #kernel.layout<col_major>
!a = tensor<5x256xf8E4M3FN>
!b = tensor<256x32xf8E4M3FN>
!y = tensor<5x32xbf16>
!one = tensor<1x1xf32>

// Scales that span K are made in the epilogue.
// CHECK: constant_scales: out0: ok
func.func @constant_scales(%a: !a, %b: !b {kernel.layout = #col}) -> !y attributes {kernel.max_launches = 1} {
  %s = arith.constant dense<0.25> : !one
  %y = kernel.scaled_matmul %a scale(%s) block(all, all), %b scale(%s) block(all, all) : (!a, !one, !b, !one) -> !y
  return %y : !y
}

// CHECK: computed_scales: out0: ok
!rows = tensor<5x1xf32>
!columns = tensor<1x32xf32>
func.func @computed_scales(%a: !a, %sa: !rows, %b: !b {kernel.layout = #col}, %sb: !one) -> !y
    attributes {kernel.max_launches = 1} {
  %square = arith.mulf %sa, %sa : !rows
  %each = kernel.broadcast %sb : (!one) -> !columns
  %y = kernel.scaled_matmul %a scale(%square) block(1, all), %b scale(%each) block(all, 1)
      : (!a, !rows, !b, !columns) -> !y
  return %y : !y
}

// Those that change along K come from memory.
// CHECK: mixed_scales: out0: ok
func.func @mixed_scales(%a: !a, %sa: tensor<2xf32>, %b: !b {kernel.layout = #col}) -> !y {
  %each = kernel.broadcast %sa : (tensor<2xf32>) -> tensor<5x2xf32>
  %s = arith.constant dense<3.0> : !columns
  %y = kernel.scaled_matmul %a scale(%each) block(1, 128), %b scale(%s) block(all, 1)
      : (!a, tensor<5x2xf32>, !b, !columns) -> !y
  return %y : !y
}

// One constant is a matrix, which needs padding, and then a scale, which does not.
// CHECK-COUNT-2: matrix_and_scale: out{{.}}: ok
!c = tensor<5x2xbf16>
func.func @matrix_and_scale(%w: tensor<2x32xbf16>, %a: !a, %b: !b {kernel.layout = #col}, %sb: !one) -> (!y, !y) {
  %c = arith.constant dense<0.5> : !c
  %y = kernel.matmul %c, %w : (!c, tensor<2x32xbf16>) -> !y
  %z = kernel.scaled_matmul %a scale(%c) block(1, 128), %b scale(%sb) block(all, all) : (!a, !c, !b, !one) -> !y
  return %y, %z : !y, !y
}

// The statistics of a batch are a matrix, and one vector to their norm.
!x = tensor<3x?x32xbf16>
!w = tensor<32xbf16>
!r = tensor<3x?xf32>

// CHECK: turned_statistics: out0: ok
func.func @turned_statistics(%dy: !x, %x: !x, %w: !w, %mean: tensor<?x3xf32>, %rstd: tensor<?xf32>) -> !x {
  %turned = kernel.transpose %mean : (tensor<?x3xf32>) -> !r
  %each = kernel.broadcast %rstd : (tensor<?xf32>) -> !r
  %dx, %dw = kernel.layer_norm_backward %dy, %x, %w, %turned, %each : (!x, !x, !w, !r, !r) -> (!x, !w)
  return %dx : !x
}

// CHECK-COUNT-2: laid_out_statistics: out{{.}}: ok
func.func @laid_out_statistics(%x: !x, %w: !w, %old: !r {kernel.layout = #col}) -> (!x, !r {kernel.layout = #col}) {
  %dx, %dw = kernel.rms_norm_backward %x, %x, %w, %old : (!x, !x, !w, !r) -> (!x, !w)
  %y, %rstd = kernel.rms_norm %x eps(1.0e-6) : (!x) -> (!x, !r)
  return %dx, %rstd : !x, !r
}

// CHECK: statistics_as_scales: out0: ok
func.func @statistics_as_scales(%x: tensor<5x2x32xbf16>, %a: !a, %b: !b {kernel.layout = #col}, %sb: !one) -> !y {
  %n, %rstd = kernel.rms_norm %x eps(1.0e-6) : (tensor<5x2x32xbf16>) -> (tensor<5x2x32xbf16>, tensor<5x2xf32>)
  %y = kernel.scaled_matmul %a scale(%rstd) block(1, 128), %b scale(%sb) block(all, all)
      : (!a, tensor<5x2xf32>, !b, !one) -> !y
  return %y : !y
}
