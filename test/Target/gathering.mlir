// The warps that gather 128 rows have 40 registers, and must not spill even where k is no power of two.
// RUN: rm -rf %t && kernel-compile %s --target sm_90a --strict -o %t

#col = #kernel.layout<col_major>
!x = tensor<?x2048xbf16>
!rows = tensor<4096x2048xbf16>
!ids = tensor<4096x10xi32>
!p = tensor<4096x10xf32>
!w_in = tensor<2048x512xf8E4M3FN>
!s_in = tensor<16x4xf32>
!w_out = tensor<512x2048xf8E4M3FN>
!s_out = tensor<4x16xf32>
!ws_in = tensor<512x2048x512xf8E4M3FN>
!ss_in = tensor<512x16x4xf32>
!ws_out = tensor<512x512x2048xf8E4M3FN>
!ss_out = tensor<512x4x16xf32>

func.func private @expert(%x: !x, %gate: !w_in, %s_gate: !s_in, %up: !w_in, %s_up: !s_in, %down: !w_out, %s_down: !s_out) -> !x {
  %y = kernel.gated_mlp %x, %gate scale(%s_gate) block(128, 128), %up scale(%s_up) block(128, 128),
      %down scale(%s_down) block(128, 128) activation(silu) activation_block(1, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2>}
      : (!x, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  return %y : !x
}

func.func @mix(%x: !rows, %ids: !ids, %p: !p,
               %gate: !ws_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
               %up: !ws_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
               %down: !ws_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col}) -> !rows {
  %y = kernel.experts @expert(%x, %gate, %s_gate, %up, %s_up, %down, %s_down) ids(%ids) weights(%p)
      : (!rows, !ws_in, !ss_in, !ws_in, !ss_in, !ws_out, !ss_out, !ids, !p) -> !rows
  return %y : !rows
}
