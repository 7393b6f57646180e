// The feed-forward half of a Llama-3-8B layer in bf16, weights as a checkpoint stores them.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!h = tensor<?x14336xbf16>
!w_in = tensor<4096x14336xbf16>
!w_out = tensor<14336x4096xbf16>

func.func @mlp_block(%x: !x, %norm: tensor<4096xbf16>, %w_gate: !w_in {kernel.layout = #col},
                     %w_up: !w_in {kernel.layout = #col}, %w_down: !w_out {kernel.layout = #col}) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) : (!x, tensor<4096xbf16>) -> !x
  %h = kernel.gated_mlp %n, %w_gate, %w_up activation(silu) : (!x, !w_in, !w_in) -> !h
  %down = kernel.matmul %h, %w_down : (!h, !w_out) -> !x
  %y = arith.addf %x, %down : !x
  return %y : !x
}
