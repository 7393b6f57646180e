// Forward and backward of a gated MLP in bf16, at Llama-3-8B's sizes. Weights and their gradients are [N, K], as in
// PyTorch. The forward pass saves the two products, and the backward pass makes the hidden activation again from them.
!x = tensor<?x4096xbf16>
!xt = tensor<4096x?xbf16>
!h = tensor<?x14336xbf16>
!ht = tensor<14336x?xbf16>
!hd = tensor<14336x4096xbf16>
!dh = tensor<4096x14336xbf16>

func.func @mlp_forward(%x: !x, %w_gate: !hd, %w_up: !hd, %w_down: !dh)
    -> (!x {kernel.name = "y"}, !h {kernel.name = "gate"}, !h {kernel.name = "up"}) {
  %gate_t = kernel.transpose %w_gate : (!hd) -> !dh
  %up_t = kernel.transpose %w_up : (!hd) -> !dh
  %down_t = kernel.transpose %w_down : (!dh) -> !hd
  %gate = kernel.matmul %x, %gate_t : (!x, !dh) -> !h
  %up = kernel.matmul %x, %up_t : (!x, !dh) -> !h
  %h = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  %y = kernel.matmul %h, %down_t : (!h, !hd) -> !x
  return %y, %gate, %up : !x, !h, !h
}

func.func @mlp_backward(%dy: !x, %x: !x, %gate: !h, %up: !h, %w_gate: !hd, %w_up: !hd, %w_down: !dh)
    -> (!x {kernel.name = "dx"}, !hd {kernel.name = "dw_gate"}, !hd {kernel.name = "dw_up"},
        !dh {kernel.name = "dw_down"}) {
  %h = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  %dy_t = kernel.transpose %dy : (!x) -> !xt
  %dw_down = kernel.matmul %dy_t, %h : (!xt, !h) -> !dh

  %dh = kernel.matmul %dy, %w_down : (!x, !dh) -> !h
  %dgate, %dup = kernel.gated_act_backward %dh, %gate, %up activation(silu) : (!h, !h, !h) -> (!h, !h)
  %dx_gate = kernel.matmul %dgate, %w_gate : (!h, !hd) -> !x
  %dx_up = kernel.matmul %dup, %w_up : (!h, !hd) -> !x
  %dx = arith.addf %dx_gate, %dx_up : !x

  %dgate_t = kernel.transpose %dgate : (!h) -> !ht
  %dup_t = kernel.transpose %dup : (!h) -> !ht
  %dw_gate = kernel.matmul %dgate_t, %x : (!ht, !x) -> !hd
  %dw_up = kernel.matmul %dup_t, %x : (!ht, !x) -> !hd
  return %dx, %dw_gate, %dw_up, %dw_down : !x, !hd, !hd, !dh
}

// Adds a weight's gradient into an f32 sum, in place, as over the micro-batches of one step.
!sum = tensor<14336x4096xf32>
func.func @accumulate_gradient(%dgate: !h, %x: !x, %sum: !sum) -> (!sum {kernel.overwrites = "sum"})
    attributes {kernel.max_launches = 1} {
  %dgate_t = kernel.transpose %dgate : (!h) -> !ht
  %dw = kernel.matmul %dgate_t, %x : (!ht, !x) -> !sum
  %total = arith.addf %sum, %dw : !sum
  return %total : !sum
}
