// int4_arranged.mlir in each format of 4 bits.
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x4096xbf16>
!norm = tensor<4096xbf16>
!one = tensor<1x1xf32>
!w_in = tensor<4096x14336xbf16>
!u4_in = tensor<4096x14336xui4>
!f4_in = tensor<4096x14336xf4E2M1FN>
!s_in = tensor<32x14336xbf16>
!z_in = tensor<32x14336xui4>
!mx_in = tensor<128x14336xf8E8M0FNU>
!nv_in = tensor<256x14336xf8E4M3FN>
!w_out = tensor<14336x4096xbf16>
!u4_out = tensor<14336x4096xui4>
!f4_out = tensor<14336x4096xf4E2M1FN>
!s_out = tensor<112x4096xbf16>
!z_out = tensor<112x4096xui4>
!mx_out = tensor<448x4096xf8E8M0FNU>
!nv_out = tensor<896x4096xf8E4M3FN>

func.func private @block(%x: !x, %norm: !norm, %gate: !w_in, %up: !w_in, %down: !w_out) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, !norm) -> !x
  %mlp = kernel.gated_mlp %n, %gate, %up, %down activation(silu) : (!x, !w_in, !w_in, !w_out) -> !x
  %y = arith.addf %x, %mlp : !x
  return %y : !x
}

func.func @int4(%x: !x, %norm: !norm,
    %q_gate: !u4_in {kernel.layout = #codes}, %s_gate: !s_in {kernel.layout = #scales},
    %q_up: !u4_in {kernel.layout = #codes}, %s_up: !s_in {kernel.layout = #scales},
    %q_down: !u4_out {kernel.layout = #codes}, %s_down: !s_out {kernel.layout = #scales}) -> !x {
  %gate = kernel.dequantize %q_gate, %s_gate block(128, 1) : (!u4_in, !s_in) -> !w_in
  %up = kernel.dequantize %q_up, %s_up block(128, 1) : (!u4_in, !s_in) -> !w_in
  %down = kernel.dequantize %q_down, %s_down block(128, 1) : (!u4_out, !s_out) -> !w_out
  %y = call @block(%x, %norm, %gate, %up, %down) : (!x, !norm, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}

func.func @int4_zeros(%x: !x, %norm: !norm,
    %q_gate: !u4_in {kernel.layout = #codes}, %s_gate: !s_in {kernel.layout = #scales},
    %z_gate: !z_in {kernel.layout = #scales},
    %q_up: !u4_in {kernel.layout = #codes}, %s_up: !s_in {kernel.layout = #scales},
    %z_up: !z_in {kernel.layout = #scales},
    %q_down: !u4_out {kernel.layout = #codes}, %s_down: !s_out {kernel.layout = #scales},
    %z_down: !z_out {kernel.layout = #scales}) -> !x {
  %gate = kernel.dequantize %q_gate, %s_gate zero(%z_gate) block(128, 1) : (!u4_in, !s_in, !z_in) -> !w_in
  %up = kernel.dequantize %q_up, %s_up zero(%z_up) block(128, 1) : (!u4_in, !s_in, !z_in) -> !w_in
  %down = kernel.dequantize %q_down, %s_down zero(%z_down) block(128, 1) : (!u4_out, !s_out, !z_out) -> !w_out
  %y = call @block(%x, %norm, %gate, %up, %down) : (!x, !norm, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}

func.func @mxfp4(%x: !x, %norm: !norm,
    %q_gate: !f4_in {kernel.layout = #codes}, %s_gate: !mx_in {kernel.layout = #scales},
    %q_up: !f4_in {kernel.layout = #codes}, %s_up: !mx_in {kernel.layout = #scales},
    %q_down: !f4_out {kernel.layout = #codes}, %s_down: !mx_out {kernel.layout = #scales}) -> !x {
  %gate = kernel.dequantize %q_gate, %s_gate block(32, 1) : (!f4_in, !mx_in) -> !w_in
  %up = kernel.dequantize %q_up, %s_up block(32, 1) : (!f4_in, !mx_in) -> !w_in
  %down = kernel.dequantize %q_down, %s_down block(32, 1) : (!f4_out, !mx_out) -> !w_out
  %y = call @block(%x, %norm, %gate, %up, %down) : (!x, !norm, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}

func.func @nvfp4(%x: !x, %norm: !norm,
    %q_gate: !f4_in {kernel.layout = #codes}, %s_gate: !nv_in {kernel.layout = #scales}, %g_gate: !one,
    %q_up: !f4_in {kernel.layout = #codes}, %s_up: !nv_in {kernel.layout = #scales}, %g_up: !one,
    %q_down: !f4_out {kernel.layout = #codes}, %s_down: !nv_out {kernel.layout = #scales}, %g_down: !one) -> !x {
  %gate = kernel.dequantize %q_gate, %s_gate global(%g_gate) block(16, 1) : (!f4_in, !nv_in, !one) -> !w_in
  %up = kernel.dequantize %q_up, %s_up global(%g_up) block(16, 1) : (!f4_in, !nv_in, !one) -> !w_in
  %down = kernel.dequantize %q_down, %s_down global(%g_down) block(16, 1) : (!f4_out, !nv_out, !one) -> !w_out
  %y = call @block(%x, %norm, %gate, %up, %down) : (!x, !norm, !w_in, !w_in, !w_out) -> !x
  return %y : !x
}
