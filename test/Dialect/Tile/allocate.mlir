// RUN: kernel-opt %s --tile-allocate --split-input-file --verify-diagnostics | FileCheck %s

// A stage is full after one arrival and the copied bytes. It is empty once the
// four reading warps of both blocks are done, since each block fills the other's.
// CHECK-LABEL: tile.kernel @ring {{.*}}shared_bytes = 24624
// CHECK: tile.init_barriers {arrivals = array<i64: 1, 1, 1, 8, 8, 8>
// CHECK: tile.join cluster
// CHECK-NEXT: tile.ring 3 {{.*}}copied_bytes = 8192 : i64, multicast
// CHECK: tile.arrive
// CHECK-NEXT: tile.join cluster
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @ring attributes {threads = 256 : i64, cluster = 2 : i64} {
^bb0(%map: !tile.tensor_map, %zero: i32):
  %ring = tile.ring 3 of [!stage]
  %first = tile.first
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%warpgroup: i32):
      tile.wait %ring[%first]
      tile.release %ring[%first]
    }
    tile.role thread 1 {
    ^bb0(%warp: i32):
      tile.acquire %ring[%first]
      %buffer = tile.buffer %ring[%first][0] from 0 : !stage
      tile.copy %map[%zero, %zero] to %buffer of %ring[%first] {multicast} : !stage
      tile.commit %ring[%first]
    }
  }
}

// -----

// One fence follows the reads of what TMA fills, before each release and
// each block's end. What threads write themselves needs none.
// CHECK-LABEL: tile.kernel @fences
// CHECK: tile.read
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.fence_reads
// CHECK-NEXT: tile.release
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.release
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.fence_reads
// CHECK-NOT: tile.fence_reads
!scales = !tile.shared<1, 32, f32, plain>
!row = tensor<1x32xf32, #tile.layout<[], [thread(32 by 1)]>>
tile.kernel @fences attributes {threads = 256 : i64} {
^bb0(%map: !tile.tensor_map, %zero: i32):
  %ring = tile.ring 3 of [!scales, !scales]
  %first = tile.first
  %copied = tile.buffer %ring[%first][0] from 0 : !scales
  %written = tile.buffer %ring[%first][1] from 0 : !scales
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%warpgroup: i32):
      %0 = tile.read %copied : !scales to !row
      %1 = tile.read %copied : !scales to !row
      %2 = tile.read %written : !scales to !row
      tile.release %ring[%first]
      %3 = tile.read %written : !scales to !row
      tile.release %ring[%first]
      %4 = tile.read %copied : !scales to !row
    }
    tile.role thread 1 {
    ^bb0(%warp: i32):
      tile.copy %map[%zero, %zero] to %copied of %ring[%first] : !scales
      tile.commit %ring[%first]
    }
  }
}

// -----

// expected-error @below {{needs 24624 bytes of shared memory, and its schedule planned 24576}}
tile.kernel @beyond_the_plan attributes {threads = 128 : i64, planned_bytes = 24576 : i64} {
  %ring = tile.ring 3 of [!tile.shared<64, 64, bf16, kmajor>]
}
