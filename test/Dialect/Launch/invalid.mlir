// RUN: kernel-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{buffer "x" has more than one '?'}}
launch.entry @f [#launch.buffer<argument "x" : tensor<?x?xf32>>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{needs elements of 1, 2, 4 or 8 bytes}}
launch.entry @f [#launch.buffer<argument "x" : tensor<8xi1>>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{needs a positive divisor and pad}}
launch.entry @f [#launch.buffer<argument "x" : tensor<?xf32>, divisor = 0>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{needs alignments that are powers of two, up to 256}}
launch.entry @f [#launch.buffer<argument "x" : tensor<?xf32>, align = 24>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{has a layout, which needs rank 2}}
launch.entry @f [#launch.buffer<argument "x" : tensor<?xf32>, strided>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{has a range of m, but is not in the workspace}}
launch.entry @f [#launch.buffer<result "y" : tensor<?xf32>, max_m = 4>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{is in the workspace, so it cannot be strided}}
launch.entry @f [#launch.buffer<workspace "t" : tensor<?x4xf32>, strided>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{has no argument "x" for "y" to overwrite}}
launch.entry @f [#launch.buffer<result "y" : tensor<?xf32>, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{must list arguments, then results, then workspace}}
launch.entry @f [#launch.buffer<result "y" : tensor<?xf32>>, #launch.buffer<argument "x" : tensor<?xf32>>] {
^bb0(%m: i64, %sms: i64):
}

// -----
// expected-error @below {{needs the block arguments (%m: i64, %sms: i64)}}
launch.entry @f [] {
^bb0(%m: i64):
}

// -----
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{names buffer 0, but the entry has only 0}}
  %x = launch.address 0
}

// -----
// expected-error @below {{must be inside a 'launch.entry' or a 'launch.routine'}}
%x = launch.leading_dimension 0

// -----
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{launches @kernels::@k, which is not defined}}
  launch.kernel @kernels::@k grid(%m) ()
}

// -----
launch.entry @f [#launch.buffer<argument "x" : tensor<?x64xf32>>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  // expected-error @below {{has box rows of 256 bytes, wider than its swizzle of 128}}
  %map = launch.tensor_map %x extents(%m, %m) stride(%m) {box = array<i32: 64, 8>, element_type = f32, swizzle = 128 : i32}
}

// -----
launch.entry @f [#launch.buffer<argument "x" : tensor<?x64xf32>>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  // expected-error @below {{has box rows of 8 bytes, which is not a multiple of 16}}
  %map = launch.tensor_map %x extents(%m, %m) stride(%m) {box = array<i32: 2, 8>, element_type = f32}
}

// -----
launch.entry @f [#launch.buffer<argument "x" : tensor<?x64xf32>>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  // expected-error @below {{needs a box whose sides are from 1 to 256}}
  %map = launch.tensor_map %x extents(%m, %m) stride(%m) {box = array<i32: 4, 257>, element_type = f32}
}

// -----

launch.routine @r buffers(1) {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{names buffer 1, but the routine has only 1}}
  %x = launch.address 1
}

// -----

launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{calls @f, which is not a 'launch.routine'}}
  launch.call @f []
}

// -----

launch.routine @r buffers(1) {
^bb0(%m: i64, %sms: i64):
}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{passes 0 buffers to a routine that takes 1}}
  launch.call @r []
}

// -----

launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{names buffer 0, but the entry has only 0}}
  launch.call @r [0]
}

// -----

// expected-error @below {{calls routines, so it can hold no other ops}}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  %zero = arith.constant 0 : i64
  launch.call @r []
}

// -----

// expected-error @below {{has no equal buffer "t" before "u"}}
launch.entry @f [#launch.buffer<workspace "t" : tensor<4xf32>>, #launch.buffer<workspace "u" : tensor<8xf32>, overwrites = "t">] {
^bb0(%m: i64, %sms: i64):
}
