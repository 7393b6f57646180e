// What fuses, and what must not. The order of the ops shows which fusion holds each.
// RUN: kernel-opt %s --kernel-fuse | grep -v bb0 | FileCheck %s --implicit-check-not=kernel.fusion
// RUN: kernel-opt %s --kernel-fuse=merge=false | FileCheck %s --check-prefix=APART

!x = tensor<?x4096xbf16>
!xt = tensor<4096x?xbf16>
!q = tensor<?x4096xf8E4M3FN>
!qt = tensor<4096x?xf8E4M3FN>
!s = tensor<?x32xf32>
!v = tensor<4096xbf16>
!w = tensor<4096x4096xbf16>

// CHECK-LABEL: @returned_intermediates
// CHECK: kernel.fusion
// CHECK-NEXT: %[[SUM:.*]] = arith.addf
// CHECK-NEXT: %[[Y:.*]] = kernel.rms_norm %[[SUM]]
// CHECK-NEXT: kernel.quantize %[[Y]]
// CHECK-NEXT: kernel.yield %[[SUM]], %[[Y]], %{{.*}}, %scales
// APART-LABEL: @returned_intermediates
// APART-COUNT-3: kernel.fusion
// APART-NOT: kernel.fusion
// APART: return
func.func @returned_intermediates(%x: !x, %r: !x, %w: !v) -> (!x, !x, !q, !s) {
  %sum = arith.addf %x, %r : !x
  %y = kernel.rms_norm %sum, %w eps(1.0e-6) : (!x, !v) -> !x
  %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, !s)
  return %sum, %y, %q, %s : !x, !x, !q, !s
}

// The cast to bf16 is a rounding, so it stays.
// CHECK-LABEL: @own_activation
// CHECK: kernel.fusion
// CHECK-NEXT: math.tanh
// CHECK-NEXT: %[[ROUNDED:.*]] = arith.truncf
// CHECK-NEXT: kernel.quantize %[[ROUNDED]]
func.func @own_activation(%x: tensor<?x4096xf32>) -> (!q, !s) {
  %t = math.tanh %x : tensor<?x4096xf32>
  %y = arith.truncf %t : tensor<?x4096xf32> to !x
  %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

// CHECK-LABEL: @both_orientations
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.gated_act_backward
// CHECK-NEXT: kernel.quantize
// CHECK-NEXT: kernel.transpose
// CHECK-NEXT: kernel.quantize
func.func @both_orientations(%dy: !x, %gate: !x, %up: !x) -> (!q, !s, !qt, tensor<4096x?xf32>) {
  %dgate, %dup = kernel.gated_act_backward %dy, %gate, %up activation(silu) : (!x, !x, !x) -> (!x, !x)
  %q, %s = kernel.quantize %dgate block(1, 128) : (!x) -> (!q, !s)
  %t = kernel.transpose %dgate : (!x) -> !xt
  %qt, %st = kernel.quantize %t block(1, 128) : (!xt) -> (!qt, tensor<4096x?xf32>)
  return %q, %s, %qt, %st : !q, !s, !qt, tensor<4096x?xf32>
}

// CHECK-LABEL: @siblings
// CHECK: kernel.fusion(%arg0)
// CHECK-NEXT: math.exp
// CHECK-NEXT: kernel.rms_norm
func.func @siblings(%x: !x) -> (!x, !x) {
  %a = math.exp %x : !x
  %b = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: @strangers
// CHECK: kernel.fusion(%arg0)
// CHECK: kernel.fusion(%arg1)
func.func @strangers(%x: !x, %w: !w) -> (!x, !w) {
  %a = math.exp %x : !x
  %b = math.exp %w : !w
  return %a, %b : !x, !w
}

// No tile holds 128 whole rows.
// CHECK-LABEL: @norm_then_square_blocks
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.rms_norm
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.quantize
func.func @norm_then_square_blocks(%x: !x) -> (!q, !s) {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %q, %s = kernel.quantize %y block(128, 128) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

// CHECK-LABEL: @norm_then_columnwise
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.rms_norm
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.quantize
func.func @norm_then_columnwise(%x: !x) -> (!q, tensor<1x4096xf32>) {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %q, %s = kernel.quantize %y block(all, 1) : (!x) -> (!q, tensor<1x4096xf32>)
  return %q, %s : !q, tensor<1x4096xf32>
}

// The maxima are taken in the producer, and the cast follows.
// CHECK-LABEL: @norm_then_tensorwise
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.rms_norm
// CHECK-NEXT: kernel.partial_amax
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.quantize_by
func.func @norm_then_tensorwise(%x: !x) -> (!q, tensor<1x1xf32>) {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %q, %s = kernel.quantize %y block(all, all) : (!x) -> (!q, tensor<1x1xf32>)
  return %q, %s : !q, tensor<1x1xf32>
}

// A product's operand comes from memory; what follows it is its epilogue, unless that needs whole rows.
// CHECK-LABEL: @around_a_product
// CHECK: kernel.fusion
// CHECK-NEXT: math.tanh
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.matmul
// CHECK-NEXT: kernel.broadcast
// CHECK-NEXT: arith.addf
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.rms_norm
func.func @around_a_product(%x: !x, %w: !w, %b: !v) -> !x {
  %a = math.tanh %x : !x
  %p = kernel.matmul %a, %w : (!x, !w) -> !x
  %bias = kernel.broadcast %b : (!v) -> !x
  %sum = arith.addf %p, %bias : !x
  %y = kernel.rms_norm %sum eps(1.0e-6) : (!x) -> !x
  return %y : !x
}

// CHECK-LABEL: @gated_mlp
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.matmul
// CHECK-NEXT: kernel.matmul
// CHECK-NEXT: kernel.gated_act
// CHECK-NEXT: kernel.quantize
func.func @gated_mlp(%x: !x, %gate: !w, %up: !w) -> (!q, !s) {
  %h = kernel.gated_mlp %x, %gate, %up activation(relu_squared) : (!x, !w, !w) -> !x
  %q, %s = kernel.quantize %h block(1, 128) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

// The subtraction needs the sum of all rows, so joining its other producer would make a cycle.
// CHECK-LABEL: @no_cycle
// CHECK: kernel.fusion
// CHECK-NEXT: math.exp
// CHECK-NEXT: kernel.partial_sums
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.sum_rows
// CHECK: kernel.fusion
// CHECK: arith.subf
func.func @no_cycle(%x: !x) -> !x {
  %e = math.exp %x : !x
  %sum = kernel.sum_rows %e : (!x) -> !v
  %rows = kernel.broadcast %sum : (!v) -> !x
  %y = arith.subf %e, %rows : !x
  return %y : !x
}
