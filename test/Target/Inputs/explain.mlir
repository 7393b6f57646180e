!x = tensor<?x256xbf16>
!w = tensor<256x256xbf16>
func.func @layer(%x: !x, %gate: !w, %up: !w) -> (tensor<?x256xf8E4M3FN>, tensor<1x1xf32>) {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %h = kernel.gated_mlp %n, %gate, %up activation(silu) {kernel.schedule = #kernel.pipeline<tile = [64, 64]>} : (!x, !w, !w) -> !x
  %y = arith.addf %x, %h : !x
  %q, %s = kernel.quantize %y block(all, all) : (!x) -> (tensor<?x256xf8E4M3FN>, tensor<1x1xf32>)
  return %q, %s : tensor<?x256xf8E4M3FN>, tensor<1x1xf32>
}

func.func @fixed(%x: tensor<8192x8192xbf16>) -> tensor<8192x8192xbf16> {
  %y = arith.negf %x : tensor<8192x8192xbf16>
  return %y : tensor<8192x8192xbf16>
}
