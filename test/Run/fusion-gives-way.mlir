// What compiles unfused compiles fused: a merge gives way to what the program demands, and the other merges stay.
// RUN: kernel-run %s --backend sim --random --rows 5 --in-place --check | FileCheck %s --implicit-check-not=FAILED
// RUN: kernel-opt %s --kernel-fuse=explain=true --verify-diagnostics -o %t

!x = tensor<5x128xbf16>
!w = tensor<128x128xbf16>
!v = tensor<128xf32>

// CHECK: accumulate: out0: ok
func.func @accumulate(%dy: tensor<?x128xbf16>, %sum: !v) -> (!v {kernel.overwrites = "sum"}) {
  // expected-remark @below {{not complete until its launch ends}}
  %s = kernel.sum_rows %dy : (tensor<?x128xbf16>) -> !v
  // expected-remark @below {{could not overwrite its argument, because its elements are read by other threads}}
  %n = arith.addf %s, %sum : !v
  return %n : !v
}

// CHECK: residual: out0: ok
func.func @residual(%x: !x, %w: !w) -> (!x {kernel.overwrites = "x"}) {
  %p = kernel.matmul %x, %w : (!x, !w) -> !x
  // expected-remark @below {{arith.negf fuses with its producer kernel.matmul}}
  %n = arith.negf %p : !x
  // expected-remark @below {{could not overwrite its argument, because every tile of this product reads it}}
  %y = arith.addf %x, %n : !x
  return %y : !x
}

// CHECK-COUNT-2: turned: out{{.}}: ok
func.func @turned(%x: !w, %y: !w) -> (!w, !w {kernel.overwrites = "x"}) {
  %t = kernel.transpose %x : (!w) -> !w
  %sum = arith.addf %t, %y : !w
  // expected-remark @below {{could not overwrite its argument, because its elements are read by other threads}}
  %product = arith.mulf %sum, %x : !w
  return %sum, %product : !w, !w
}

// Fused with its producer, the last op would overwrite what the product has yet to read.
// CHECK-COUNT-2: read_later: out{{.}}: ok
func.func @read_later(%x: !x, %r: !x, %w: !w) -> (!x, !x {kernel.overwrites = "r"}) {
  %n = arith.negf %x : !x
  // expected-remark @below {{compute its operand again}}
  %p = kernel.matmul %n, %w : (!x, !w) -> !x
  // expected-remark @below {{arith.addf fuses with its producer kernel.matmul}}
  %sum = arith.addf %p, %r : !x
  // expected-remark @below {{another launch must run between them}}
  %square = arith.mulf %n, %n : !x
  return %sum, %square : !x, !x
}

// CHECK: two_schedules: out0: ok
func.func @two_schedules(%x: !x) -> !x {
  %y = arith.negf %x {kernel.schedule = #kernel.tiling<lanes = [1, 32]>} : !x
  // expected-remark @below {{each has a kernel.schedule of its own}}
  %z = math.absf %y {kernel.schedule = #kernel.tiling<lanes = [2, 16]>} : !x
  return %z : !x
}

// CHECK: own_schedule: out0: ok
func.func @own_schedule(%x: !x, %w: !w) -> tensor<5x4xf32> {
  %p = kernel.matmul %x, %w : (!x, !w) -> !x
  // expected-remark @below {{the written schedule would be illegal: a fusion with products takes a #kernel.pipeline}}
  %n = arith.negf %p {kernel.schedule = #kernel.tiling<lanes = [2, 16]>} : !x
  // expected-remark @below {{the written schedule would be illegal: a tile of 2×16 does not hold a block of 1×32}}
  %q, %s = kernel.quantize %n block(1, 32) : (!x) -> (tensor<5x128xf8E4M3FN>, tensor<5x4xf32>)
  return %s : tensor<5x4xf32>
}

// CHECK: laid_out: out0: ok
!r = tensor<2x5xf32>
func.func @laid_out(%x: tensor<2x5x128xbf16>) -> (!r {kernel.layout = #kernel.layout<col_major>}) {
  %y, %rstd = kernel.rms_norm %x eps(1.0e-6) : (tensor<2x5x128xbf16>) -> (tensor<2x5x128xbf16>, !r)
  // expected-remark @below {{the statistics of a batch must be packed row by row}}
  %n = arith.negf %rstd : !r
  return %n : !r
}
