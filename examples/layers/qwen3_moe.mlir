// A layer of Qwen3-30B-A3B in bf16, on both sides of attention. A token takes 8 of 128 experts, whose gate and up weights
// are joined. The cache has its heads before its tokens.
#linear = #kernel.layout<col_major>
!x = tensor<?x2048xbf16>
!norm = tensor<2048xbf16>
!q = tensor<?x4096xbf16>
!kv = tensor<?x512xbf16>
!w_q = tensor<2048x4096xbf16>
!w_kv = tensor<2048x512xbf16>
!head = tensor<128xbf16>
!table = tensor<40960x128xbf16>
!places = tensor<?xi64>
!cache = tensor<2048x4x16x128xbf16>

func.func @before_attention(%x: !x, %positions: !places, %slots: !places, %input_norm: !norm,
                            %q_proj: !w_q {kernel.layout = #linear}, %k_proj: !w_kv {kernel.layout = #linear},
                            %v_proj: !w_kv {kernel.layout = #linear}, %q_norm: !head, %k_norm: !head, %table: !table,
                            %keys: !cache, %values: !cache)
    -> (!q {kernel.name = "q"}, !cache {kernel.name = "new_keys", kernel.overwrites = "keys"},
        !cache {kernel.name = "new_values", kernel.overwrites = "values"}) attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %input_norm eps(1.0e-6) round_before_weight : (!x, !norm) -> !x
  %q0 = kernel.matmul %n, %q_proj : (!x, !w_q) -> !q
  %k0 = kernel.matmul %n, %k_proj : (!x, !w_kv) -> !kv
  %v = kernel.matmul %n, %v_proj : (!x, !w_kv) -> !kv
  %q1 = kernel.rms_norm %q0, %q_norm eps(1.0e-6) group(128) round_before_weight : (!q, !head) -> !q
  %k1 = kernel.rms_norm %k0, %k_norm eps(1.0e-6) group(128) round_before_weight : (!kv, !head) -> !kv
  %q = kernel.rope %q1, %table, %positions head(128) round_products : (!q, !table, !places) -> !q
  %k = kernel.rope %k1, %table, %positions head(128) round_products : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots heads_first : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots heads_first : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !q, !cache, !cache
}

!w_gate_up = tensor<2048x1536xbf16>
!w_down = tensor<768x2048xbf16>
!both = tensor<?x1536xbf16>
!h = tensor<?x768xbf16>

func.func private @expert(%x: !x, %gate_up: !w_gate_up, %down: !w_down) -> !x {
  %both = kernel.matmul %x, %gate_up : (!x, !w_gate_up) -> !both
  %gate, %up = kernel.split %both : (!both) -> (!h, !h)
  %h = kernel.gated_act %gate, %up activation(silu) round_activation : (!h, !h) -> !h
  %y = kernel.matmul %h, %down : (!h, !w_down) -> !x
  return %y : !x
}

!w_o = tensor<4096x2048xbf16>
!w_router = tensor<2048x128xbf16>
!logits = tensor<?x128xbf16>
!ids = tensor<?x8xi32>
!shares = tensor<?x8xbf16>
!all_gate_up = tensor<128x2048x1536xbf16>
!all_down = tensor<128x768x2048xbf16>

func.func @after_attention(%x: !x, %attended: !q, %o_proj: !w_o {kernel.layout = #linear}, %mlp_norm: !norm,
                           %router: !w_router {kernel.layout = #linear},
                           %gate_up_proj: !all_gate_up {kernel.layout = #linear},
                           %down_proj: !all_down {kernel.layout = #linear}) -> (!x {kernel.name = "y"}) {
  %o = kernel.matmul %attended, %o_proj : (!q, !w_o) -> !x
  %residual = arith.addf %x, %o : !x
  %n = kernel.rms_norm %residual, %mlp_norm eps(1.0e-6) round_before_weight : (!x, !norm) -> !x
  %logits = kernel.matmul %n, %router : (!x, !w_router) -> !logits
  %ids, %shares = kernel.route %logits top(8) score(softmax) normalize : (!logits) -> (!ids, !shares)
  %mixed = kernel.experts @expert(%n, %gate_up_proj, %down_proj) ids(%ids) weights(%shares)
      : (!x, !all_gate_up, !all_down, !ids, !shares) -> !x
  %y = arith.addf %residual, %mixed : !x
  return %y : !x
}
