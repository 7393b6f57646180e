// The bundle that caller.c calls.
#view = #kernel.layout<row_major, strided>
!x = tensor<?x64xf32>

func.func @twice(%x: !x {kernel.layout = #view}) -> (!x {kernel.layout = #view, kernel.overwrites = "x"}) {
  %y = arith.addf %x, %x : !x
  return %y : !x
}

func.func @column.sums(%x: !x) -> tensor<64xf32> {
  %y = kernel.sum_rows %x : (!x) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

func.func @free(%int: tensor<4x64xbf16>) -> tensor<4x64xf32> {
  %y = arith.extf %int : tensor<4x64xbf16> to tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}
