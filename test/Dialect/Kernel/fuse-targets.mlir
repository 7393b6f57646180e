// One program is legal on one GPU and not on another.
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule | FileCheck %s
// RUN: not kernel-opt %s --kernel-fuse=target=sm_89 --kernel-schedule=target=sm_89 2>&1 | FileCheck %s --check-prefix=SM89
// RUN: not kernel-opt %examples/fp8_linear.mlir --kernel-fuse=target=sm_80 2>&1 | FileCheck %s --check-prefix=SM80
// RUN: not kernel-opt %s --kernel-fuse=target=sm_9a 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// CHECK: schedules = [#kernel.pipeline<tile = [128, 128], warpgroups = 2, stages = 4>]
// SM89: 4 stages need 131072 bytes of shared memory, and sm_89 allows 101376; at most 3 fit
// SM80: fp8_linear.mlir:{{.*}} sm_80 has no FP8 instructions; compile for sm_89 or later
// UNKNOWN: sm_9a{{.*}}sm_90a

!x = tensor<?x4096xbf16>
func.func @f(%x: !x, %w: tensor<4096x4096xbf16>) -> !x {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, stages = 4>}
      : (!x, tensor<4096x4096xbf16>) -> !x
  return %y : !x
}
