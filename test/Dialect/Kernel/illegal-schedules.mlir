// RUN: kernel-opt %s --split-input-file --kernel-fuse --kernel-schedule --verify-diagnostics

!x = tensor<?x4096xbf16>
func.func @warps(%x: !x) -> !x {
  // expected-error @below {{2048 threads, and a block has at most 1024; the nearest legal schedule is #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 32]>}}
  %y = kernel.rms_norm %x eps(1.0e-6) {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 64]>} : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @vector(%x: !x) -> !x {
  // expected-error @below {{a vector of 1×7 is not a power of two along both sides; the nearest legal schedule is #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 4], max_m = 16>}}
  %y = kernel.rms_norm %x eps(1.0e-6) {kernel.schedule = [
      #kernel.tiling<vector = [1, 7], lanes = [1, 32], warps = [1, 4], max_m = 16>,
      #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 4]>]} : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
func.func @kind(%x: !x) -> !x {
  // expected-error @below {{a fusion without products takes a #kernel.tiling; the nearest legal schedule is #kernel.tiling<}}
  %y = kernel.rms_norm %x eps(1.0e-6) {kernel.schedule = #kernel.pipeline<tile = [128, 128]>} : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @stages(%x: !x, %w: !w) -> !x {
  // expected-error @below {{and sm_90a allows 232448; at most 4 fit; the nearest legal schedule is #kernel.pipeline<tile = [128, 256], warpgroups = 2, stages = 4>}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, stages = 6>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @slices(%x: !x, %w: !w) -> !x {
  // expected-error @below {{256 columns do not make 8 slices of a multiple of 64; the nearest legal schedule is #kernel.pipeline<tile = [128, 256], warpgroups = 2, staged = true, slices = 4>}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, staged = true, slices = 8>} : (!x, !w) -> !x
  return %y : !x
}

// -----

// No one change is enough.
!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @nonsense(%x: !x, %w: !w) -> !x {
  // expected-error @below {{must be from 1 to 8; the nearest legal schedule is #kernel.pipeline<tile = [}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [-1, 9223372036854775807], warpgroups = 0, depth = 0>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x256xf32>
func.func @partial_results(%x: !x) -> !x {
  // expected-error @below {{the reductions need 262160 bytes of shared memory, and sm_90a allows 232448; the nearest legal schedule is #kernel.tiling<}}
  %y = kernel.rms_norm %x eps(1.0e-6) {kernel.schedule = #kernel.tiling<
      vector = [1, 4], lanes = [32, 1], warps = [1, 8], repeat = [32, 1], cluster = [1, 8]>} : (!x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @transposed_result(%x: !x, %w: !w) -> (!x {kernel.layout = #kernel.layout<col_major>}) {
  // expected-error @below {{in row-major tensors; the nearest legal schedule is #kernel.pipeline<tile = [72, 128], warpgroups = 2, swapped = true>}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [72, 128], warpgroups = 2, swapped = true, staged = true>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @three_warpgroups(%x: !x, %w: !w) -> !x {
  // expected-error @below {{a tile of 192×192 needs 144 registers in each thread of 3 warpgroups, and 130 are free}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [192, 192], warpgroups = 3>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @swapped_remainder(%x: !x, %w: !w) -> !x {
  // expected-error @below {{a remainder has 8 to 256 rows, and goes with a tile of 1 or 2 warpgroups that is not swapped}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], swapped = true, remainder = 16>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @odd_remainder(%x: !x, %w: !w) -> !x {
  // expected-error @below {{the remainder takes swapped, staged tiles, and a tile of 12×64 does not suit the tensor cores}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], remainder = 12>} : (!x, !w) -> !x
  return %y : !x
}

// -----

!x = tensor<?x4096xf8E4M3FN>
!w = tensor<4096x4096xf8E4M3FN>
!s = tensor<?x32xf32>
func.func @remainder_of_squares(%x: !x, %s: !s, %w: !w {kernel.layout = #kernel.layout<col_major>}, %t: tensor<32x32xf32>)
    -> tensor<?x4096xbf16> {
  // expected-error @below {{a remainder needs a launch of one section, whose rows share no scales along K}}
  %y = kernel.scaled_matmul %x scale(%s) block(128, 128), %w scale(%t) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 64], remainder = 16>}
      : (!x, !s, !w, tensor<32x32xf32>) -> tensor<?x4096xbf16>
  return %y : tensor<?x4096xbf16>
}

// -----

!x = tensor<300x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @static_remainder(%x: !x, %w: !w) -> !x {
  // expected-error @below {{a remainder needs rows that are the entry's m}}
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], remainder = 16>} : (!x, !w) -> !x
  return %y : !x
}
