// The ops around attention without a GEMM, at Qwen3-8B's sizes. The caches hold 16384 tokens.
!q = tensor<?x4096xbf16>
!kv = tensor<?x1024xbf16>
!qkv = tensor<?x6144xbf16>
!head = tensor<128xbf16>
!table = tensor<16384x128xbf16>
!places = tensor<?xi64>
!cache = tensor<1024x16x8x128xbf16>

func.func @split(%qkv: !qkv) -> (!q, !kv, !kv) {
  %q, %k, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  return %q, %k, %v : !q, !kv, !kv
}

func.func @concat(%q: !q, %k: !kv, %v: !kv) -> !qkv {
  %qkv = kernel.concat %q, %k, %v : (!q, !kv, !kv) -> !qkv
  return %qkv : !qkv
}

func.func @rope(%q: !q, %k: !kv, %table: !table, %positions: !places) -> (!q, !kv) {
  %new_q = kernel.rope %q, %table, %positions head(128) : (!q, !table, !places) -> !q
  %new_k = kernel.rope %k, %table, %positions head(128) : (!kv, !table, !places) -> !kv
  return %new_q, %new_k : !q, !kv
}

func.func @cache_write(%k: !kv, %v: !kv, %slots: !places, %keys: !cache, %values: !cache)
    -> (!cache {kernel.overwrites = "keys"}, !cache {kernel.overwrites = "values"}) {
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %new_keys, %new_values : !cache, !cache
}

func.func @heads(%qkv: !qkv, %q_norm: !head, %k_norm: !head, %table: !table, %positions: !places, %slots: !places,
                 %keys: !cache, %values: !cache)
    -> (!q, !cache {kernel.overwrites = "keys"}, !cache {kernel.overwrites = "values"})
    attributes {kernel.max_launches = 1} {
  %q0, %k0, %v = call @split(%qkv) : (!qkv) -> (!q, !kv, !kv)
  %q1 = kernel.rms_norm %q0, %q_norm eps(1.0e-6) group(128) : (!q, !head) -> !q
  %k1 = kernel.rms_norm %k0, %k_norm eps(1.0e-6) group(128) : (!kv, !head) -> !kv
  %q, %k = call @rope(%q1, %k1, %table, %positions) : (!q, !kv, !table, !places) -> (!q, !kv)
  %new_keys, %new_values = call @cache_write(%k, %v, %slots, %keys, %values)
      : (!kv, !kv, !places, !cache, !cache) -> (!cache, !cache)
  return %q, %new_keys, %new_values : !q, !cache, !cache
}
