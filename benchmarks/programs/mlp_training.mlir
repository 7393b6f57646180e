// Both passes of a bf16 gated MLP. Weights and their gradients lie as PyTorch's Linear stores them.
!x = tensor<?x4096xbf16>
!h = tensor<?x14336xbf16>
!xt = tensor<4096x?xbf16>
!ht = tensor<14336x?xbf16>
!wide = tensor<4096x14336xbf16>
!tall = tensor<14336x4096xbf16>

func.func @forward(%x: !x, %w_gate: !tall, %w_up: !tall, %w_down: !wide) -> (!x, !h, !h, !h) {
  %gate_t = kernel.transpose %w_gate : (!tall) -> !wide
  %up_t = kernel.transpose %w_up : (!tall) -> !wide
  %down_t = kernel.transpose %w_down : (!wide) -> !tall
  %gate = kernel.matmul %x, %gate_t : (!x, !wide) -> !h
  %up = kernel.matmul %x, %up_t : (!x, !wide) -> !h
  %h = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  %y = kernel.matmul %h, %down_t : (!h, !tall) -> !x
  return %y, %gate, %up, %h : !x, !h, !h, !h
}

// The backward pass has two entries, so that the saved activations can be freed between them.
func.func @backward_down(%dy: !x, %gate: !h, %up: !h, %h: !h, %w_down: !wide) -> (!h, !h, !wide) {
  %dh = kernel.matmul %dy, %w_down : (!x, !wide) -> !h
  %dgate, %dup = kernel.gated_act_backward %dh, %gate, %up activation(silu) : (!h, !h, !h) -> (!h, !h)
  %dy_t = kernel.transpose %dy : (!x) -> !xt
  %dw_down = kernel.matmul %dy_t, %h : (!xt, !h) -> !wide
  return %dgate, %dup, %dw_down : !h, !h, !wide
}

func.func @backward_up(%dgate: !h, %dup: !h, %x: !x, %w_gate: !tall, %w_up: !tall) -> (!x, !tall, !tall) {
  %by_gate = kernel.matmul %dgate, %w_gate : (!h, !tall) -> !x
  %by_up = kernel.matmul %dup, %w_up : (!h, !tall) -> !x
  %dx = arith.addf %by_gate, %by_up : !x
  %dgate_t = kernel.transpose %dgate : (!h) -> !ht
  %dup_t = kernel.transpose %dup : (!h) -> !ht
  %dw_gate = kernel.matmul %dgate_t, %x : (!ht, !x) -> !tall
  %dw_up = kernel.matmul %dup_t, %x : (!ht, !x) -> !tall
  return %dx, %dw_gate, %dw_up : !x, !tall, !tall
}
