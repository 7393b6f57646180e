// A layer of Qwen3-8B in blockwise FP8, on both sides of attention. The weights are joined, and activations are quantized
// by vLLM's recipe. Each head of q and k has a norm before RoPE.
#linear = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!x_codes = tensor<?x4096xf8E4M3FN>
!x_scales = tensor<?x32xf32>
!norm = tensor<4096xbf16>
!q = tensor<?x4096xbf16>
!kv = tensor<?x1024xbf16>
!qkv = tensor<?x6144xbf16>
!w_qkv = tensor<4096x6144xf8E4M3FN>
!s_qkv = tensor<32x48xf32>
!head = tensor<128xbf16>
!table = tensor<40960x128xbf16>
!places = tensor<?xi64>
!cache = tensor<2048x16x8x128xbf16>

func.func @before_attention(%x: !x, %positions: !places, %slots: !places, %input_norm: !norm,
                            %qkv_proj: !w_qkv {kernel.layout = #linear}, %qkv_scale: !s_qkv {kernel.layout = #linear},
                            %q_norm: !head, %k_norm: !head, %table: !table, %keys: !cache, %values: !cache)
    -> (!q {kernel.name = "q"}, !cache {kernel.name = "new_keys", kernel.overwrites = "keys"},
        !cache {kernel.name = "new_values", kernel.overwrites = "values"}) attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %input_norm eps(1.0e-6) round_before_weight : (!x, !norm) -> !x
  %codes, %scales = kernel.quantize %n block(1, 128) formula(divide) floor(1.0e-10) : (!x) -> (!x_codes, !x_scales)
  %qkv = kernel.scaled_matmul %codes scale(%scales) block(1, 128), %qkv_proj scale(%qkv_scale) block(128, 128)
      : (!x_codes, !x_scales, !w_qkv, !s_qkv) -> !qkv
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  %q1 = kernel.rms_norm %q0, %q_norm eps(1.0e-6) group(128) round_before_weight : (!q, !head) -> !q
  %k1 = kernel.rms_norm %k0, %k_norm eps(1.0e-6) group(128) round_before_weight : (!kv, !head) -> !kv
  %q = kernel.rope %q1, %table, %positions head(128) : (!q, !table, !places) -> !q
  %k = kernel.rope %k1, %table, %positions head(128) : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !q, !cache, !cache
}

!w_o = tensor<4096x4096xf8E4M3FN>
!s_o = tensor<32x32xf32>
!w_gate_up = tensor<4096x24576xf8E4M3FN>
!s_gate_up = tensor<32x192xf32>
!w_down = tensor<12288x4096xf8E4M3FN>
!s_down = tensor<96x32xf32>
!both = tensor<?x24576xbf16>
!h = tensor<?x12288xbf16>
!h_codes = tensor<?x12288xf8E4M3FN>
!h_scales = tensor<?x96xf32>

func.func @after_attention(%x: !x, %attended: !q, %o_proj: !w_o {kernel.layout = #linear},
                           %o_scale: !s_o {kernel.layout = #linear}, %mlp_norm: !norm,
                           %gate_up_proj: !w_gate_up {kernel.layout = #linear},
                           %gate_up_scale: !s_gate_up {kernel.layout = #linear},
                           %down_proj: !w_down {kernel.layout = #linear}, %down_scale: !s_down {kernel.layout = #linear})
    -> (!x {kernel.name = "y", kernel.overwrites = "x"}) attributes {kernel.max_launches = 5} {
  %a, %sa = kernel.quantize %attended block(1, 128) formula(divide) floor(1.0e-10) : (!q) -> (!x_codes, !x_scales)
  %o = kernel.scaled_matmul %a scale(%sa) block(1, 128), %o_proj scale(%o_scale) block(128, 128)
      : (!x_codes, !x_scales, !w_o, !s_o) -> !x
  %residual = arith.addf %x, %o : !x
  %n = kernel.rms_norm %residual, %mlp_norm eps(1.0e-6) round_before_weight : (!x, !norm) -> !x
  %b, %sb = kernel.quantize %n block(1, 128) formula(divide) floor(1.0e-10) : (!x) -> (!x_codes, !x_scales)
  %both = kernel.scaled_matmul %b scale(%sb) block(1, 128), %gate_up_proj scale(%gate_up_scale) block(128, 128)
      : (!x_codes, !x_scales, !w_gate_up, !s_gate_up) -> !both
  %gate, %up = kernel.split %both : (!both) -> (!h, !h)
  %h = kernel.gated_act %gate, %up activation(silu) round_activation : (!h, !h) -> !h
  %c, %sc = kernel.quantize %h block(1, 128) formula(divide) floor(1.0e-10) : (!h) -> (!h_codes, !h_scales)
  %mlp = kernel.scaled_matmul %c scale(%sc) block(1, 128), %down_proj scale(%down_scale) block(128, 128)
      : (!h_codes, !h_scales, !w_down, !s_down) -> !x
  %y = arith.addf %residual, %mlp : !x
  return %y : !x
}
