// What the ops on tiles in registers require.
// RUN: kernel-opt %s --split-input-file --verify-diagnostics

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{`contiguous` to be 0 or 1}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 2, vector = 1} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{`contiguous` to be 0 or 1}}
  tile.prefetch %p[%n, %n] stride %n within[%i, %i] {contiguous = -1} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{requires a vector of at most 16 bytes}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 1, vector = 0} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{requires a vector of at most 16 bytes}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 1, vector = 8} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{requires a vector of at most 16 bytes}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 0, vector = 2} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %row = tile.undefined : !row
  // expected-error @below {{requires a vector of at most 16 bytes}}
  tile.store %row, %p[%n, %n] stride %n within[%i, %i] {contiguous = 1, vector = 3} : !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{a positive period}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 1, vector = 1, period = 0} : !row
}

// -----

!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // expected-error @below {{of one row or one column}}
  %0 = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 1, vector = 1, period = 8} : !sums
}

// -----

tile.kernel @k attributes {threads = 128} {
^bb0(%p: !tile.pointer):
  // expected-error @below {{value is positive}}
  %0 = tile.is_aligned %p to 0
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%i: i32):
  %row = tile.undefined : !row
  // expected-error @below {{all of {source, result} have same type}}
  %0 = "tile.mask"(%row, %i, %i) : (!row, i32, i32) -> !halves
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{the source's without its lowest digits}}
  %0 = tile.reduce add %row : !row to !runs
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!one = tensor<1x1xf32, #tile.layout<[], []>>
tile.kernel @k attributes {threads = 128} {
  %one = tile.undefined : !one
  // expected-error @below {{the source's without its lowest digits}}
  %0 = tile.reduce add %one : !one to !row
}

// -----

!one = tensor<1x1xf32, #tile.layout<[], []>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{an f32 result, f32 addends, and no factor for absmax}}
  %0 = tile.reduce add %halves : !halves to !one
}

// -----

!one = tensor<1x1xf32, #tile.layout<[], []>>
!codes = tensor<1x1024xf8E4M3FN, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %codes = tile.undefined : !codes
  // expected-error @below {{an f32 result, f32 addends, and no factor for absmax}}
  %0 = tile.reduce absmax %codes : !codes to !one
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!one = tensor<1x1xf32, #tile.layout<[], []>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{an f32 result, f32 addends, and no factor for absmax}}
  %0 = tile.reduce absmax %row times %row : !row to !one
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{an f32 result, f32 addends, and no factor for absmax}}
  %0 = tile.fold add %row : !row to tensor<1x128xbf16, #tile.layout<[], [thread(128 by 1)]>>
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!one = tensor<1x1xf32, #tile.layout<[], []>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  %halves = tile.undefined : !halves
  // expected-error @below {{factor is like source}}
  %0 = "tile.reduce"(%row, %halves) {combiner = 0 : i32} : (!row, !halves) -> !one
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!one = tensor<1x1xf32, #tile.layout<[], []>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{without the registers of whole dimensions}}
  %0 = tile.fold add %row : !row to !one
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %runs = tile.undefined : !runs
  // expected-error @below {{the result without its lowest digits}}
  %0 = tile.broadcast %runs : !runs to !row
}

// -----

!one = tensor<1x1xf32, #tile.layout<[], []>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %one = tile.undefined : !one
  // expected-error @below {{the result without its lowest digits}}
  %0 = tile.broadcast %one : !one to !halves
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{trade one digit of lanes}}
  %0 = tile.convert_layout %row : !row to !runs
}

// -----

!pairs = tensor<1x32xf32, #tile.layout<[], [reg(4), thread(4 by 1), reg(2)]>>
tile.kernel @k attributes {threads = 128} {
  %pairs = tile.undefined : !pairs
  // expected-error @below {{trade one digit of lanes}}
  %0 = tile.convert_layout %pairs : !pairs to tensor<1x32xbf16, #tile.layout<[], [thread(4 by 1), reg(8)]>>
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %twice = tile.undefined : !twice
  // expected-error @below {{a range of columns}}
  %0 = tile.extract %twice {index = 2} : !twice to !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!lanes = tensor<1x128xf32, #tile.layout<[], [thread(128 by 1)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{a range of columns}}
  %0 = tile.extract %row {index = 0} : !row to !lanes
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{a range of columns}}
  %0 = tile.extract %row {index = 0} : !row to !twice
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %twice = tile.undefined : !twice
  // expected-error @below {{a range of columns}}
  %0 = tile.extract %twice {index = 0} : !twice to !halves
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  // expected-error @below {{requires a source}}
  %0 = "tile.concatenate"() : () -> !row
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  %halves = tile.undefined : !halves
  // expected-error @below {{all operands to have the same type}}
  %0 = tile.concatenate %row, %halves : !row, !halves to !twice
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{ranges of rows or columns}}
  %0 = tile.concatenate %row : !row to !twice
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{ranges of rows or columns}}
  %0 = tile.concatenate %halves, %halves : !halves, !halves to !twice
}

// -----

!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
!share = tensor<1x2048xf32, #tile.layout<[], [block(2 by 1), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128, cluster = 4} {
  %twice = tile.undefined : !twice
  // expected-error @below {{given to the cluster's ranks}}
  %0 = tile.reduce_scatter %twice : !twice to !share
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{requires f32}}
  %0 = tile.reduce_scatter %halves : !halves to !halves
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{must be tile of f32}}
  %0 = tile.approximate exp2 %halves : !halves
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{must be tile of f32}}
  %0 = tile.quotient %halves, %halves : !halves
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!codes = tensor<1x1024xf8E4M3FN, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %halves = tile.undefined : !halves
  // expected-error @below {{tiles of f32 and of codes, of one layout}}
  %0 = tile.saturate %halves : !halves to !codes
}

// -----

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %row = tile.undefined : !row
  // expected-error @below {{tiles of f32 and of codes, of one layout}}
  %0 = tile.saturate %row : !row to !halves
}

// -----

!codes = tensor<1x1024xf8E4M3FN, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
  %twice = tile.undefined : !twice
  // expected-error @below {{tiles of f32 and of codes, of one layout}}
  %0 = tile.saturate %twice : !twice to !codes
}

// -----

tile.kernel @k attributes {threads = 128} {
  %0 = tile.undefined : tensor<1x1xi64, #tile.layout<[], []>>
  // expected-error @below {{elements that fit a register}}
  %1 = tile.pin %0 : tensor<1x1xi64, #tile.layout<[], []>>
}

// -----

!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
tile.kernel @k attributes {threads = 128} {
^bb0(%s: f32):
  // expected-error @below {{scalar is an element of the result}}
  %0 = "tile.splat"(%s) : (f32) -> !halves
}
