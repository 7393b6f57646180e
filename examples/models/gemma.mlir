// The feed-forward half of a Gemma 2 layer: norms whose weight is stored less one, before and after a GELU-gated MLP.
// The sizes are Gemma-2-2B's.
#linear = #kernel.layout<col_major>
!x = tensor<?x2304xbf16>
!norm = tensor<2304xbf16>
!w_in = tensor<2304x9216xbf16>
!w_out = tensor<9216x2304xbf16>

func.func @gemma_mlp(%x: !x, %pre_norm: !norm, %gate_proj: !w_in {kernel.layout = #linear},
                     %up_proj: !w_in {kernel.layout = #linear}, %down_proj: !w_out {kernel.layout = #linear},
                     %post_norm: !norm)
    -> (!x {kernel.name = "y"}) attributes {kernel.max_launches = 4} {
  %n = kernel.rms_norm %x, %pre_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %mlp = kernel.gated_mlp %n, %gate_proj, %up_proj, %down_proj activation(gelu_tanh) round_activation
      : (!x, !w_in, !w_in, !w_out) -> !x
  %scaled = kernel.rms_norm %mlp, %post_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %y = arith.addf %x, %scaled : !x
  return %y : !x
}
