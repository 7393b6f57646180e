// The feed-forward half of a Llama layer in bf16, with the roundings of Hugging Face's transformers.
// The sizes are Llama-3-8B's. For SmolLM2-135M: --shape 'x=?x576' --shape gate_proj=576x1536
// A checkpoint stores each weight as [N, K], which is a [K, N] col_major argument.
#linear = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!w_in = tensor<4096x14336xbf16>
!w_out = tensor<14336x4096xbf16>

func.func @llama_mlp(%x: !x, %norm: tensor<4096xbf16>, %gate_proj: !w_in {kernel.layout = #linear},
                     %up_proj: !w_in {kernel.layout = #linear}, %down_proj: !w_out {kernel.layout = #linear})
    -> (!x {kernel.name = "y"}) attributes {kernel.max_launches = 3} {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, tensor<4096xbf16>) -> !x
  %mlp = kernel.gated_mlp %n, %gate_proj, %up_proj, %down_proj activation(silu) round_activation
      : (!x, !w_in, !w_in, !w_out) -> !x
  %y = arith.addf %x, %mlp : !x
  return %y : !x
}
