// Returns its arguments under the names of a checkpoint's layer 3, so that kernel-run can write one.
func.func @layer(%norm: tensor<64xbf16>, %gate: tensor<160x64xbf16>, %up: tensor<160x64xbf16>, %down: tensor<64x160xbf16>)
    -> (tensor<64xbf16> {kernel.name = "model.layers.3.post_attention_layernorm.weight"},
        tensor<160x64xbf16> {kernel.name = "model.layers.3.mlp.gate_proj.weight"},
        tensor<160x64xbf16> {kernel.name = "model.layers.3.mlp.up_proj.weight"},
        tensor<64x160xbf16> {kernel.name = "model.layers.3.mlp.down_proj.weight"}) {
  return %norm, %gate, %up, %down : tensor<64xbf16>, tensor<160x64xbf16>, tensor<160x64xbf16>, tensor<64x160xbf16>
}
