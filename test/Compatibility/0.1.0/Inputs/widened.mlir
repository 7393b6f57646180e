!x = tensor<?x512xbf16>
!q = tensor<512x256xf8E4M3FN>
!w = tensor<512x256xbf16>

func.func @linear(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major>}, %s: tensor<4x2xf32>) -> tensor<?x256xbf16> {
  %w = kernel.dequantize %q, %s block(128, 128) : (!q, tensor<4x2xf32>) -> !w
  %y = kernel.matmul %x, %w : (!x, !w) -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}
