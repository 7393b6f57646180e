// The experts of a gpt-oss-20b layer: 32 of them in MXFP4, with biases, of which a token takes 4. The weights are arranged.
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x2880xbf16>
!ids = tensor<?x4xi32>
!p = tensor<?x4xf32>
!q = tensor<2880x2880xf4E2M1FN>
!s = tensor<90x2880xf8E8M0FNU>
!w = tensor<2880x2880xbf16>
!b = tensor<2880xbf16>
!qs = tensor<32x2880x2880xf4E2M1FN>
!ss = tensor<32x90x2880xf8E8M0FNU>
!bs = tensor<32x2880xbf16>

func.func private @linear(%x: !x, %q: !q, %s: !s, %b: !b) -> !x {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, !s) -> !w
  %product = kernel.matmul %x, %w : (!x, !w) -> !x
  %bias = kernel.broadcast %b : (!b) -> !x
  %y = arith.addf %product, %bias : !x
  return %y : !x
}

func.func private @expert(%x: !x, %q_gate: !q, %s_gate: !s, %b_gate: !b, %q_up: !q, %s_up: !s, %b_up: !b,
                          %q_down: !q, %s_down: !s, %b_down: !b) -> !x {
  %gate = call @linear(%x, %q_gate, %s_gate, %b_gate) : (!x, !q, !s, !b) -> !x
  %up = call @linear(%x, %q_up, %s_up, %b_up) : (!x, !q, !s, !b) -> !x
  %h = kernel.gated_act %gate, %up activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) : (!x, !x) -> !x
  %y = call @linear(%h, %q_down, %s_down, %b_down) : (!x, !q, !s, !b) -> !x
  return %y : !x
}

func.func @routed(%x: !x, %logits: tensor<?x32xbf16>,
                  %q_gate: !qs {kernel.layout = #codes}, %s_gate: !ss {kernel.layout = #scales}, %b_gate: !bs,
                  %q_up: !qs {kernel.layout = #codes}, %s_up: !ss {kernel.layout = #scales}, %b_up: !bs,
                  %q_down: !qs {kernel.layout = #codes}, %s_down: !ss {kernel.layout = #scales}, %b_down: !bs) -> !x {
  %ids, %p = kernel.route %logits top(4) score(softmax) normalize : (tensor<?x32xbf16>) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %q_gate, %s_gate, %b_gate, %q_up, %s_up, %b_up, %q_down, %s_down, %b_down)
      ids(%ids) weights(%p) : (!x, !qs, !ss, !bs, !qs, !ss, !bs, !qs, !ss, !bs, !ids, !p) -> !x
  return %y : !x
}
