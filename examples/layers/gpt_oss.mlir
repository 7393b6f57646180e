// A layer of gpt-oss-20b in bf16, on both sides of attention. Every projection has a bias, which is added in f32 as
// PyTorch's Linear does. A token takes 4 of 32 experts, whose gate and up columns alternate.
#linear = #kernel.layout<col_major>
!x = tensor<?x2880xbf16>
!norm = tensor<2880xbf16>
!q = tensor<?x4096xbf16>
!kv = tensor<?x512xbf16>
!qkv = tensor<?x5120xbf16>
!qkv_sums = tensor<?x5120xf32>
!w_qkv = tensor<2880x5120xbf16>
!b_qkv = tensor<5120xbf16>
!table = tensor<131072x64xbf16>
!places = tensor<?xi64>
!cache = tensor<2048x16x8x64xbf16>

func.func @before_attention(%x: !x, %positions: !places, %slots: !places, %input_norm: !norm,
                            %qkv_proj: !w_qkv {kernel.layout = #linear}, %qkv_bias: !b_qkv, %table: !table,
                            %keys: !cache, %values: !cache)
    -> (!q {kernel.name = "q"}, !cache {kernel.name = "new_keys", kernel.overwrites = "keys"},
        !cache {kernel.name = "new_values", kernel.overwrites = "values"}) attributes {kernel.max_launches = 2} {
  %n = kernel.rms_norm %x, %input_norm eps(1.0e-5) : (!x, !norm) -> !x
  %product = kernel.matmul %n, %qkv_proj : (!x, !w_qkv) -> !qkv_sums
  %biases = kernel.broadcast %qkv_bias : (!b_qkv) -> !qkv
  %wide_biases = arith.extf %biases : !qkv to !qkv_sums
  %sums = arith.addf %product, %wide_biases : !qkv_sums
  %qkv = arith.truncf %sums : !qkv_sums to !qkv
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  %q = kernel.rope %q0, %table, %positions head(64) round_products : (!q, !table, !places) -> !q
  %k = kernel.rope %k0, %table, %positions head(64) round_products : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !q, !cache, !cache
}

!w_gate_up = tensor<2880x5760xbf16>
!b_gate_up = tensor<5760xbf16>
!w_down = tensor<2880x2880xbf16>
!both = tensor<?x5760xbf16>
!h = tensor<?x2880xbf16>

// An expert's biases are added after the rounding.
func.func private @expert(%x: !x, %gate_up: !w_gate_up, %gate_up_bias: !b_gate_up, %down: !w_down, %down_bias: !norm) -> !x {
  %product = kernel.matmul %x, %gate_up : (!x, !w_gate_up) -> !both
  %biases = kernel.broadcast %gate_up_bias : (!b_gate_up) -> !both
  %both = arith.addf %product, %biases : !both
  %gate, %up = kernel.split %both interleaved : (!both) -> (!h, !h)
  %h = kernel.gated_act %gate, %up activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) round_activation : (!h, !h) -> !h
  %out = kernel.matmul %h, %down : (!h, !w_down) -> !x
  %out_biases = kernel.broadcast %down_bias : (!norm) -> !x
  %y = arith.addf %out, %out_biases : !x
  return %y : !x
}

!x_sums = tensor<?x2880xf32>
!w_o = tensor<4096x2880xbf16>
!w_router = tensor<2880x32xbf16>
!b_router = tensor<32xbf16>
!logits = tensor<?x32xbf16>
!logit_sums = tensor<?x32xf32>
!ids = tensor<?x4xi32>
!shares = tensor<?x4xbf16>
!all_gate_up = tensor<32x2880x5760xbf16>
!all_gate_up_bias = tensor<32x5760xbf16>
!all_down = tensor<32x2880x2880xbf16>
!all_down_bias = tensor<32x2880xbf16>

func.func @after_attention(%x: !x, %attended: !q, %o_proj: !w_o {kernel.layout = #linear}, %o_bias: !norm, %mlp_norm: !norm,
                           %router: !w_router {kernel.layout = #linear}, %router_bias: !b_router,
                           %gate_up_proj: !all_gate_up, %gate_up_bias: !all_gate_up_bias,
                           %down_proj: !all_down, %down_bias: !all_down_bias) -> (!x {kernel.name = "y"}) {
  %product = kernel.matmul %attended, %o_proj : (!q, !w_o) -> !x_sums
  %o_biases = kernel.broadcast %o_bias : (!norm) -> !x
  %wide_o_biases = arith.extf %o_biases : !x to !x_sums
  %sums = arith.addf %product, %wide_o_biases : !x_sums
  %o = arith.truncf %sums : !x_sums to !x
  %residual = arith.addf %x, %o : !x
  %n = kernel.rms_norm %residual, %mlp_norm eps(1.0e-5) : (!x, !norm) -> !x

  %scores = kernel.matmul %n, %router : (!x, !w_router) -> !logit_sums
  %router_biases = kernel.broadcast %router_bias : (!b_router) -> !logits
  %wide_router_biases = arith.extf %router_biases : !logits to !logit_sums
  %logit_sums = arith.addf %scores, %wide_router_biases : !logit_sums
  %logits = arith.truncf %logit_sums : !logit_sums to !logits
  %ids, %shares = kernel.route %logits top(4) score(softmax) normalize : (!logits) -> (!ids, !shares)
  %mixed = kernel.experts @expert(%n, %gate_up_proj, %gate_up_bias, %down_proj, %down_bias) ids(%ids) weights(%shares)
      : (!x, !all_gate_up, !all_gate_up_bias, !all_down, !all_down_bias, !ids, !shares) -> !x
  %y = arith.addf %residual, %mixed : !x
  return %y : !x
}
