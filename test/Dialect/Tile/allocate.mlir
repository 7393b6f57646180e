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
  tile.roles compute {
  ^bb0(%warpgroup: i32):
    tile.wait %ring[%first]
    tile.release %ring[%first]
  } copy {
    tile.acquire %ring[%first]
    %buffer = tile.buffer %ring[%first][0] from 0 : !stage
    tile.copy %map[%zero, %zero] to %buffer of %ring[%first] {multicast} : !stage
    tile.commit %ring[%first]
  } feed {
  ^bb0(%warp: i32):
  }
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!wrong = tensor<1x8xf32, #tile.layout<[], [reg(8)]>>
tile.kernel @reduce attributes {threads = 128 : i64} {
  %x = tile.undefined : !row
  // expected-error @below {{the source's without its lowest digits}}
  %sum = tile.reduce add %x : !row to !wrong
}
