// RUN: kernel-opt %s --kernel-verify-program | FileCheck %s --implicit-check-not=call --implicit-check-not=private
// RUN: kernel-opt %s --pass-pipeline='builtin.module(kernel-verify-program)' | FileCheck %s

!x = tensor<?x8xf32>

func.func private @square(%a: !x) -> !x {
  %0 = arith.mulf %a, %a : !x
  return %0 : !x
}

func.func private @fourth(%a: !x) -> !x {
  %0 = call @square(%a) : (!x) -> !x
  %1 = call @square(%0) : (!x) -> !x
  return %1 : !x
}

// CHECK: func.func @entry(%arg0: tensor<?x8xf32> {kernel.name = "x"})
// CHECK-NEXT: %0 = arith.mulf %arg0, %arg0
// CHECK-NEXT: %1 = arith.mulf %0, %0
// CHECK-NEXT: return %1
func.func @entry(%x: !x) -> !x {
  %0 = call @fourth(%x) : (!x) -> !x
  return %0 : !x
}
