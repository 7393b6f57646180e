// What run.sh times.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!q = tensor<?x4096xf8E4M3FN>

func.func @norm_quant(%x: !x, %w: tensor<4096xbf16>) -> (!q, tensor<?x32xf32>) {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, tensor<4096xbf16>) -> !x
  %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, tensor<?x32xf32>)
  return %q, %s : !q, tensor<?x32xf32>
}

!a = tensor<?x1024xf8E4M3FN>
!b = tensor<1024x512xf8E4M3FN>
func.func @product(%a: !a, %sa: tensor<?x8xf32>, %b: !b {kernel.layout = #col}, %sb: tensor<8x4xf32>)
    -> tensor<?x512xbf16> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      : (!a, tensor<?x8xf32>, !b, tensor<8x4xf32>) -> tensor<?x512xbf16>
  return %y : tensor<?x512xbf16>
}
