// The feed-forward half of a layer of a Qwen-style FP8 checkpoint: e4m3 weights, each with a `weight_scale_inv` for
// every 128x128 block, and activations quantized in groups of 128 by vLLM's recipe. The sizes are Qwen3-8B's.
// If a checkpoint stores its scales in f32, change the two scale types below.
#linear = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!w_in = tensor<4096x12288xf8E4M3FN>
!s_in = tensor<32x96xbf16>
!w_out = tensor<12288x4096xf8E4M3FN>
!s_out = tensor<96x32xbf16>

func.func @qwen_mlp(%x: !x, %norm: tensor<4096xbf16>,
                    %gate_proj: !w_in {kernel.layout = #linear}, %gate_scale: !s_in {kernel.layout = #linear},
                    %up_proj: !w_in {kernel.layout = #linear}, %up_scale: !s_in {kernel.layout = #linear},
                    %down_proj: !w_out {kernel.layout = #linear}, %down_scale: !s_out {kernel.layout = #linear})
    -> (!x {kernel.name = "y"}) attributes {kernel.max_launches = 3} {
  %n = kernel.rms_norm %x, %norm eps(1.0e-6) round_before_weight : (!x, tensor<4096xbf16>) -> !x
  %mlp = kernel.gated_mlp %n, %gate_proj scale(%gate_scale) block(128, 128), %up_proj scale(%up_scale) block(128, 128),
      %down_proj scale(%down_scale) block(128, 128)
      activation(silu) round_activation activation_block(1, 128) formula(divide) floor(1.0e-10)
      : (!x, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  %y = arith.addf %x, %mlp : !x
  return %y : !x
}
