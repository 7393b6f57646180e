// Every level prints, parses and resumes: one pass at a time gives what the whole pipeline does.
// RUN: kernel-opt %s --kernel-to-nvvm | kernel-opt -o %t.whole
// RUN: kernel-opt %s --kernel-fuse -o %t.fused
// RUN: kernel-opt %t.fused --kernel-schedule -o %t.scheduled
// RUN: kernel-opt %t.scheduled --convert-kernel-to-tile \
// RUN:   | kernel-opt --pass-pipeline='builtin.module(gpu.module(cse,tile-allocate))' \
// RUN:   | kernel-opt --pass-pipeline='builtin.module(gpu.module(convert-tile-to-nvvm,cse))' \
// RUN:   | kernel-opt --convert-thread-to-llvm -o %t.steps
// RUN: diff %t.whole %t.steps
// RUN: FileCheck %s < %t.steps

// RUN: kernel-opt %t.fused --kernel-to-nvvm | kernel-opt | diff %t.whole -
// RUN: kernel-opt %t.scheduled --emit-bytecode | kernel-opt --kernel-to-nvvm | kernel-opt | diff %t.whole -

// CHECK-DAG: nvvm.shfl.sync
// CHECK-DAG: nvvm.wgmma.mma_async
// CHECK-DAG: launch.entry

!x = tensor<?x256xbf16>
!q = tensor<?x256xf8E4M3FN>
!w = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %w: !w {kernel.layout = #kernel.layout<col_major>}, %ws: tensor<2x2xf32>) -> !x {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %q, %s = kernel.quantize %n block(1, 128) : (!x) -> (!q, tensor<?x2xf32>)
  %p = kernel.scaled_matmul %q scale(%s) block(1, 128), %w scale(%ws) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 128], stages = 3>} : (!q, tensor<?x2xf32>, !w, tensor<2x2xf32>) -> !x
  %y = arith.addf %x, %p : !x
  return %y : !x
}
