// What cp.async and mma.sync require.
// RUN: kernel-opt %s --split-input-file --verify-diagnostics

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{value is positive}}
  %0 = tile.stages 0 : !stage
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{expects parent op to be one of 'tile.kernel, tile.sections'}}
      %0 = tile.stages 2 : !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

tile.kernel @k attributes {threads = 256} {
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{requires all the threads of a kernel}}
      tile.free_stages
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
^bb0(%i: i32):
  %a = tile.stages 2 : !stage
  %b = tile.pick_stage %a[%i] : !stage
  // expected-error @below {{the result of a tile.stages}}
  %c = tile.pick_stage %b[%i] : !stage
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %ring = tile.ring 2 of [!stage]
  // expected-error @below {{a kernel without rings}}
  tile.free_stages
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !tile.shared<64, 64, bf16, plain>
  // expected-error @below {{swizzled buffers with 128 bytes of K}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !tile.shared<64, 64, bf16, plain>
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !tile.shared<64, 32, bf16, kmajor>
  // expected-error @below {{swizzled buffers with 128 bytes of K}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !tile.shared<64, 32, bf16, kmajor>
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !tile.shared<64, 32, f32, kmajor>
  // expected-error @below {{swizzled buffers with 128 bytes of K}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !tile.shared<64, 32, f32, kmajor>
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !tile.shared<32, 64, bf16, mnmajor>
  // expected-error @below {{swizzled buffers with 128 bytes of K}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !tile.shared<32, 64, bf16, mnmajor>
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !tile.shared<64, 128, f8E4M3FN, mnmajor>
  // expected-error @below {{swizzled buffers with 128 bytes of K}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !tile.shared<64, 128, f8E4M3FN, mnmajor>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 256} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !stage
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
      // expected-error @below {{all the threads of a kernel}}
      tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !stage
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
    }
  }
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 96} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %a = tile.stages 2 : !stage
  // expected-error @below {{a multiple of 64 threads}}
  tile.fill %a from %p[%n, %n] stride %n within[%i, %i] : !stage
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{value is non-negative}}
  tile.fill_wait -1
}

// -----

!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %a = tile.stages 2 : !stage
  // expected-error @below {{a side of 0 or 1, a quarter from 0 to 3}}
  %0 = tile.read_quarter %a {side = 2, quarter = 0} : !stage to !lhs
}

// -----

!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %a = tile.stages 2 : !stage
  // expected-error @below {{a side of 0 or 1, a quarter from 0 to 3}}
  %0 = tile.read_quarter %a {side = 0, quarter = 4} : !stage to !lhs
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %a = tile.stages 2 : !stage
  // expected-error @below {{a side of 0 or 1, a quarter from 0 to 3}}
  %0 = tile.read_quarter %a {side = 0, quarter = 0} : !stage to tensor<64x8xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %a = tile.stages 2 : !stage
  // expected-error @below {{a side of 0 or 1, a quarter from 0 to 3}}
  %0 = tile.read_quarter %a {side = 0, quarter = 0} : !stage to tensor<8x8xi32, #tile.layout<[thread(8 by 4)], [reg(2), thread(4 by 1)]>>
}

// -----

!stage = !tile.shared<64, 64, bf16, kmajor>
tile.kernel @k attributes {threads = 128} {
  %a = tile.stages 2 : !stage
  // expected-error @below {{a side of 0 or 1, a quarter from 0 to 3}}
  %0 = tile.read_quarter %a {side = 0, quarter = 0} : !stage to tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(8)]>>
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %sums = tile.undefined : !sums
  %lhs = tile.undefined : !lhs
  %rhs = tile.undefined : !rhs
  // expected-error @below {{both FP8, both bf16 or both f16}}
  %0 = tile.warp_mma %sums, %lhs, %rhs {lhs_element = bf16, rhs_element = f16} : !sums, !lhs, !rhs
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %sums = tile.undefined : !sums
  %lhs = tile.undefined : !lhs
  %rhs = tile.undefined : !rhs
  // expected-error @below {{both FP8, both bf16 or both f16}}
  %0 = tile.warp_mma %sums, %lhs, %rhs {lhs_element = f8E5M2, rhs_element = bf16} : !sums, !lhs, !rhs
}

// -----

!rounded = tensor<64x64xbf16, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %rounded = tile.undefined : !rounded
  %lhs = tile.undefined : !lhs
  %rhs = tile.undefined : !rhs
  // expected-error @below {{f32 sums in the layout of mma.sync}}
  %0 = tile.warp_mma %rounded, %lhs, %rhs {lhs_element = bf16, rhs_element = bf16} : !rounded, !lhs, !rhs
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  %lhs = tile.undefined : !lhs
  %rhs = tile.undefined : !rhs
  // expected-error @below {{f32 sums in the layout of mma.sync}}
  %0 = tile.warp_mma %row, %lhs, %rhs {lhs_element = bf16, rhs_element = bf16} : !row, !lhs, !rhs
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 256} {
  %sums = tile.undefined : !sums
  %lhs = tile.undefined : !lhs
  %rhs = tile.undefined : !rhs
  // expected-error @below {{f32 sums in the layout of mma.sync}}
  %0 = tile.warp_mma %sums, %lhs, %rhs {lhs_element = bf16, rhs_element = bf16} : !sums, !lhs, !rhs
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %sums = tile.undefined : !sums
  %rhs = tile.undefined : !rhs
  // expected-error @below {{the layouts that its sums need}}
  %0 = tile.warp_mma %sums, %rhs, %rhs {lhs_element = bf16, rhs_element = bf16} : !sums, !rhs, !rhs
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %sums = tile.undefined : !sums
  %lhs = tile.undefined : !lhs
  // expected-error @below {{the layouts that its sums need}}
  %0 = tile.warp_mma %sums, %lhs, %lhs {lhs_element = bf16, rhs_element = bf16} : !sums, !lhs, !lhs
}
