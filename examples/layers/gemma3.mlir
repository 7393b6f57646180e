// A layer of Gemma-3-4B in bf16, on both sides of attention, with the separate weights of its checkpoint. Heads have 256
// columns, and a norm follows each block too. The cache is FlashInfer's, with keys and values in one tensor.
#linear = #kernel.layout<col_major>
!x = tensor<?x2560xbf16>
!norm = tensor<2560xbf16>
!q = tensor<?x2048xbf16>
!kv = tensor<?x1024xbf16>
!w_q = tensor<2560x2048xbf16>
!w_kv = tensor<2560x1024xbf16>
!head = tensor<256xbf16>
!table = tensor<131072x256xbf16>
!places = tensor<?xi64>
!cache = tensor<2048x2x16x4x256xbf16>

func.func @before_attention(%x: !x, %positions: !places, %slots: !places, %input_norm: !norm,
                            %q_proj: !w_q {kernel.layout = #linear}, %k_proj: !w_kv {kernel.layout = #linear},
                            %v_proj: !w_kv {kernel.layout = #linear}, %q_norm: !head, %k_norm: !head, %table: !table,
                            %cache: !cache)
    -> (!q {kernel.name = "q"}, !cache {kernel.name = "new_cache", kernel.overwrites = "cache"})
    attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %input_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %q0 = kernel.matmul %n, %q_proj : (!x, !w_q) -> !q
  %k0 = kernel.matmul %n, %k_proj : (!x, !w_kv) -> !kv
  %v = kernel.matmul %n, %v_proj : (!x, !w_kv) -> !kv
  %q1 = kernel.rms_norm %q0, %q_norm eps(1.0e-6) offset(1.0) group(256) : (!q, !head) -> !q
  %k1 = kernel.rms_norm %k0, %k_norm eps(1.0e-6) offset(1.0) group(256) : (!kv, !head) -> !kv
  %q = kernel.rope %q1, %table, %positions head(256) round_products : (!q, !table, !places) -> !q
  %k = kernel.rope %k1, %table, %positions head(256) round_products : (!kv, !table, !places) -> !kv
  %new_cache = kernel.cache_write %k, %v, %cache, %slots : (!kv, !kv, !cache, !places) -> !cache
  return %q, %new_cache : !q, !cache
}

!w_o = tensor<2048x2560xbf16>
!w_in = tensor<2560x10240xbf16>
!w_down = tensor<10240x2560xbf16>

func.func @after_attention(%x: !x, %attended: !q, %o_proj: !w_o {kernel.layout = #linear}, %post_attention_norm: !norm,
                           %mlp_norm: !norm, %gate_proj: !w_in {kernel.layout = #linear},
                           %up_proj: !w_in {kernel.layout = #linear}, %down_proj: !w_down {kernel.layout = #linear},
                           %post_mlp_norm: !norm)
    -> (!x {kernel.name = "y", kernel.overwrites = "x"}) attributes {kernel.max_launches = 5} {
  %o = kernel.matmul %attended, %o_proj : (!q, !w_o) -> !x
  %o_normed = kernel.rms_norm %o, %post_attention_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %residual = arith.addf %x, %o_normed : !x
  %n = kernel.rms_norm %residual, %mlp_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %mlp = kernel.gated_mlp %n, %gate_proj, %up_proj, %down_proj activation(gelu_tanh) round_activation
      : (!x, !w_in, !w_in, !w_down) -> !x
  %mlp_normed = kernel.rms_norm %mlp, %post_mlp_norm eps(1.0e-6) offset(1.0) : (!x, !norm) -> !x
  %y = arith.addf %residual, %mlp_normed : !x
  return %y : !x
}
