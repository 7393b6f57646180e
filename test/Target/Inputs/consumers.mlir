// An entry for each way in which a kernel reads: by ordinary loads, by the copy engine, with scales, and
// early, as a call's second product reads its weights. No buffer has more than 8 KiB.
#linear = #kernel.layout<col_major>
!x = tensor<16x64xbf16>
!w = tensor<64x64xbf16>
!a = tensor<16x128xf8E4M3FN>
!b = tensor<128x64xf8E4M3FN>

func.func @weighted_norm(%x: !x, %w: tensor<64xbf16>) -> !x {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, tensor<64xbf16>) -> !x
  return %y : !x
}

func.func @mlp(%x: !x, %gate: !w, %up: !w, %down: !w) -> !x {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(relu) : (!x, !w, !w, !w) -> !x
  return %y : !x
}

func.func @linear(%a: !a, %sa: tensor<16x1xf32>, %b: !b {kernel.layout = #linear}, %sb: tensor<1x1xf32>) -> !x {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      : (!a, tensor<16x1xf32>, !b, tensor<1x1xf32>) -> !x
  return %y : !x
}

func.func @rescale(%q: tensor<16x64xf8E4M3FN>, %s: tensor<16x2xf32>) -> !x {
  %y = kernel.dequantize %q, %s block(1, 32) : (tensor<16x64xf8E4M3FN>, tensor<16x2xf32>) -> !x
  return %y : !x
}

func.func @norm_linear(%x: !x, %norm: tensor<64xbf16>, %w: !w) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-6) : (!x, tensor<64xbf16>) -> !x
  %y = kernel.matmul %n, %w : (!x, !w) -> !x
  return %y : !x
}

#view = #kernel.layout<row_major, strided>
!h = tensor<?x1024xbf16>
func.func @halves(%gate: !h {kernel.layout = #view}, %up: !h {kernel.layout = #view}) -> !h {
  %y = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  return %y : !h
}
