// What comes before attention in Qwen3-8B, in FP8, and in Llama-3-8B, in bf16. Each `_bare` entry has only the norm and
// the GEMM. The caches hold 4096 tokens.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!norm = tensor<4096xbf16>
!codes = tensor<?x4096xf8E4M3FN>
!scales = tensor<?x32xf32>
!w8 = tensor<4096x6144xf8E4M3FN>
!s = tensor<32x48xf32>
!w = tensor<4096x6144xbf16>
!qkv = tensor<?x6144xbf16>
!kv = tensor<?x1024xbf16>
!head = tensor<128xbf16>
!table = tensor<8192x128xbf16>
!places = tensor<?xi64>
!cache = tensor<256x16x8x128xbf16>

func.func @qwen3_bare(%x: !x, %norm: !norm, %w: !w8 {kernel.layout = #col}, %s: !s {kernel.layout = #col}) -> !qkv {
  %n = kernel.rms_norm %x, %norm eps(1.0e-6) : (!x, !norm) -> !x
  %codes, %scales = kernel.quantize %n block(1, 128) : (!x) -> (!codes, !scales)
  %qkv = kernel.scaled_matmul %codes scale(%scales) block(1, 128), %w scale(%s) block(128, 128)
      : (!codes, !scales, !w8, !s) -> !qkv
  return %qkv : !qkv
}

func.func @qwen3(%x: !x, %norm: !norm, %w: !w8 {kernel.layout = #col}, %s: !s {kernel.layout = #col}, %q_norm: !head,
                 %k_norm: !head, %table: !table, %positions: !places, %slots: !places, %keys: !cache, %values: !cache)
    -> (!x, !cache {kernel.overwrites = "keys"}, !cache {kernel.overwrites = "values"})
    attributes {kernel.max_launches = 2} {
  %qkv = call @qwen3_bare(%x, %norm, %w, %s) : (!x, !norm, !w8, !s) -> !qkv
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!x, !kv, !kv)
  %q1 = kernel.rms_norm %q0, %q_norm eps(1.0e-6) group(128) round_before_weight : (!x, !head) -> !x
  %k1 = kernel.rms_norm %k0, %k_norm eps(1.0e-6) group(128) round_before_weight : (!kv, !head) -> !kv
  %q = kernel.rope %q1, %table, %positions head(128) : (!x, !table, !places) -> !x
  %k = kernel.rope %k1, %table, %positions head(128) : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !x, !cache, !cache
}

func.func @llama_bare(%x: !x, %norm: !norm, %w: !w {kernel.layout = #col}) -> !qkv {
  %n = kernel.rms_norm %x, %norm eps(1.0e-6) : (!x, !norm) -> !x
  %qkv = kernel.matmul %n, %w : (!x, !w) -> !qkv
  return %qkv : !qkv
}

func.func @llama(%x: !x, %norm: !norm, %w: !w {kernel.layout = #col}, %table: !table, %positions: !places,
                 %slots: !places, %keys: !cache, %values: !cache)
    -> (!x, !cache {kernel.overwrites = "keys"}, !cache {kernel.overwrites = "values"})
    attributes {kernel.max_launches = 2} {
  %qkv = call @llama_bare(%x, %norm, %w) : (!x, !norm, !w) -> !qkv
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!x, !kv, !kv)
  %q = kernel.rope %q0, %table, %positions head(128) : (!x, !table, !places) -> !x
  %k = kernel.rope %k0, %table, %positions head(128) : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !x, !cache, !cache
}
