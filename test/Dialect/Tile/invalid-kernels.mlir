// What types, layouts, kernels and roles require.
// RUN: kernel-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{expected reg, thread or block}}
#layout = #tile.layout<[], [warp(4 by 1)]>

// -----

// expected-error @below {{sizes and strides must be from 1 to 1024}}
#layout = #tile.layout<[], [reg(0)]>

// -----

// expected-error @below {{sizes and strides must be from 1 to 1024}}
#layout = #tile.layout<[], [thread(2 by 2048)]>

// -----

// expected-error @below {{straddle warps unevenly}}
#layout = #tile.layout<[], [thread(48 by 1)]>

// -----

// expected-error @below {{one or more rows of numbers, each of whole bytes}}
!buffer = !tile.shared<0, 8, f32, plain>

// -----

// expected-error @below {{one or more rows of numbers, each of whole bytes}}
!buffer = !tile.shared<8, 0, f32, plain>

// -----

// expected-error @below {{one or more rows of numbers, each of whole bytes}}
!buffer = !tile.shared<8, 8, index, plain>

// -----

// expected-error @below {{one or more rows of numbers, each of whole bytes}}
!buffer = !tile.shared<8, 3, i4, plain>

// -----

// expected-error @below {{it is in a tile.kernel}}
%0 = tile.first

// -----

// expected-error @below {{requires whole warps, of at most 1024 threads}}
tile.kernel @k attributes {threads = 0} {
^bb0:
}

// -----

// expected-error @below {{requires whole warps, of at most 1024 threads}}
tile.kernel @k attributes {threads = 48} {
^bb0:
}

// -----

// expected-error @below {{requires whole warps, of at most 1024 threads}}
tile.kernel @k attributes {threads = 1056} {
^bb0:
}

// -----

// expected-error @below {{requires a cluster of 1 to 8}}
tile.kernel @k attributes {threads = 32, cluster = 0} {
^bb0:
}

// -----

// expected-error @below {{requires a cluster of 1 to 8}}
tile.kernel @k attributes {threads = 32, cluster = 9} {
^bb0:
}

// -----

// expected-error @below {{one or more resident blocks}}
tile.kernel @k attributes {threads = 32, resident = 0} {
^bb0:
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
// expected-error @below {{as its parameters}}
tile.kernel @k attributes {threads = 128} {
^bb0(%x: !row):
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{must be tensor of numbers with a #tile.layout}}
  %0 = tile.undefined : tensor<1x8xf32>
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{must be tensor of numbers with a #tile.layout}}
  %0 = tile.undefined : tensor<1x4xf32, #tile.layout<[], [reg(8)]>>
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{must be tensor of numbers with a #tile.layout}}
  %0 = tile.undefined : tensor<1x8xindex, #tile.layout<[], [reg(8)]>>
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{requires a #tile.layout of its result's shape}}
  %0 = arith.constant dense<0.0> : tensor<1x8xf32>
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 64} {
  // expected-error @below {{digits are distinct parts of 64 threads and 1 blocks}}
  %0 = tile.undefined : !row
}

// -----

!share = tensor<1x2048xf32, #tile.layout<[], [block(2 by 1), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{digits are distinct parts of 128 threads and 1 blocks}}
  %0 = tile.undefined : !share
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{digits are distinct parts of}}
  %0 = tile.undefined : tensor<4x4xf32, #tile.layout<[thread(4 by 2)], [thread(4 by 1)]>>
}

// -----

!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 256} {
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%id: i32):
    }
    tile.role thread 1 {
    ^bb0(%id: i32):
      // expected-error @below {{digits are distinct parts of 1 threads}}
      %0 = tile.undefined : !runs
    }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{expects parent op 'tile.roles'}}
  tile.role warps 1 {
  ^bb0(%id: i32):
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  %true = arith.constant true
  scf.if %true {
    // expected-error @below {{expects parent op to be one of 'tile.kernel, tile.sections'}}
    tile.roles {
    ^bb0:
    }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{requires roles only}}
  tile.roles {
    tile.flush
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{the first, and no other, is of warpgroups}}
  tile.roles {
    tile.role warps 1 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 256} {
  // expected-error @below {{the first, and no other, is of warpgroups}}
  tile.roles {
    tile.role warpgroups 4 { ^bb0(%id: i32): }
    tile.role warpgroups 4 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{two or more roles}}
  tile.roles {
    tile.role warpgroups 4 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{within a kernel of whole warpgroups}}
  tile.roles {
    tile.role warpgroups 4 { ^bb0(%id: i32): }
    tile.role warps 1 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 160} {
  // expected-error @below {{within a kernel of whole warpgroups}}
  tile.roles {
    tile.role warpgroups 4 { ^bb0(%id: i32): }
    tile.role warps 1 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  tile.roles {
    // expected-error @below {{requires one i32 argument}}
    tile.role warpgroups 4 { ^bb0(%id: i64): }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  tile.roles {
    // expected-error @below {{requires whole warpgroups}}
    tile.role warpgroups 2 { ^bb0(%id: i32): }
  }
}

// -----

tile.kernel @k attributes {threads = 128} {
  tile.roles {
    // expected-error @below {{value is positive}}
    tile.role warpgroups 0 { ^bb0(%id: i32): }
  }
}
