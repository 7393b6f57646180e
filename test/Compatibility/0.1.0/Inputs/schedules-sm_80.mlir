// Every field of a written schedule on sm_80.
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

!w = tensor<576x128xbf16>
func.func @product(%x: !x, %w: !w) -> tensor<?x128xbf16> {
  %y = kernel.matmul %x, %w {kernel.schedule = [
      #kernel.pipeline<tile = [16, 64], stages = 3, max_m = 16>,
      #kernel.pipeline<tile = [64, 64], warpgroups = 2, stages = 2, band = 2, stream_loads = true, stream_stores = true>]}
      : (!x, !w) -> tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}
