// RUN: kernel-opt %s --split-input-file --kernel-fuse --kernel-schedule --verify-diagnostics | FileCheck %s

!x = tensor<?x1024xbf16>
!w = tensor<1024x128xbf16>
!y = tensor<?x128xf32>
func.func @f(%x: !x, %w: !w) -> !y attributes {kernel.batch_invariant} {
  // expected-error @below {{split_tail cuts K only in the last wave of tiles}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], multicast = [2, 1], split_tail = true>} : (!x, !w) -> !y
  return %y : !y
}

// -----

!x = tensor<?x1024xbf16>
!w = tensor<1024x128xbf16>
!y = tensor<?x128xf32>
func.func @f(%x: !x, %w: !w) -> !y attributes {kernel.batch_invariant} {
  // expected-error @below {{must sum in one order, but it adds K in one part, and the first cuts K into 2 parts, every 512 elements}}
  %y = kernel.matmul %x, %w {kernel.schedule = [#kernel.pipeline<tile = [64, 64], split = 2, max_m = 64>,
                                                #kernel.pipeline<tile = [64, 64]>]} : (!x, !w) -> !y
  return %y : !y
}

// -----

// An expert's function takes the attribute from its entry.
// CHECK: func.func private @f.expert({{.*}} attributes {kernel.batch_invariant,
// CHECK: func.func @f({{.*}} attributes {kernel.batch_invariant
!x = tensor<?x64xbf16>
func.func private @expert(%x: !x, %w: tensor<64x64xbf16>) -> !x {
  %y = kernel.matmul %x, %w : (!x, tensor<64x64xbf16>) -> !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<4x64x64xbf16>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x
    attributes {kernel.batch_invariant} {
  %y = kernel.experts @expert(%x, %w) ids(%ids) weights(%p) : (!x, tensor<4x64x64xbf16>, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}
