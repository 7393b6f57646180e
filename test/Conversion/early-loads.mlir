// A load that starts late makes its thread wait for memory a second time.
// RUN: kernel-opt %s --kernel-to-nvvm | FileCheck %s

// CHECK-LABEL: llvm.func @{{.*}}norm
// CHECK-COUNT-4: llvm.load {{.*}} !llvm.ptr<1>
// CHECK: nvvm.pmevent mask = 0
// CHECK-NOT: llvm.load {{.*}} !llvm.ptr<1>
// CHECK: llvm.return
!x = tensor<?x512xbf16>
func.func @norm(%x: !x, %w: tensor<512xbf16>) -> !x {
  %y = kernel.rms_norm %x, %w eps(1.0e-6)
      {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 32], repeat = [1, 2]>}
      : (!x, tensor<512xbf16>) -> !x
  return %y : !x
}

// The scales of all slices are loaded before the first product.
// CHECK-LABEL: llvm.func @{{.*}}sliced
// CHECK: llvm.load {{.*}} !llvm.ptr<1>
// CHECK: nvvm.wgmma.fence.aligned
// CHECK-NOT: llvm.load {{.*}} !llvm.ptr<1>
// CHECK: llvm.return
!a = tensor<?x512xf8E4M3FN>
!b = tensor<512x512xf8E4M3FN>
func.func @sliced(%a: !a, %sa: tensor<?x1xf32>, %b: !b {kernel.layout = #kernel.layout<col_major>},
                  %sb: tensor<1x512xf32>) -> !x {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(all, 1) fast_accum
      {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, staged = true, slices = 4>}
      : (!a, tensor<?x1xf32>, !b, tensor<1x512xf32>) -> !x
  return %y : !x
}
