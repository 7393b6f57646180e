// The feed-forward half of a DeepSeek-V3 layer in blockwise FP8, as one of 8 tensor-parallel GPUs holds it: 256 routed
// experts, of which a token takes 8, and a shared one. The result is this GPU's part of a sum, without the residual.
#col = #kernel.layout<col_major>
!x = tensor<?x7168xbf16>
!logits = tensor<?x256xf32>
!ids = tensor<?x8xi32>
!p = tensor<?x8xf32>
!w_in = tensor<7168x256xf8E4M3FN>
!s_in = tensor<56x2xf32>
!w_out = tensor<256x7168xf8E4M3FN>
!s_out = tensor<2x56xf32>
!ws_in = tensor<256x7168x256xf8E4M3FN>
!ss_in = tensor<256x56x2xf32>
!ws_out = tensor<256x256x7168xf8E4M3FN>
!ss_out = tensor<256x2x56xf32>

func.func private @mlp(%x: !x, %gate: !w_in, %s_gate: !s_in, %up: !w_in, %s_up: !s_in, %down: !w_out, %s_down: !s_out) -> !x {
  %y = kernel.gated_mlp %x, %gate scale(%s_gate) block(128, 128), %up scale(%s_up) block(128, 128),
      %down scale(%s_down) block(128, 128) activation(silu) activation_block(1, 128)
      : (!x, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  return %y : !x
}

func.func @deepseek_moe(%x: !x, %norm: tensor<7168xbf16>,
                        %router: tensor<7168x256xbf16> {kernel.layout = #col}, %bias: tensor<256xf32>,
                        %gate: !ws_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
                        %up: !ws_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
                        %down: !ws_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col},
                        %shared_gate: !w_in {kernel.layout = #col}, %shared_s_gate: !s_in {kernel.layout = #col},
                        %shared_up: !w_in {kernel.layout = #col}, %shared_s_up: !s_in {kernel.layout = #col},
                        %shared_down: !w_out {kernel.layout = #col}, %shared_s_down: !s_out {kernel.layout = #col}) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-6) round_before_weight : (!x, tensor<7168xbf16>) -> !x
  %logits = kernel.matmul %n, %router : (!x, tensor<7168x256xbf16>) -> !logits
  %ids, %p = kernel.route %logits bias(%bias) top(8) score(sigmoid) groups(8, 4) normalize times(2.5)
      : (!logits, tensor<256xf32>) -> (!ids, !p)
  %shared = call @mlp(%n, %shared_gate, %shared_s_gate, %shared_up, %shared_s_up, %shared_down, %shared_s_down)
      : (!x, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  %routed = kernel.experts @mlp(%n, %gate, %s_gate, %up, %s_up, %down, %s_down) ids(%ids) weights(%p)
      : (!x, !ws_in, !ss_in, !ws_in, !ss_in, !ws_out, !ss_out, !ids, !p) -> !x
  %y = arith.addf %routed, %shared : !x
  return %y : !x
}
