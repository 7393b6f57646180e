// SmolLM2-135M's feed-forward block. Its width, 576, is four and a half blocks of 128.
#col = #kernel.layout<col_major>
!x = tensor<?x576xbf16>
!in = tensor<576x1536xbf16>
!out = tensor<1536x576xbf16>
!q_in = tensor<576x1536xf8E4M3FN>
!s_in = tensor<5x12xf32>
!q_out = tensor<1536x576xf8E4M3FN>
!s_out = tensor<12x5xf32>

func.func @mlp(%x: !x, %gate: !in {kernel.layout = #col}, %up: !in {kernel.layout = #col},
               %down: !out {kernel.layout = #col}) -> (!x {kernel.name = "y"}) {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) round_activation : (!x, !in, !in, !out) -> !x
  return %y : !x
}

func.func @quantize_in(%w: !in {kernel.layout = #col}) -> (!q_in {kernel.layout = #col}, !s_in {kernel.layout = #col}) {
  %q, %s = kernel.quantize %w block(128, 128) : (!in) -> (!q_in, !s_in)
  return %q, %s : !q_in, !s_in
}

func.func @quantize_out(%w: !out {kernel.layout = #col})
    -> (!q_out {kernel.layout = #col}, !s_out {kernel.layout = #col}) {
  %q, %s = kernel.quantize %w block(128, 128) : (!out) -> (!q_out, !s_out)
  return %q, %s : !q_out, !s_out
}

func.func @mlp_fp8(%x: !x, %gate: !q_in {kernel.layout = #col}, %gate_s: !s_in {kernel.layout = #col},
                   %up: !q_in {kernel.layout = #col}, %up_s: !s_in {kernel.layout = #col},
                   %down: !q_out {kernel.layout = #col}, %down_s: !s_out {kernel.layout = #col}) -> !x {
  %y = kernel.gated_mlp %x, %gate scale(%gate_s) block(128, 128), %up scale(%up_s) block(128, 128),
      %down scale(%down_s) block(128, 128) activation(silu) activation_block(1, 128)
      : (!x, !q_in, !s_in, !q_in, !s_in, !q_out, !s_out) -> !x
  return %y : !x
}
