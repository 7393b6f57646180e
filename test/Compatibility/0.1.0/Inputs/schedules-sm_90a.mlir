// Every field of a written schedule on sm_90a.
!x = tensor<?x576xbf16>

func.func @variants(%x: !x, %w: tensor<576xbf16>) -> !x {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) {kernel.schedule = [
      #kernel.tiling<vector = [1, 8], lanes = [1, 32], repeat = [1, 3], late_weights = true, resident = 2, max_m = 16>,
      #kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [2, 1], repeat = [1, 3], stream_loads = true, stream_stores = true>]}
      : (!x, tensor<576xbf16>) -> !x
  return %y : !x
}

func.func @banded(%x: !x) -> tensor<576x?xbf16> {
  %sum = arith.addf %x, %x
      {kernel.schedule = #kernel.tiling<vector = [4, 4], lanes = [8, 4], warps = [2, 2], band = 2, rows_first = true>} : !x
  %y = kernel.transpose %sum : (!x) -> tensor<576x?xbf16>
  return %y : tensor<576x?xbf16>
}

func.func @clustered(%x: !x) -> !x {
  %y = kernel.layer_norm %x eps(1.0e-5) {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [1, 32], cluster = [1, 3]>}
      : (!x) -> !x
  return %y : !x
}

!a = tensor<?x512xf8E4M3FN>
!sa = tensor<?x4xf32>
!b = tensor<512x128xf8E4M3FN>
!sb = tensor<4x1xf32>
!y = tensor<?x128xbf16>
func.func @product(%a: !a, %sa: !sa, %b: !b {kernel.layout = #kernel.layout<col_major>}, %sb: !sb) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128) {kernel.schedule = [
      #kernel.pipeline<tile = [16, 64], swapped = true, stages = 3, depth = 2, split = 2, prefetch = 1, max_m = 16>,
      #kernel.pipeline<tile = [128, 128], warpgroups = 2, multicast = [2, 1], split_tail = true, band = 2, staged = true,
                       slices = 2, stream_loads = true, stream_stores = true>]}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}
