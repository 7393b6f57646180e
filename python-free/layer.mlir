// The feed-forward half of a Llama layer, with transformers' roundings and the weights as a checkpoint stores them.
#col = #kernel.layout<col_major>
!x = tensor<?x576xbf16>
!in = tensor<576x1536xbf16>
!out = tensor<1536x576xbf16>

func.func @feed_forward(%x: !x, %norm: tensor<576xbf16>, %gate: !in {kernel.layout = #col},
                        %up: !in {kernel.layout = #col}, %down: !out {kernel.layout = #col}) -> !x
    attributes {kernel.max_launches = 3} {
  %normed = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, tensor<576xbf16>) -> !x
  %change = kernel.gated_mlp %normed, %gate, %up, %down activation(silu) round_activation : (!x, !in, !in, !out) -> !x
  %y = arith.addf %x, %change : !x
  return %y : !x
}
