// int4_arranged.mlir on the same weights, with FP8 activations. Each %g lifts a weight into FP8's range, and %t is 1/g.
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x4096xbf16>
!q_in = tensor<4096x14336xui4>
!s_in = tensor<32x14336xbf16>
!w_in = tensor<4096x14336xf8E4M3FN>
!q_out = tensor<14336x4096xui4>
!s_out = tensor<112x4096xbf16>
!w_out = tensor<14336x4096xf8E4M3FN>
!one = tensor<1x1xf32>

func.func @int4_block(%x: !x, %norm: tensor<4096xbf16>,
                      %q_gate: !q_in {kernel.layout = #codes}, %s_gate: !s_in {kernel.layout = #scales},
                      %q_up: !q_in {kernel.layout = #codes}, %s_up: !s_in {kernel.layout = #scales},
                      %q_down: !q_out {kernel.layout = #codes}, %s_down: !s_out {kernel.layout = #scales},
                      %g_gate: !one, %t_gate: !one, %g_up: !one, %t_up: !one, %g_down: !one, %t_down: !one) -> !x
    attributes {kernel.max_launches = 4} {
  %gate = kernel.dequantize %q_gate, %s_gate global(%g_gate) block(128, 1) : (!q_in, !s_in, !one) -> !w_in
  %up = kernel.dequantize %q_up, %s_up global(%g_up) block(128, 1) : (!q_in, !s_in, !one) -> !w_in
  %down = kernel.dequantize %q_down, %s_down global(%g_down) block(128, 1) : (!q_out, !s_out, !one) -> !w_out
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, tensor<4096xbf16>) -> !x
  %mlp = kernel.gated_mlp %n, %gate scale(%t_gate) block(all, all), %up scale(%t_up) block(all, all),
      %down scale(%t_down) block(all, all) activation(silu) activation_block(1, all) fast_accum
      : (!x, !w_in, !one, !w_in, !one, !w_out, !one) -> !x
  %y = arith.addf %x, %mlp : !x
  return %y : !x
}
