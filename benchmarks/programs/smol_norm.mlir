// The norm before SmolLM2-135M's feed-forward block, with transformers' roundings.
!x = tensor<?x576xbf16>

func.func @norm(%x: !x, %w: tensor<576xbf16>) -> (!x {kernel.name = "y"}) {
  %y = kernel.rms_norm %x, %w eps(1.0e-5) round_before_weight : (!x, tensor<576xbf16>) -> !x
  return %y : !x
}
