// examples/int4_mlp_block.mlir with arranged weights.
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x4096xbf16>
!q_in = tensor<4096x14336xui4>
!s_in = tensor<32x14336xbf16>
!w_in = tensor<4096x14336xbf16>
!q_out = tensor<14336x4096xui4>
!s_out = tensor<112x4096xbf16>
!w_out = tensor<14336x4096xbf16>

func.func @int4_block(%x: !x, %norm: tensor<4096xbf16>,
                      %q_gate: !q_in {kernel.layout = #codes}, %s_gate: !s_in {kernel.layout = #scales},
                      %q_up: !q_in {kernel.layout = #codes}, %s_up: !s_in {kernel.layout = #scales},
                      %q_down: !q_out {kernel.layout = #codes}, %s_down: !s_out {kernel.layout = #scales}) -> !x
    attributes {kernel.max_launches = 3} {
  %gate = kernel.dequantize %q_gate, %s_gate block(128, 1) : (!q_in, !s_in) -> !w_in
  %up = kernel.dequantize %q_up, %s_up block(128, 1) : (!q_in, !s_in) -> !w_in
  %down = kernel.dequantize %q_down, %s_down block(128, 1) : (!q_out, !s_out) -> !w_out
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, tensor<4096xbf16>) -> !x
  %mlp = kernel.gated_mlp %n, %gate, %up, %down activation(silu) : (!x, !w_in, !w_in, !w_out) -> !x
  %y = arith.addf %x, %mlp : !x
  return %y : !x
}
