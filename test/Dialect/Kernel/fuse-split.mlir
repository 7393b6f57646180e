// A fusion is taken apart where the cost model finds its parts clearly faster.
// RUN: kernel-opt %s --kernel-fuse | grep -v bb0 | FileCheck %s --implicit-check-not=kernel.fusion
// RUN: kernel-opt %s --kernel-fuse=explain=true -o %t 2>&1 | FileCheck %s --check-prefix=WHY
// WHY: remark: kernel.partial_sums is parted again from kernel.quantize: at m = 4096 2 launches take a predicted

// A tuning file that was made when this fusion stayed whole still applies, even through a pipe.
// RUN: cat %S/Inputs/whole.tuning.json | kernel-opt %s --kernel-fuse=tuning=/dev/stdin 2>&1 | FileCheck %s --check-prefix=TUNED
// TUNED-NOT: warning
// TUNED-LABEL: @squares_and_sums
// TUNED-NEXT: kernel.fusion{{.*}}schedules = [#kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [16, 1], repeat = [4, 1]>]
// TUNED-NOT: kernel.fusion
// TUNED: kernel.partial_sums

!x = tensor<?x14336xbf16>
!q = tensor<?x14336xf8E4M3FN>
!s = tensor<?x112xf32>
!v = tensor<14336xf32>

// CHECK-LABEL: @squares_and_sums
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.quantize
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.partial_sums
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.sum_rows
func.func @squares_and_sums(%x: !x) -> (!q, !s, !v) {
  %q, %s = kernel.quantize %x block(128, 128) : (!x) -> (!q, !s)
  %b = kernel.sum_rows %x : (!x) -> !v
  return %q, %s, %b : !q, !s, !v
}

// The merges that pay stay. The result that overwrites its argument is written after the other part has read that.
// CHECK-LABEL: @in_place
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.quantize
// CHECK: kernel.fusion
// CHECK-NEXT: arith.negf
// CHECK-NEXT: kernel.partial_sums
// CHECK: kernel.fusion
// CHECK-NEXT: kernel.sum_rows
func.func @in_place(%x: !x) -> (!x {kernel.overwrites = "x"}, !v, !q, !s) {
  %n = arith.negf %x : !x
  %b = kernel.sum_rows %n : (!x) -> !v
  %q, %s = kernel.quantize %x block(128, 128) : (!x) -> (!q, !s)
  return %n, %b, %q, %s : !x, !v, !q, !s
}

// CHECK-LABEL: @few_launches
// CHECK-COUNT-2: kernel.fusion
func.func @few_launches(%x: !x) -> (!q, !s, !v) attributes {kernel.max_launches = 2} {
  %q, %s = kernel.quantize %x block(128, 128) : (!x) -> (!q, !s)
  %b = kernel.sum_rows %x : (!x) -> !v
  return %q, %s, %b : !q, !s, !v
}

// CHECK-LABEL: @written
// CHECK-COUNT-2: kernel.fusion
#tiling = #kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [8, 1], repeat = [8, 1]>
func.func @written(%x: !x) -> (!q, !s, !v) {
  %q, %s = kernel.quantize %x block(128, 128) {kernel.schedule = #tiling} : (!x) -> (!q, !s)
  %b = kernel.sum_rows %x : (!x) -> !v
  return %q, %s, %b : !q, !s, !v
}
