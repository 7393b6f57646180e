// What rings, TMA and wgmma require.
// RUN: kernel-opt %s --split-input-file --verify-diagnostics

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{one or more stages of shared buffers}}
  %0 = tile.ring 0 of [!stage]
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{one or more stages of shared buffers}}
  %0 = tile.ring 2 of []
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{one or more stages of shared buffers}}
  %0 = tile.ring 2 of [f32]
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{an offset for each buffer}}
  %0 = tile.ring 2 of [!stage] {offsets = array<i64: 0, 0>}
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{expects parent op to be one of 'tile.kernel, tile.sections'}}
      %0 = tile.ring 2 of [!stage]
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  %true = arith.constant true
  %other = arith.select %true, %ring, %ring : !tile.ring
  // expected-error @below {{ring comes from a tile.ring}}
  tile.wait %other[%at]
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{requires a crew to start at a multiple of its size}}
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
    }
    tile.role crew 3 {
    ^bb0(%id: i32):
      tile.release %ring[%at]
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{within one of the ring's buffers}}
  %0 = tile.buffer %ring[%at][1] from 0 : !stage
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{within one of the ring's buffers}}
  %0 = tile.buffer %ring[%at][0] from 1 : !stage
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{within one of the ring's buffers}}
  %0 = tile.buffer %ring[%at][0] from -1 : !stage
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{the columns, elements and arrangement}}
  %0 = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 32, bf16, kmajor>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{the columns, elements and arrangement}}
  %0 = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 64, f16, kmajor>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  // expected-error @below {{the columns, elements and arrangement}}
  %0 = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 64, bf16, mnmajor>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{a role of single threads}}
      tile.copy %map[%i, %i] to %a of %ring[%at] : !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
      // expected-error @below {{a cluster for its multicast}}
      tile.copy %map[%i, %i] to %a of %ring[%at] {multicast} : !stage
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
      %next = tile.next %ring[%at]
      // expected-error @below {{a tile.buffer of the same stage}}
      tile.copy %map[%i, %i] to %a of %ring[%next] : !stage
    }
  }
}

// -----

!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
!scales = !tile.shared<1, 32, f32, plain>
tile.kernel @k attributes {threads = 128} {
  %stages = tile.stages 1 : !scales
  %zero = arith.constant 0 : i32
  %a = tile.pick_stage %stages[%zero] : !scales
  // expected-error @below {{the result of a tile.buffer}}
  %0 = tile.read %a : !scales to !runs
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!scales = !tile.shared<1, 32, f32, plain>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!scales]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !scales
  // expected-error @below {{a plain buffer that holds the tile}}
  %0 = tile.read %a : !scales to !row
}

// -----

!scales = !tile.shared<1, 32, f32, plain>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!scales]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !scales
  // expected-error @below {{a plain buffer that holds the tile}}
  %0 = tile.read %a : !scales to tensor<1x32xbf16, #tile.layout<[], [thread(4 by 1), reg(8)]>>
}

// -----

!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %runs = tile.undefined : !runs
  %ring = tile.ring 2 of [!tile.shared<1, 32, f32, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<1, 32, f32, kmajor>
  // expected-error @below {{a plain buffer that holds the tile}}
  tile.write %runs, %a : !runs, !tile.shared<1, 32, f32, kmajor>
}

// -----

!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %runs = tile.undefined : !runs
  %ring = tile.ring 2 of [!tile.shared<1, 32, bf16, plain>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<1, 32, bf16, plain>
  // expected-error @below {{a plain buffer that holds the tile}}
  tile.write %runs, %a : !runs, !tile.shared<1, 32, bf16, plain>
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
^bb0(%i: i32):
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  // expected-error @below {{requires a role}}
  %0 = tile.mma %sums, %a, %a in %i : !sums, !stage, !stage
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!stage, !tile.shared<64, 64, bf16, plain>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<64, 64, bf16, plain>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{swizzled operands with 128 bytes of K}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !stage, !tile.shared<64, 64, bf16, plain>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<64, 32, bf16, kmajor>, !stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 32, bf16, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{swizzled operands with 128 bytes of K}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<64, 32, bf16, kmajor>, !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!rounded = tensor<64x64xbf16, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %rounded = tile.undefined : !rounded
  %ring = tile.ring 2 of [!stage, !stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  %b = tile.buffer %ring[%at][1] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{requires f32 sums, and operands that are both}}
      %0 = tile.mma %rounded, %a, %b in %id : !rounded, !stage, !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!stage, !tile.shared<64, 64, f16, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<64, 64, f16, kmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{requires f32 sums, and operands that are both}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !stage, !tile.shared<64, 64, f16, kmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<64, 128, f8E4M3FN, kmajor>, !tile.shared<64, 128, f8E4M3FN, mnmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 128, f8E4M3FN, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<64, 128, f8E4M3FN, mnmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{requires f32 sums, and operands that are both}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<64, 128, f8E4M3FN, kmajor>, !tile.shared<64, 128, f8E4M3FN, mnmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<32, 64, bf16, kmajor>, !tile.shared<64, 64, bf16, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<32, 64, bf16, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<64, 64, bf16, kmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{sums in the accumulator layout}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<32, 64, bf16, kmajor>, !tile.shared<64, 64, bf16, kmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<64, 64, bf16, kmajor>, !tile.shared<60, 64, bf16, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 64, bf16, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<60, 64, bf16, kmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{sums in the accumulator layout}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<64, 64, bf16, kmajor>, !tile.shared<60, 64, bf16, kmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<64, 64, bf16, kmajor>, !tile.shared<264, 64, bf16, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 64, bf16, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<264, 64, bf16, kmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{sums in the accumulator layout}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<64, 64, bf16, kmajor>, !tile.shared<264, 64, bf16, kmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!tile.shared<64, 64, bf16, kmajor>, !tile.shared<128, 64, bf16, kmajor>]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !tile.shared<64, 64, bf16, kmajor>
  %b = tile.buffer %ring[%at][1] from 0 : !tile.shared<128, 64, bf16, kmajor>
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{sums in the accumulator layout}}
      %0 = tile.mma %sums, %a, %b in %id : !sums, !tile.shared<64, 64, bf16, kmajor>, !tile.shared<128, 64, bf16, kmajor>
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %ring = tile.ring 2 of [!stage, !stage]
  %at = tile.first
  %a = tile.buffer %ring[%at][0] from 0 : !stage
  %b = tile.buffer %ring[%at][1] from 0 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{sums in the accumulator layout}}
      %0 = tile.mma %sums, %a, %b in %id {swapped} : !sums, !stage, !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!rounded = tensor<64x64xbf16, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 128} {
  %sums = tile.undefined : !sums
  // expected-error @below {{results of its operands' types}}
  %0 = tile.mma_wait(%sums) : (!sums) -> !rounded
}

// -----

!rounded = tensor<64x64xbf16, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %rounded = tile.undefined : !rounded
  // expected-error @below {{16-bit elements in an accumulator layout}}
  tile.copy_out %rounded, %map[%i, %i] {buffer = 0} : !rounded
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 256} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %sums = tile.undefined : !sums
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{16-bit elements in an accumulator layout}}
      tile.copy_out %sums, %map[%i, %i] {buffer = 0} : !sums
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 256} {
^bb0(%i: i32, %map: !tile.tensor_map):
  %halves = tile.undefined : !halves
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{16-bit elements in an accumulator layout}}
      tile.copy_out %halves, %map[%i, %i] {buffer = 0} : !halves
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{an aligned offset and one or more arrivals}}
  tile.init_barriers {offsets = array<i64: 0, 8>, arrivals = array<i64: 1>}
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{an aligned offset and one or more arrivals}}
  tile.init_barriers {offsets = array<i64: 4>, arrivals = array<i64: 1>}
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{an aligned offset and one or more arrivals}}
  tile.init_barriers {offsets = array<i64: 0>, arrivals = array<i64: 0>}
}
