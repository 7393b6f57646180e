// A layer of Llama-3-8B in bf16, on both sides of attention. The weights are joined as vLLM loads them: q, k and v in one
// matrix, and gate and up in another. Keys and values go to vLLM's cache, of 2048 pages of 16 tokens.
#linear = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!norm = tensor<4096xbf16>
!q = tensor<?x4096xbf16>
!kv = tensor<?x1024xbf16>
!qkv = tensor<?x6144xbf16>
!w_qkv = tensor<4096x6144xbf16>
!table = tensor<8192x128xbf16>
!places = tensor<?xi64>
!cache = tensor<2048x16x8x128xbf16>

func.func @before_attention(%x: !x, %positions: !places, %slots: !places, %input_norm: !norm,
                            %qkv_proj: !w_qkv {kernel.layout = #linear}, %table: !table, %keys: !cache, %values: !cache)
    -> (!q {kernel.name = "q"}, !cache {kernel.name = "new_keys", kernel.overwrites = "keys"},
        !cache {kernel.name = "new_values", kernel.overwrites = "values"}) attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %input_norm eps(1.0e-5) round_before_weight : (!x, !norm) -> !x
  %qkv = kernel.matmul %n, %qkv_proj : (!x, !w_qkv) -> !qkv
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  %q = kernel.rope %q0, %table, %positions head(128) round_products : (!q, !table, !places) -> !q
  %k = kernel.rope %k0, %table, %positions head(128) round_products : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !q, !cache, !cache
}

!w_o = tensor<4096x4096xbf16>
!w_gate_up = tensor<4096x28672xbf16>
!w_down = tensor<14336x4096xbf16>
!both = tensor<?x28672xbf16>
!h = tensor<?x14336xbf16>

func.func @after_attention(%x: !x, %attended: !q, %o_proj: !w_o {kernel.layout = #linear}, %mlp_norm: !norm,
                           %gate_up_proj: !w_gate_up {kernel.layout = #linear},
                           %down_proj: !w_down {kernel.layout = #linear})
    -> (!x {kernel.name = "y", kernel.overwrites = "x"}) attributes {kernel.max_launches = 4} {
  %o = kernel.matmul %attended, %o_proj : (!q, !w_o) -> !x
  %residual = arith.addf %x, %o : !x
  %n = kernel.rms_norm %residual, %mlp_norm eps(1.0e-5) round_before_weight : (!x, !norm) -> !x
  %both = kernel.matmul %n, %gate_up_proj : (!x, !w_gate_up) -> !both
  %gate, %up = kernel.split %both : (!both) -> (!h, !h)
  %h = kernel.gated_act %gate, %up activation(silu) round_activation : (!h, !h) -> !h
  %mlp = kernel.matmul %h, %down_proj : (!h, !w_down) -> !x
  %y = arith.addf %residual, %mlp : !x
  return %y : !x
}
