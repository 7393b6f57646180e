// Written schedules force the paths that the model takes only at large sizes.
// With 4 SMs, 300 rows give resident blocks several tiles and a short last wave.
// RUN: kernel-run %s --backend sim --random --rows 300 --sms 4 --check
// RUN: kernel-run %s --backend sim --random --rows 0 --check

#col = #kernel.layout<col_major>
!x = tensor<?x576xbf16>
!q = tensor<?x576xf8E4M3FN>

func.func @looped(%x: !x) -> !x {
  %y = kernel.layer_norm %x eps(1.0e-5) {kernel.schedule = #kernel.tiling<vector = [1, 2], lanes = [1, 32], warps = [1, 2]>} : (!x) -> !x
  return %y : !x
}

func.func @clustered(%x: !x) -> !x {
  %y = kernel.layer_norm %x eps(1.0e-5) {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 32], cluster = [1, 3]>} : (!x) -> !x
  return %y : !x
}

func.func @banded(%x: !x) -> (!q {kernel.layout = #kernel.layout<col_major, pad = 16>}, tensor<?x576xf32>) {
  %q, %s = kernel.quantize %x block(128, 1)
      {kernel.schedule = #kernel.tiling<vector = [4, 4], lanes = [8, 4], warps = [4, 2], band = 2, rows_first = true>}
      : (!x) -> (!q, tensor<?x576xf32>)
  return %q, %s : !q, tensor<?x576xf32>
}

!a = tensor<?x512xf8E4M3FN>
!sa = tensor<?x4xf32>
!b = tensor<512x320xf8E4M3FN>
!sb = tensor<4x3xf32>
!y = tensor<?x320xbf16>

func.func @split_tail(%a: !a, %sa: !sa {kernel.layout = #col}, %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 128], multicast = [2, 1], split_tail = true, staged = true>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @shared_rows(%a: !a, %sa: !sa, %b: !b {kernel.layout = #col}, %sb: !sb) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, depth = 2, multicast = [1, 2]>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @swapped_split(%a: !a, %sa: !sa, %b: !b {kernel.layout = #col}, %sb: !sb) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [32, 64], swapped = true, split = 4>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

// Tiles that start within a block of the weights' scales, which the copy role
// brings in the first and the feeding warps in the second.
func.func @strips_of_64(%a: !a, %sa: !sa {kernel.layout = #col}, %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 192], warpgroups = 2, multicast = [2, 1], staged = true, slices = 3>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @strips_of_32(%a: !a, %sa: !sa, %b: !b {kernel.layout = #col}, %sb: !sb) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 96], stream_stores = true>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

// Registers hold only some of the columns' factors.
!at = tensor<144x?xf8E4M3FN>
!sat = tensor<144x?xf32>
!xq = tensor<?x320xf8E4M3FN>
!sx = tensor<?x320xf32>
func.func @late_factors(%a: !at {kernel.layout = #kernel.layout<row_major, pad = 16>}, %sa: !sat {kernel.layout = #col},
                        %b: !xq {kernel.layout = #kernel.layout<col_major, pad = 16>}, %sb: !sx) -> tensor<144x320xbf16> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 1)
      {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2>}
      : (!at, !sat, !xq, !sx) -> tensor<144x320xbf16>
  return %y : tensor<144x320xbf16>
}

// Eight slices take turns in two buffers, and the second tile lacks three of its four. One result is in place.
!w = tensor<576x320xbf16>
func.func @sliced(%x: !x, %w: !w, %g: !y, %u: !y) -> (!y {kernel.overwrites = "g"}, !y) {
  %dy = kernel.matmul %x, %w
      {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, multicast = [2, 1], staged = true, slices = 4,
                                          stream_loads = true, stream_stores = true>}
      : (!x, !w) -> !y
  %dg, %du = kernel.gated_act_backward %dy, %g, %u activation(silu) : (!y, !y, !y) -> (!y, !y)
  return %dg, %du : !y, !y
}

func.func @sliced_groups(%x: !x, %w: !w) -> (!xq, tensor<?x3xf32>) {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, slices = 2>} : (!x, !w) -> !y
  %q, %s = kernel.quantize %y block(1, 128) : (!y) -> (!xq, tensor<?x3xf32>)
  return %q, %s : !xq, tensor<?x3xf32>
}

// Two layers of rows share the columns' factors.
func.func @layers(%a: !at {kernel.layout = #kernel.layout<row_major, pad = 16>}, %sa: !sat {kernel.layout = #col},
                  %b: !xq {kernel.layout = #kernel.layout<col_major, pad = 16>}, %sb: !sx) -> tensor<144x320xbf16> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 1)
      {kernel.schedule = #kernel.pipeline<tile = [256, 128], warpgroups = 2, staged = true, slices = 2>}
      : (!at, !sat, !xq, !sx) -> tensor<144x320xbf16>
  return %y : tensor<144x320xbf16>
}

// The copy engine cannot align the columns' scales of so narrow a tile.
func.func @narrow_factors(%a: !a, %sa: !sa {kernel.layout = #col}, %b: !b {kernel.layout = #col}, %sb: tensor<4x320xf32>) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 1)
      {kernel.schedule = #kernel.pipeline<tile = [128, 48], warpgroups = 2>}
      : (!a, !sa, !b, tensor<4x320xf32>) -> !y
  return %y : !y
}

// 300 rows are 19 tiles: the three that a band of 8 leaves over join the last. The ring is shorter than it could be.
func.func @rows_left_over(%x: tensor<?x256xbf16>, %w: tensor<256x192xbf16>) -> tensor<?x192xbf16> {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [16, 64], swapped = true, stages = 3>}
      : (tensor<?x256xbf16>, tensor<256x192xbf16>) -> tensor<?x192xbf16>
  return %y : tensor<?x192xbf16>
}

// Each slice's scales wait in registers, and the second tile lacks three of its four slices.
func.func @sliced_scales(%a: !a, %sa: tensor<?x1xf32>, %b: !b {kernel.layout = #col}, %sb: tensor<1x320xf32>)
    -> tensor<?x320xbf16> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(all, 1) fast_accum
      {kernel.schedule = #kernel.pipeline<tile = [128, 256], warpgroups = 2, staged = true, slices = 4>}
      : (!a, tensor<?x1xf32>, !b, tensor<1x320xf32>) -> tensor<?x320xbf16>
  return %y : tensor<?x320xbf16>
}
