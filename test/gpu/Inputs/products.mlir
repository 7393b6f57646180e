// Products whose K and N are no whole number of tiles.
#col = #kernel.layout<col_major>
!a = tensor<?x1368xf8E4M3FN>
!sa = tensor<?x11xf32>
!b = tensor<1368x576xf8E4M3FN>
!sb = tensor<11x5xf32>
!y = tensor<?x576xbf16>

func.func @ragged_bf16(%x: tensor<?x1368xbf16>, %gate: tensor<1368x576xbf16>, %up: tensor<1368x576xbf16>) -> !y {
  %y = kernel.gated_mlp %x, %gate, %up activation(gelu_tanh)
      : (tensor<?x1368xbf16>, tensor<1368x576xbf16>, tensor<1368x576xbf16>) -> !y
  return %y : !y
}

func.func @ragged_fp8(%a: !a {kernel.layout = #kernel.layout<row_major, pad = 16>},
                      %sa: !sa {kernel.layout = #kernel.layout<col_major, pad = 4>},
                      %b: !b {kernel.layout = #kernel.layout<col_major, pad = 16>},
                      %sb: !sb {kernel.layout = #kernel.layout<col_major, pad = 4>}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128) : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @batched_f16(%x: tensor<3x50x320xf16>, %gate: tensor<320x200xf16> {kernel.layout = #col},
                       %up: tensor<320x200xf16> {kernel.layout = #col}) -> tensor<3x50x200xf16> {
  %y = kernel.gated_mlp %x, %gate, %up activation(silu)
      : (tensor<3x50x320xf16>, tensor<320x200xf16>, tensor<320x200xf16>) -> tensor<3x50x200xf16>
  return %y : tensor<3x50x200xf16>
}
