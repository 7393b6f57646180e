// Each way in which a GEMM finds its experts' rows: in registers up to 64 slots, from tables of its own up to 512, and
// past that from a sort, with tiles that are claimed. An odd seed keeps some blocks from being resident.
// RUN: split-file %s %t
// RUN: cat %t/types %t/small > %t/small.mlir
// RUN: cat %t/types %t/tall > %t/tall.mlir
// RUN: cat %t/types %t/split > %t/split.mlir
// RUN: cat %t/types %t/plain > %t/plain.mlir
// DEFINE: %{check} = kernel-run --backend sim --random --check
// RUN: %{check} %t/small.mlir --rows 16 --sms 3 | FileCheck %s
// RUN: %{check} %t/small.mlir --rows 17 --seed 1 --sms 3 | FileCheck %s
// RUN: %{check} %t/tall.mlir --rows 129 --seed 1 --sms 3 | FileCheck %s
// RUN: %{check} %t/split.mlir --rows 3 --sms 4 | FileCheck %s
// RUN: %{check} %t/plain.mlir --rows 129 --target sm_89 | FileCheck %s
// CHECK: out0: ok

// The cast of the rows leaves the function, and the sort shares its launch.
// RUN: kernel-compile %t/plain.mlir --target sm_90a --explain -o %t/out 2>&1 | FileCheck %s --check-prefix=LAUNCHES
// LAUNCHES:      1 {{.*}} quantize, sort by expert
// LAUNCHES-NEXT: 2 {{.*}} experts' scaled_matmul
// LAUNCHES-NEXT: 3 {{.*}} sum over experts
// LAUNCHES-NEXT: all

// A map's launches count towards the entry's limit.
// RUN: sed 's/max_launches = 3/max_launches = 2/' %t/plain.mlir | not kernel-opt --kernel-fuse 2>&1 | FileCheck %s --check-prefix=LIMIT
// LIMIT: 'mix' needs 3 launches, but its kernel.max_launches is 2

// A fused program compiles as it was printed.
// RUN: kernel-opt %t/plain.mlir --kernel-fuse --kernel-schedule -o %t/fused.mlir
// RUN: FileCheck %s --check-prefix=FUSED < %t/fused.mlir
// RUN: kernel-opt %t/fused.mlir --kernel-fuse --kernel-schedule | diff - %t/fused.mlir
// FUSED: func.func private @mix.linear({{.*}} attributes {kernel.mapping = #kernel.mapping<experts = 5, slots = 4, spread = 5>}
// FUSED: kernel.map @mix.linear({{.*}} -> (tensor<?x4x256xbf16>, tensor<?x4xi32>, tensor<133xi32>)
// RUN: sed 's/experts = 5, slots/experts = 6, slots/' %t/fused.mlir | not kernel-opt 2>&1 | FileCheck %s --check-prefix=EDITED
// EDITED: 'kernel.map' op has types that do not follow from its function's

// RUN: sed 's/warpgroups = 2/warpgroups = 2, multicast = [1, 2]/' %t/tall.mlir | not kernel-opt --kernel-to-nvvm 2>&1 | FileCheck %s --check-prefix=ILLEGAL
// ILLEGAL: is illegal: the tiles of experts take

//--- types
#col = #kernel.layout<col_major>
!x = tensor<?x512xbf16>
!y = tensor<?x256xbf16>
!q = tensor<?x512xf8E4M3FN>
!s = tensor<?x4xf32>
!w = tensor<512x256xf8E4M3FN>
!sw = tensor<4x2xf32>
!ws = tensor<5x512x256xf8E4M3FN>
!sws = tensor<5x4x2xf32>
!ids = tensor<?x4xi64>

func.func private @linear(%x: !x, %w: !w, %sw: !sw) -> !y {
  %q, %s = kernel.quantize %x block(1, 128) : (!x) -> (!q, !s)
  %y = kernel.scaled_matmul %q scale(%s) block(1, 128), %w scale(%sw) block(128, 128) : (!q, !s, !w, !sw) -> !y
  return %y : !y
}

func.func @mix(%x: !x, %w: !ws {kernel.layout = #col}, %sw: !sws, %ids: !ids, %p: !s) -> !y
    attributes {kernel.max_launches = 3} {
  %y = kernel.experts @linear(%x, %w, %sw) ids(%ids) weights(%p)
//--- small
      {kernel.schedule = #kernel.pipeline<tile = [8, 128], swapped = true>} : (!x, !ws, !sws, !ids, !s) -> !y
  return %y : !y
}
//--- tall
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2>} : (!x, !ws, !sws, !ids, !s) -> !y
  return %y : !y
}
//--- split
      {kernel.schedule = #kernel.pipeline<tile = [8, 128], swapped = true, split = 2>} : (!x, !ws, !sws, !ids, !s) -> !y
  return %y : !y
}
//--- plain
      : (!x, !ws, !sws, !ids, !s) -> !y
  return %y : !y
}
