// The router and the experts of a granite-3.1-1b-a400m layer: 32 experts, of which a token takes 8.
#col = #kernel.layout<col_major>
!x = tensor<?x1024xbf16>
!router = tensor<1024x32xbf16>
!ids = tensor<?x8xi32>
!p = tensor<?x8xbf16>

func.func private @choose(%x: !x, %router: !router) -> (!ids, !p) {
  %logits = kernel.matmul %x, %router : (!x, !router) -> tensor<?x32xbf16>
  %ids, %p = kernel.route %logits top(8) score(softmax) normalize : (tensor<?x32xbf16>) -> (!ids, !p)
  return %ids, %p : !ids, !p
}

!w_in = tensor<1024x512xbf16>
!w_out = tensor<512x1024xbf16>
!ws_in = tensor<32x1024x512xbf16>
!ws_out = tensor<32x512x1024xbf16>

func.func private @expert(%x: !x, %gate: !w_in, %up: !w_in, %down: !w_out) -> !x {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) round_activation : (!x, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}

func.func @mix(%x: !x, %router: !router {kernel.layout = #col}, %gate: !ws_in {kernel.layout = #col},
               %up: !ws_in {kernel.layout = #col}, %down: !ws_out {kernel.layout = #col})
    -> (!x {kernel.name = "y"}, !ids {kernel.name = "ids"}) {
  %ids, %p = call @choose(%x, %router) : (!x, !router) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %gate, %up, %down) ids(%ids) weights(%p) : (!x, !ws_in, !ws_in, !ws_out, !ids, !p) -> !x
  return %y, %ids : !x, !ids
}

!q_in = tensor<1024x512xf8E4M3FN>
!s_in = tensor<8x4xf32>
!q_out = tensor<512x1024xf8E4M3FN>
!s_out = tensor<4x8xf32>
!qs_in = tensor<32x1024x512xf8E4M3FN>
!ss_in = tensor<32x8x4xf32>
!qs_out = tensor<32x512x1024xf8E4M3FN>
!ss_out = tensor<32x4x8xf32>

func.func private @expert_fp8(%x: !x, %gate: !q_in, %s_gate: !s_in, %up: !q_in, %s_up: !s_in, %down: !q_out, %s_down: !s_out) -> !x {
  %y = kernel.gated_mlp %x, %gate scale(%s_gate) block(128, 128), %up scale(%s_up) block(128, 128),
      %down scale(%s_down) block(128, 128) activation(silu) activation_block(1, 128)
      : (!x, !q_in, !s_in, !q_in, !s_in, !q_out, !s_out) -> !x
  return %y : !x
}

func.func @mix_fp8(%x: !x, %router: !router {kernel.layout = #col},
                   %gate: !qs_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
                   %up: !qs_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
                   %down: !qs_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col})
    -> (!x {kernel.name = "y"}, !ids {kernel.name = "ids"}) {
  %ids, %p = call @choose(%x, %router) : (!x, !router) -> (!ids, !p)
  %y = kernel.experts @expert_fp8(%x, %gate, %s_gate, %up, %s_up, %down, %s_down) ids(%ids) weights(%p)
      : (!x, !qs_in, !ss_in, !qs_in, !ss_in, !qs_out, !ss_out, !ids, !p) -> !x
  return %y, %ids : !x, !ids
}
