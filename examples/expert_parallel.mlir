// One of 8 expert-parallel GPUs, which holds 16 of Qwen3-30B-A3B's 128 experts. The rows arrive in FP8, with a scale for
// each 128 columns, in the buffers of DeepEP's two dispatches.
#col = #kernel.layout<col_major>
!q = tensor<?x2048xf8E4M3FN>
!s = tensor<?x16xf32>
!h = tensor<?x768xbf16>
!hq = tensor<?x768xf8E4M3FN>
!hs = tensor<?x6xf32>
!y = tensor<?x2048xbf16>
!w_in = tensor<2048x768xf8E4M3FN>
!s_in = tensor<16x6xf32>
!w_out = tensor<768x2048xf8E4M3FN>
!s_out = tensor<6x16xf32>
!ws_in = tensor<16x2048x768xf8E4M3FN>
!ss_in = tensor<16x16x6xf32>
!ws_out = tensor<16x768x2048xf8E4M3FN>
!ss_out = tensor<16x6x16xf32>

func.func private @expert(%q: !q, %s: !s, %gate: !w_in, %s_gate: !s_in, %up: !w_in, %s_up: !s_in,
                          %down: !w_out, %s_down: !s_out) -> !y {
  %g = kernel.scaled_matmul %q scale(%s) block(1, 128), %gate scale(%s_gate) block(128, 128) : (!q, !s, !w_in, !s_in) -> !h
  %u = kernel.scaled_matmul %q scale(%s) block(1, 128), %up scale(%s_up) block(128, 128) : (!q, !s, !w_in, !s_in) -> !h
  %h = kernel.gated_act %g, %u activation(silu) : (!h, !h) -> !h
  %hq, %hs = kernel.quantize %h block(1, 128) : (!h) -> (!hq, !hs)
  %y = kernel.scaled_matmul %hq scale(%hs) block(1, 128), %down scale(%s_down) block(128, 128)
      : (!hq, !hs, !w_out, !s_out) -> !y
  return %y : !y
}

// A token arrives once, with this GPU's own numbers for its experts, and -1 for those that others hold.
!ids = tensor<?x8xi64>
!p = tensor<?x8xf32>
func.func @normal(%q: !q, %s: !s, %ids: !ids, %p: !p,
                  %gate: !ws_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
                  %up: !ws_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
                  %down: !ws_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col}) -> !y {
  %y = kernel.experts @expert(%q, %s, %gate, %s_gate, %up, %s_up, %down, %s_down) ids(%ids) weights(%p)
      : (!q, !s, !ws_in, !ss_in, !ws_in, !ss_in, !ws_out, !ss_out, !ids, !p) -> !y
  return %y : !y
}

// Each expert has a slab of m rows, of which the first %counts are filled. In the scales, the token index is the fastest.
!qs = tensor<16x?x2048xf8E4M3FN>
!ss = tensor<16x?x16xf32>
!ys = tensor<16x?x2048xbf16>
func.func @low_latency(%q: !qs, %s: !ss {kernel.layout = #col}, %counts: tensor<16xi32>,
                       %gate: !ws_in {kernel.layout = #col}, %s_gate: !ss_in {kernel.layout = #col},
                       %up: !ws_in {kernel.layout = #col}, %s_up: !ss_in {kernel.layout = #col},
                       %down: !ws_out {kernel.layout = #col}, %s_down: !ss_out {kernel.layout = #col}) -> !ys {
  %y = kernel.experts @expert(%q, %s, %gate, %s_gate, %up, %s_up, %down, %s_down) counts(%counts)
      : (!qs, !ss, !ws_in, !ss_in, !ws_in, !ss_in, !ws_out, !ss_out, tensor<16xi32>) -> !ys
  return %y : !ys
}
