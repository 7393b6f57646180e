// RUN: kernel-opt %s | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --emit-bytecode | kernel-opt | FileCheck %s

gpu.module @kernels {
  llvm.func @k() attributes {nvvm.kernel} {
    llvm.return
  }
}

// CHECK-LABEL: launch.entry @"any text"
// CHECK-SAME: argument "x" : tensor<?x64xbf16>, strided, leading_align = 16>
// CHECK-SAME: result "y" : tensor<?x64xbf16>, strided, overwrites = "x">
// CHECK-SAME: result "s" : tensor<?x1xf32>, col_major, divisor = 128, pad = 4, align = 4>
// CHECK-SAME: workspace "partial" : tensor<4x?x64xf32>, min_m = 1, max_m = 32>
launch.entry @"any text" [
    #launch.buffer<argument "x" : tensor<?x64xbf16>, strided, leading_align = 16>,
    #launch.buffer<result "y" : tensor<?x64xbf16>, overwrites = "x", strided>,
    #launch.buffer<result "s" : tensor<?x1xf32>, col_major, pad = 4, align = 4, divisor = 128>,
    #launch.buffer<workspace "partial" : tensor<4x?x64xf32>, min_m = 1, max_m = 32>] {
^bb0(%m: i64, %sms: i64):
  // CHECK: %[[X:.*]] = launch.address 0
  // CHECK: %[[LD:.*]] = launch.leading_dimension 0
  // CHECK: %[[MAP:.*]] = launch.tensor_map %[[X]] extents(%[[LD]], %m) stride(%[[LD]]) {box = array<i32: 64, 8>
  // CHECK: launch.kernel @kernels::@k grid(%m) (%[[MAP]], %m : !launch.tensor_map, i64)
  // CHECK: launch.kernel @kernels::@k dependent grid(%sms) ()
  %x = launch.address 0
  %ld = launch.leading_dimension 0
  %map = launch.tensor_map %x extents(%ld, %m) stride(%ld)
      {box = array<i32: 64, 8>, element_type = bf16, swizzle = 128 : i32}
  launch.kernel @kernels::@k grid(%m) (%map, %m : !launch.tensor_map, i64)
  launch.kernel @kernels::@k dependent grid(%sms) ()
}
