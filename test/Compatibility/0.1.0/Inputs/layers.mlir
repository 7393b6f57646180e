// Layers of a real model's size, as one would tune them.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!v = tensor<4096xbf16>
!h = tensor<?x14336xbf16>
!in = tensor<4096x14336xbf16>
!out = tensor<14336x4096xbf16>
!in8 = tensor<4096x14336xf8E4M3FN>
!out8 = tensor<14336x4096xf8E4M3FN>
!s_in = tensor<32x112xf32>
!s_out = tensor<112x32xf32>

func.func @block(%x: !x, %norm: !v, %gate: !in {kernel.layout = #col}, %up: !in {kernel.layout = #col},
                 %down: !out {kernel.layout = #col}) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, !v) -> !x
  %p = kernel.gated_mlp %n, %gate, %up, %down activation(silu) : (!x, !in, !in, !out) -> !x
  %y = arith.addf %x, %p : !x
  return %y : !x
}

func.func @fp8_block(%x: !x, %norm: !v, %gate: !in8 {kernel.layout = #col}, %gate_s: !s_in {kernel.layout = #col},
                     %up: !in8 {kernel.layout = #col}, %up_s: !s_in {kernel.layout = #col},
                     %down: !out8 {kernel.layout = #col}, %down_s: !s_out {kernel.layout = #col}) -> !x {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) : (!x, !v) -> !x
  %p = kernel.gated_mlp %n, %gate scale(%gate_s) block(128, 128), %up scale(%up_s) block(128, 128),
      %down scale(%down_s) block(128, 128) activation(silu) activation_block(1, 128)
      : (!x, !in8, !s_in, !in8, !s_in, !out8, !s_out) -> !x
  %y = arith.addf %x, %p : !x
  return %y : !x
}

func.func @gate_backward(%dy: !x, %down: tensor<4096x14336xbf16>, %g: !h, %u: !h) -> (!h, !h) {
  %dh = kernel.matmul %dy, %down : (!x, tensor<4096x14336xbf16>) -> !h
  %dg, %du = kernel.gated_act_backward %dh, %g, %u activation(silu) : (!h, !h, !h) -> (!h, !h)
  return %dg, %du : !h, !h
}
