// RUN: kernel-opt %s | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --emit-bytecode | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --kernel-verify-program | FileCheck %s --check-prefix=FLAT

!x = tensor<?x64xbf16>
!w = tensor<64x64xbf16>
!ws = tensor<6x64x64xbf16>

// CHECK-LABEL: @route
// CHECK: kernel.route %arg0 top(2) score(softmax) :
// CHECK: kernel.route %arg0 bias(%arg1) top(3) score(sqrt_softplus) groups(3, 2) normalize times(2.5) :
func.func @route(%l: tensor<?x6xf32>, %b: tensor<6xbf16>) -> (tensor<?x2xi32>, tensor<?x3xbf16>) {
  %ids, %p = kernel.route %l score(softmax) top(2) : (tensor<?x6xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  %more, %q = kernel.route %l times(2.5) normalize groups(3, 2) top(3) score(sqrt_softplus) bias(%b)
      : (tensor<?x6xf32>, tensor<6xbf16>) -> (tensor<?x3xi32>, tensor<?x3xbf16>)
  return %ids, %q : tensor<?x2xi32>, tensor<?x3xbf16>
}

// The function that is mapped stays, with its calls inlined.
// FLAT-NOT: @linear
// FLAT: func.func private @expert
// FLAT-NEXT: kernel.matmul
// FLAT-NEXT: kernel.matmul
func.func private @linear(%x: !x, %w: !w) -> !x {
  %y = kernel.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}
func.func private @expert(%w: !w, %x: !x) -> !x {
  %h = call @linear(%x, %w) : (!x, !w) -> !x
  %y = call @linear(%h, %w) : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @by_ids
// CHECK: kernel.experts @expert(%arg1, %arg0) ids(%arg2) weights(%arg3) first(6) :
func.func @by_ids(%x: !x, %w: !ws, %ids: tensor<?x2xi64>, %p: tensor<?x2xf32>) -> !x {
  %y = kernel.experts @expert(%w, %x) first(6) weights(%p) ids(%ids) : (!ws, !x, tensor<?x2xf32>, tensor<?x2xi64>) -> !x
  return %y : !x
}

// CHECK-LABEL: @by_counts
// CHECK: kernel.experts @expert(%arg1, %arg0) counts(%arg2) :
!slabs = tensor<6x?x64xbf16>
func.func @by_counts(%x: !slabs, %w: !ws {kernel.layout = #kernel.layout<col_major>}, %n: tensor<6xi32>) -> !slabs {
  %y = kernel.experts @expert(%w, %x) counts(%n) : (!ws, !slabs, tensor<6xi32>) -> !slabs
  return %y : !slabs
}

// A function that is an entry too, or has static rows, is mapped through a copy.
// FLAT: func.func @of_five(%arg0: tensor<5x64xbf16>
// FLAT: kernel.experts @[[COPY:of_five_[0-9]+]]
// FLAT: func.func private @[[COPY]](%arg0: tensor<?x64xbf16>{{.*}}) -> tensor<?x64xbf16>
!five = tensor<5x64xbf16>
func.func @of_five(%x: !five, %w: !w) -> !five {
  %y = kernel.matmul %x, %w : (!five, !w) -> !five
  return %y : !five
}
func.func @static(%x: !five, %w: !ws, %ids: tensor<5x2xi32>, %p: tensor<5x2xf32>) -> !five {
  %y = kernel.experts @of_five(%x, %w) ids(%ids) weights(%p) : (!five, !ws, tensor<5x2xi32>, tensor<5x2xf32>) -> !five
  return %y : !five
}
