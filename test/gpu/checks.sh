# shellcheck shell=bash
# What the GPU suite checks. `pack` defines the four words and sources this file.
# Periods are prime, or an odd number of blocks, so that no tile lines up with them.

any_rows=(1 2 7 255 256 1000 4096)
whole_blocks=(128 512 1152 8192)
product_rows=(1 2 8 15 16 17 32 33 48 64 65 100 128 129 192 256 257 300 400 512 513 1100 2048 4096 8193)

program rms_norm examples/rms_norm.mlir
check rms_norm 5 && same_bits 37 0 "${any_rows[@]}" 9450
check rms_norm_wide 2 && same_bits 3 0 1 255 256 1000

for width in 128 576 769; do
  program "rms_norm_d$width" examples/rms_norm.mlir "x=?x$width" "w=$width"
  check rms_norm 37 && same_bits 37 0 "${any_rows[@]}" 65537
done
program rms_norm_d131072 examples/rms_norm.mlir 'x=?x131072' w=131072
check rms_norm_wide 1 && same_bits 3 0 1 7 300

# Byte offsets pass 2^32, and then element offsets do.
program rms_norm_d256 examples/rms_norm.mlir 'x=?x256' w=256
check rms_norm 3 && same_bits 509 0 $((2 ** 23 + 16)) $((2 ** 24 + 16))

program blockwise_quant examples/blockwise_quant.mlir
check act_quant_lhs 5 && same_bits 37 0 "${any_rows[@]}" $((2 ** 20 + 3))
for entry in act_quant_rhs act_quant_transposed_lhs weight_quant_rhs weight_quant_transposed_rhs; do
  check $entry 3 && same_bits 384 0 "${whole_blocks[@]}"
  same_bits 384 0 $((2 ** 20 + 128))
done

# More rows than a grid's second dimension can count.
program blockwise_quant_d128 examples/blockwise_quant.mlir 'x=?x128'
check act_quant_lhs 3 && same_bits 509 0 65536 262141

for width in 576 769; do
  program "blockwise_quant_d$width" examples/blockwise_quant.mlir "x=?x$width"
  for entry in act_quant_{lhs,rhs,transposed_lhs} weight_quant_{rhs,transposed_rhs}; do
    check "$entry" 131
  done
done

program fused_quant examples/fused_quant.mlir
check norm_quant 5 && same_bits 37 0 "${any_rows[@]}" 9450
check add_norm_quant 5 && same_bits 37 0 "${any_rows[@]}"
check silu_mul_quant 2 3 && same_bits 37 14336 "${any_rows[@]}"
same_bits 3 $((2 ** 30 - 14336)) 3

program awkward test/gpu/Inputs/awkward.mlir
check strided_norm 5 3 && same_bits 37 576 "${any_rows[@]}"
same_bits 3 $((2 ** 30 - 1536)) 3 5
check strided_transpose 131 5
check tensorwise 37 && same_bits 37 0 37 256 100001
check columnwise 131 && same_bits 131 0 131 1000 100001
check recipes 37 && same_bits 37 0 "${any_rows[@]}"

program all_ops examples/all_ops.mlir
for entry in layer_norm_static head_norm dequantize soft_cap gate_backward; do
  check $entry 7 8 && same_bits 37 0 "${any_rows[@]}"
done
check norm_backward 67
check linear_bias 5 && close 0.005 "${product_rows[@]}"
check fp8_mlp 5 && close 0.05 "${product_rows[@]}"

program swiglu examples/swiglu.mlir
check swiglu 3 && close 0.005 "${product_rows[@]}"

program fp8_linear examples/fp8_linear.mlir
check linear_rowwise 5 && close 0.01 "${product_rows[@]}"
check linear_tensorwise 5 && close 0.01 "${product_rows[@]:2}"

program fp8_mlp_block examples/fp8_mlp_block.mlir
check mlp_block 3 && close 0.04 "${product_rows[@]}"

# The same kernels at sizes that compute-sanitizer gets through, and with ragged tiles.
program fp8_mlp_block_small examples/fp8_mlp_block.mlir 'x=?x512' norm=512 \
  w_gate=512x1408 s_gate=4x11 w_up=512x1408 s_up=4x11 w_down=1408x512 s_down=11x4
check mlp_block 5 && close 0.04 "${product_rows[@]}"

program products test/gpu/Inputs/products.mlir
check ragged_bf16 5 && close 0.005 "${product_rows[@]}"
check ragged_fp8 5 && close 0.005 "${product_rows[@]}"
check batched_f16 0

program fp8_linear_backward_small examples/fp8_linear_backward.mlir 'dy=?x384' 'x=?x256' w=384x256
check linear_backward 300

program routers test/Run/routers.mlir
for entry in fused qwen2 deepseek_v4 llama4 many_groups; do
  check "$entry" 37 && same_bits 37 0 "${any_rows[@]}"
done
check widest 0
check glm 37

program moe_block_small examples/moe_block.mlir gate=16x512x256 'logits=?x16'
check routed 5 && close 0.04 "${product_rows[@]}"
program moe_block_small examples/moe_block.mlir gate=16x512x256 router=512x16
check moe_block 70

program deepseek_moe_small examples/deepseek_moe.mlir gate=32x512x256 router=512x32 shared_gate=512x256
check deepseek_moe 70

# GEMMs that do the work of the launches before them.
program prologues test/Run/prologues.mlir
check same_warps 2
check three_norms 2
program prologues_routed examples/moe_block.mlir gate=16x512x256 'logits=?x16'
check routed 1
program prologues_block examples/moe_block.mlir gate=16x512x256 router=512x16
check moe_block 2

program experts_combine test/Conversion/experts-combine.mlir
check mix 131 && same_bits 131 0 "${any_rows[@]}"

program expert_parallel_small examples/expert_parallel.mlir gate=4x512x256
check normal 5 && close 0.04 "${product_rows[@]}"
check low_latency 150

program experts test/Run/experts.mlir
for entry in biased ungated rowwise no_product; do
  check "$entry" 37 && close 0.02 1 64 300 4096
done
# The slots' results pass 2^32 elements, and then the experts' weights do.
check many_slots 5 && close 0.005 $((2 ** 21 + 3))
check far_apart 9 && add_line 9 0.005 $((2 ** 25)) 9 300

weights=(w_gate=384x128 w_up=384x128 w_down=128x384)
for recipe in bf16 fp8; do
  program "mlp_$recipe" "examples/training/mlp_$recipe.mlir" 'x=?x128' "${weights[@]}"
  check mlp_forward 70
  program "mlp_$recipe" "examples/training/mlp_$recipe.mlir" {x,dy}'=?x128' {gate,up}'=?x384' "${weights[@]}"
  check mlp_backward 200
done

# Written schedules, for the paths that the model takes only at large sizes.
program schedules test/Simulator/Programs/schedules.mlir
for entry in split_tail shared_rows swapped_split strips_of_64 strips_of_32 narrow_factors sliced; do
  check "$entry" 5 && close 0.005 "${product_rows[@]}"
done
for entry in late_factors layers sliced_groups; do
  check "$entry" 300
done

program fine_tiles test/Simulator/Programs/fine-tiles.mlir
for entry in scaled_later residual halved turns three; do
  check "$entry" 5 && close 0.005 "${product_rows[@]}"
done
check gated 1000

program turns test/Simulator/Programs/turns.mlir
for entry in plain shared swapped; do
  check "$entry" 5 && close 0.005 "${product_rows[@]}"
done

program remainder test/Simulator/Programs/remainder.mlir
check gated 1029
check residual 5 && close 0.005 "${product_rows[@]}"
check invariant 3 && same_bits 37 0 sms=7 "${product_rows[@]}"

program gradients test/Run/gradients.mlir
for entry in no_weight frozen_weight shared_bias; do
  check "$entry" 67
done

program formats test/gpu/Inputs/formats.mlir
for entry in mxfp8 norm_mxfp4 gate_nvfp4 linear_nvfp4 int4 int4_zeros int4_down_columns \
  widen_int4 widen_nvfp4 widen_mxfp8; do
  check "$entry" 133
done
for entry in linear_mxfp8 linear_squares; do
  check "$entry" 5 && close 0.005 "${product_rows[@]}"
done

program decoding test/gpu/Inputs/decoding.mlir
for entry in gate_to_mxfp8 transposed fp8_blocks experts; do
  check "$entry" 133
done
program decoding_fp8 test/gpu/Inputs/decoding-fp8.mlir
for entry in rowwise teams widened experts; do
  check "$entry" 133
done
program decoding_schedules test/gpu/Inputs/decoding-schedules.mlir
for entry in split_tail paired paired_plain two_heights; do
  check "$entry" 333
done
program int4_mlp_block examples/int4_mlp_block.mlir 'x=?x1024' q_gate=1024x1408
check int4_block 5 && close 0.01 "${product_rows[@]}"

program columns test/Run/columns.mlir
for entry in around_attention rope_in_place one_cache split_of_norm norm_of_concat concat_of_norms interleaved \
  thirds activations adaptive_norm for_each_head gemma_norms; do
  check "$entry" 11
done

program projections test/Run/projections.mlir
for entry in joined_fp8 joined_with_bias separate heads_of_256 halves_fp8 interleaved_fp8 concat_of_weights \
  interleaved_weights heads_in_slices transposed_fp8; do
  check "$entry" 70
done

program projections_decoded test/Run/projections-decoded.mlir
for entry in qkv heads_of_96 halves interleaved; do
  check "$entry" 3
done

# The cost model's own schedules, at a few rows and at many.
for family in llama qwen3 gemma3 gpt_oss; do
  caches=(keys=20x16x8x128 values=20x16x8x128)
  [ $family != gemma3 ] || caches=(cache=20x2x16x4x256)
  [ $family != gpt_oss ] || caches=(keys=20x16x8x64 values=20x16x8x64)
  for m in 3 300; do
    program "${family}_$m" "examples/layers/$family.mlir" 'x=?x512' "${caches[@]}"
    check before_attention $m
  done
done

program invariant test/gpu/Inputs/invariant.mlir
for entry in bf16 wide fine blockwise fast_accum int4 heads mixture; do
  check "$entry" 3 && same_bits 37 0 sms=7 "${product_rows[@]}"
done
