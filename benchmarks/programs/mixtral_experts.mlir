// Mixtral-8x7B's experts in blockwise FP8, as one of two tensor-parallel GPUs holds them.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!ids = tensor<?x2xi32>
!p = tensor<?x2xf32>
!w_in = tensor<4096x7168xf8E4M3FN>
!s_in = tensor<32x56xf32>
!w_out = tensor<7168x4096xf8E4M3FN>
!s_out = tensor<56x32xf32>
!ws_in = tensor<8x4096x7168xf8E4M3FN>
!ss_in = tensor<8x32x56xf32>
!ws_out = tensor<8x7168x4096xf8E4M3FN>
!ss_out = tensor<8x56x32xf32>

func.func private @expert(%x: !x, %gate: !w_in, %s_gate: !s_in, %up: !w_in, %s_up: !s_in, %down: !w_out, %s_down: !s_out) -> !x {
  %y = kernel.gated_mlp %x, %gate scale(%s_gate) block(128, 128), %up scale(%s_up) block(128, 128),
      %down scale(%s_down) block(128, 128) activation(silu) activation_block(1, 128)
      : (!x, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  return %y : !x
}

func.func @routed(%x: !x, %logits: tensor<?x8xbf16>,
                  %gate: !ws_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
                  %up: !ws_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
                  %down: !ws_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col}) -> !x {
  %ids, %p = kernel.route %logits top(2) score(softmax) normalize : (tensor<?x8xbf16>) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %gate, %s_gate, %up, %s_up, %down, %s_down) ids(%ids) weights(%p)
      : (!x, !ws_in, !ss_in, !ws_in, !ss_in, !ws_out, !ss_out, !ids, !p) -> !x
  return %y : !x
}
