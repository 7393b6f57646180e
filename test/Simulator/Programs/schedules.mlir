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
