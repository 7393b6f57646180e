// A qwen3_moe model in f16, as kernel-import wrote it. This is rank 1 of --tp 2; the ranks' y add up. A ? is the number
// of tokens. A matrix is [inputs, outputs], so a column-major one lies in memory as a Linear's weight does.
// bindings.json says where each weight comes from, by its name: edit the ops freely, but keep the weights' names, types
// and layouts.

#col = #kernel.layout<col_major>
#arranged_codes = #kernel.layout<col_major, arranged_codes>
#arranged_scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x32xf16>
!positions = tensor<?xi64>
!q_proj = tensor<32x32xf16>
!q = tensor<?x32xf16>
!k_proj = tensor<32x32xf16>
!kv = tensor<?x32xf16>
!v_proj = tensor<32x32xf16>
!rope_table = tensor<16x32xf16>
!o_proj = tensor<32x32xf16>
!router = tensor<32x2xf16>
!logits = tensor<?x2xf16>
!ids = tensor<?x2xi32>
!weights = tensor<?x2xf16>
!expert_gate_proj = tensor<32x32xui4>
!expert_gate_proj_f16 = tensor<32x32xf16>
!expert_up_proj = tensor<32x32xui4>
!expert_up_proj_f16 = tensor<32x32xf16>
!expert_down_proj = tensor<32x32xui4>
!expert_down_proj_f16 = tensor<32x32xf16>
!all_expert_gate_proj = tensor<2x32x32xui4>
!all_expert_up_proj = tensor<2x32x32xui4>
!all_expert_down_proj = tensor<2x32x32xui4>

// Layer 0. From the layer's input to attention's q, k and v. The softmax scale is left to attention.
func.func @qkv(
    %x: !x,
    %positions: !positions,
    %norm: tensor<32xf16>,                   // input_layernorm.weight
    %q_proj: !q_proj {kernel.layout = #col}, // self_attn.q_proj.weight
    %q_norm: tensor<32xf16>,                 // self_attn.q_norm.weight
    %k_proj: !k_proj {kernel.layout = #col}, // self_attn.k_proj.weight
    %k_norm: tensor<32xf16>,                 // self_attn.k_norm.weight
    %v_proj: !v_proj {kernel.layout = #col}, // self_attn.v_proj.weight
    %rope_table: !rope_table
) -> (!q {kernel.name = "q"}, !kv {kernel.name = "k"}, !kv {kernel.name = "v"}) {
  %x_normed = kernel.rms_norm %x, %norm eps(1.0e-06) round_before_weight : (!x, tensor<32xf16>) -> !x
  %q = kernel.matmul %x_normed, %q_proj : (!x, !q_proj) -> !q
  %q_normed = kernel.rms_norm %q, %q_norm eps(1.0e-06) round_before_weight : (!q, tensor<32xf16>) -> !q
  %k = kernel.matmul %x_normed, %k_proj : (!x, !k_proj) -> !kv
  %k_normed = kernel.rms_norm %k, %k_norm eps(1.0e-06) round_before_weight : (!kv, tensor<32xf16>) -> !kv
  %v = kernel.matmul %x_normed, %v_proj : (!x, !v_proj) -> !kv
  %q_rotated = kernel.rope %q_normed, %rope_table, %positions head(32) round_products
      : (!q, !rope_table, !positions) -> !q
  %k_rotated = kernel.rope %k_normed, %rope_table, %positions head(32) round_products
      : (!kv, !rope_table, !positions) -> !kv
  return %q_rotated, %k_rotated, %v : !q, !kv, !kv
}

// Layer 0. Attention's output projection. Rank 0 adds the residual.
func.func @attention_out(
    %x: !x,
    %attended: !q,
    %o_proj: !o_proj {kernel.layout = #col}  // self_attn.o_proj.weight
) -> (!x {kernel.name = "y"}) {
  %out = kernel.matmul %attended, %o_proj : (!q, !o_proj) -> !x
  return %out : !x
}

// One expert of @mlp.
func.func private @expert(
    %x: !x,
    %gate_proj: !expert_gate_proj,
    %gate_proj_scales: tensor<1x32xf16>,
    %gate_proj_zeros: tensor<1x32xui4>,
    %up_proj: !expert_up_proj,
    %up_proj_scales: tensor<1x32xf16>,
    %up_proj_zeros: tensor<1x32xui4>,
    %down_proj: !expert_down_proj,
    %down_proj_scales: tensor<1x32xf16>,
    %down_proj_zeros: tensor<1x32xui4>
) -> (!x) {
  %gate_proj_decoded = kernel.dequantize %gate_proj, %gate_proj_scales zero(%gate_proj_zeros) block(32, 1)
      : (!expert_gate_proj, tensor<1x32xf16>, tensor<1x32xui4>) -> !expert_gate_proj_f16
  %up_proj_decoded = kernel.dequantize %up_proj, %up_proj_scales zero(%up_proj_zeros) block(32, 1)
      : (!expert_up_proj, tensor<1x32xf16>, tensor<1x32xui4>) -> !expert_up_proj_f16
  %down_proj_decoded = kernel.dequantize %down_proj, %down_proj_scales zero(%down_proj_zeros) block(32, 1)
      : (!expert_down_proj, tensor<1x32xf16>, tensor<1x32xui4>) -> !expert_down_proj_f16
  %mlp = kernel.gated_mlp %x, %gate_proj_decoded, %up_proj_decoded, %down_proj_decoded activation(silu) round_activation
      : (!x, !expert_gate_proj_f16, !expert_up_proj_f16, !expert_down_proj_f16) -> !x
  return %mlp : !x
}

// Layer 0. The router with its experts. Rank 0 adds the residual.
func.func @mlp(
    %x: !x,
    %norm: tensor<32xf16>,                                                           // post_attention_layernorm.weight
    %router: !router {kernel.layout = #col},                                         // mlp.gate.weight
    %expert_gate_proj: !all_expert_gate_proj {kernel.layout = #arranged_codes},      // mlp.experts.{expert}.gate_proj.qweight
    %expert_gate_proj_scales: tensor<2x1x32xf16> {kernel.layout = #arranged_scales}, // mlp.experts.{expert}.gate_proj.scales
    %expert_gate_proj_zeros: tensor<2x1x32xui4> {kernel.layout = #arranged_scales},  // mlp.experts.{expert}.gate_proj.qzeros
    %expert_up_proj: !all_expert_up_proj {kernel.layout = #arranged_codes},          // mlp.experts.{expert}.up_proj.qweight
    %expert_up_proj_scales: tensor<2x1x32xf16> {kernel.layout = #arranged_scales},   // mlp.experts.{expert}.up_proj.scales
    %expert_up_proj_zeros: tensor<2x1x32xui4> {kernel.layout = #arranged_scales},    // mlp.experts.{expert}.up_proj.qzeros
    %expert_down_proj: !all_expert_down_proj {kernel.layout = #arranged_codes},      // mlp.experts.{expert}.down_proj.qweight
    %expert_down_proj_scales: tensor<2x1x32xf16> {kernel.layout = #arranged_scales}, // mlp.experts.{expert}.down_proj.scales
    %expert_down_proj_zeros: tensor<2x1x32xui4> {kernel.layout = #arranged_scales}   // mlp.experts.{expert}.down_proj.qzeros
) -> (!x {kernel.name = "y"}) {
  %x_normed = kernel.rms_norm %x, %norm eps(1.0e-06) round_before_weight : (!x, tensor<32xf16>) -> !x

  // The router picks each token's experts.
  %logits = kernel.matmul %x_normed, %router : (!x, !router) -> !logits
  %ids, %weights = kernel.route %logits top(2) score(softmax) normalize : (!logits) -> (!ids, !weights)
  %routed = kernel.experts @expert(%x_normed, %expert_gate_proj, %expert_gate_proj_scales, %expert_gate_proj_zeros,
      %expert_up_proj, %expert_up_proj_scales, %expert_up_proj_zeros, %expert_down_proj, %expert_down_proj_scales,
      %expert_down_proj_zeros) ids(%ids) weights(%weights)
      : (!x, !all_expert_gate_proj, tensor<2x1x32xf16>, tensor<2x1x32xui4>, !all_expert_up_proj, tensor<2x1x32xf16>,
        tensor<2x1x32xui4>, !all_expert_down_proj, tensor<2x1x32xf16>, tensor<2x1x32xui4>, !ids, !weights) -> !x
  return %routed : !x
}
