// A layer of SmolLM2-135M from its input to q, k and v, with transformers' roundings.
#col = #kernel.layout<col_major>
!x = tensor<?x576xbf16>
!kv = tensor<?x192xbf16>
!w_q = tensor<576x576xbf16>
!w_kv = tensor<576x192xbf16>
!table = tensor<256x64xbf16>
!positions = tensor<?xi64>

func.func @qkv(%x: !x, %positions: !positions, %table: !table, %norm: tensor<576xbf16>, %q_proj: !w_q {kernel.layout = #col},
               %k_proj: !w_kv {kernel.layout = #col}, %v_proj: !w_kv {kernel.layout = #col})
    -> (!x {kernel.name = "q"}, !kv {kernel.name = "k"}, !kv {kernel.name = "v"}) attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) round_before_weight : (!x, tensor<576xbf16>) -> !x
  %q0 = kernel.matmul %n, %q_proj : (!x, !w_q) -> !x
  %k0 = kernel.matmul %n, %k_proj : (!x, !w_kv) -> !kv
  %v = kernel.matmul %n, %v_proj : (!x, !w_kv) -> !kv
  %q = kernel.rope %q0, %table, %positions head(64) round_products : (!x, !table, !positions) -> !x
  %k = kernel.rope %k0, %table, %positions head(64) round_products : (!kv, !table, !positions) -> !kv
  return %q, %k, %v : !x, !kv, !kv
}
