// Qwen3-30B-A3B's experts in bf16.
#col = #kernel.layout<col_major>
!x = tensor<?x2048xbf16>
!ids = tensor<?x8xi32>
!p = tensor<?x8xf32>
!w_in = tensor<2048x768xbf16>
!w_out = tensor<768x2048xbf16>
!ws_in = tensor<128x2048x768xbf16>
!ws_out = tensor<128x768x2048xbf16>

func.func private @expert(%x: !x, %gate: !w_in, %up: !w_in, %down: !w_out) -> !x {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) : (!x, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}

func.func @routed(%x: !x, %logits: tensor<?x128xbf16>, %gate: !ws_in {kernel.layout = #col},
                  %up: !ws_in {kernel.layout = #col}, %down: !ws_out {kernel.layout = #col}) -> !x {
  %ids, %p = kernel.route %logits top(8) score(softmax) normalize : (tensor<?x128xbf16>) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %gate, %up, %down) ids(%ids) weights(%p) : (!x, !ws_in, !ws_in, !ws_out, !ids, !p) -> !x
  return %y : !x
}
