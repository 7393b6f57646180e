// RUN: kernel-opt %s --split-input-file --verify-diagnostics --kernel-fuse --kernel-schedule --convert-kernel-to-tile -o %t

!x = tensor<?x4096xbf16>
// expected-error @below {{'f' needs 2 launches, but its kernel.max_launches is 1}}
func.func @f(%x: !x, %w: tensor<4096x4096xbf16>) -> !x attributes {kernel.max_launches = 1} {
  // expected-note @below {{launch 1 starts here}}
  %a = math.exp %x : !x
  // expected-note @below {{launch 2 starts here}}
  %y = kernel.matmul %a, %w : (!x, tensor<4096x4096xbf16>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x, %w: tensor<4096x4096xbf16>) -> (!x {kernel.overwrites = "x"}) {
  // expected-error @below {{'out0' cannot overwrite 'x', because every tile of this product reads it}}
  %y = kernel.matmul %x, %w : (!x, tensor<4096x4096xbf16>) -> !x
  return %y : !x
}

// -----

!x = tensor<512x512xbf16>
func.func @f(%x: !x) -> (!x {kernel.overwrites = "x"}) {
  // expected-error @below {{its elements are read by other threads than those that write them}}
  %y = kernel.transpose %x : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x, %w: tensor<4096x4096xbf16>) -> (!x {kernel.overwrites = "x"}, !x) {
  %a = math.exp %x : !x
  // expected-error @below {{a later launch still reads it here}}
  %p = kernel.matmul %a, %w : (!x, tensor<4096x4096xbf16>) -> !x
  %y = arith.addf %p, %x : !x
  return %a, %y : !x, !x
}

// -----

!a = tensor<?x256xf8E4M3FN>
!b = tensor<256x256xf8E4M3FN>
!s = tensor<1x1xf32>
func.func @f(%a: !a, %b: !b, %s: !s) -> tensor<?x256xbf16> {
  // expected-error @below {{cannot read 'b' as the right operand of this product: the tensor cores read FP8 only with K contiguous}}
  %y = kernel.scaled_matmul %a scale(%s) block(all, all), %b scale(%s) block(all, all) : (!a, !s, !b, !s) -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}

// -----

!a = tensor<?x1368xf8E4M3FN>
!b = tensor<1368x256xf8E4M3FN>
!s = tensor<1x1xf32>
func.func @f(%a: !a {kernel.layout = #kernel.layout<row_major, pad = 16>},
             %b: !b {kernel.layout = #kernel.layout<col_major>}, %s: !s) -> tensor<?x256xbf16> {
  // expected-error @below {{its leading dimension is 1368 bytes, and the copy engine needs a multiple of 16; pad it, and declare that with pad = 16}}
  %y = kernel.scaled_matmul %a scale(%s) block(all, all), %b scale(%s) block(all, all) : (!a, !s, !b, !s) -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{are not a warp; their product must be 32}}
  %y = math.exp %x {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 16]>} : !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x) -> (tensor<?x4096xf8E4M3FN>, tensor<?x32xf32>) {
  // expected-error @below {{a tile of 1×64 does not hold a block of 128×128}}
  %q, %s = kernel.quantize %x block(128, 128) {kernel.schedule = #kernel.tiling<vector = [1, 2], lanes = [1, 32]>}
      : (!x) -> (tensor<?x4096xf8E4M3FN>, tensor<?x32xf32>)
  return %q, %s : tensor<?x4096xf8E4M3FN>, tensor<?x32xf32>
}

// -----

!x = tensor<?x4096xbf16>
#few = #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 16], max_m = 64>
#many = #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 4], repeat = [1, 4]>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{all variants of a sum must tile its dimension alike}}
  %y = kernel.rms_norm %x eps(1.0e-6) {kernel.schedule = [#few, #many]} : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{the last, for any m, must have none}}
  %y = math.exp %x {kernel.schedule = #kernel.tiling<lanes = [1, 32], max_m = 64>} : !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{kernel.schedule must be a #kernel.tiling, a #kernel.pipeline or a list of them}}
  %y = math.exp %x {kernel.schedule = "fast"} : !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @f(%x: !x, %w: tensor<4096x4096xbf16>) -> !x {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128]>} : (!x, tensor<4096x4096xbf16>) -> !x
  // expected-error @below {{this op fuses with one that has another kernel.schedule}}
  %z = math.exp %y {kernel.schedule = #kernel.pipeline<tile = [64, 64]>} : !x
  return %z : !x
}
