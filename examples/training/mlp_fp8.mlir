// Forward and backward of a gated MLP in blockwise FP8, by torchao's training recipe, at Llama-3-8B's sizes.
// Activations and gradients have a scale for each 128 along the product's K, and weights for each 128x128 block.
// Weights and their gradients are [N, K] in bf16, as in PyTorch, and are quantized at every step.
//
// A type's name gives its rows and columns: m tokens, d model width, h hidden width. A capital counts blocks of 128.
!md = tensor<?x4096xbf16>
!md8 = tensor<?x4096xf8E4M3FN>
!mh = tensor<?x14336xbf16>
!mh8 = tensor<?x14336xf8E4M3FN>
!dm = tensor<4096x?xbf16>
!dm8 = tensor<4096x?xf8E4M3FN>
!hm = tensor<14336x?xbf16>
!hm8 = tensor<14336x?xf8E4M3FN>
!hd = tensor<14336x4096xbf16>
!hd8 = tensor<14336x4096xf8E4M3FN>
!dh = tensor<4096x14336xbf16>
!dh8 = tensor<4096x14336xf8E4M3FN>
!mD = tensor<?x32xf32>
!mH = tensor<?x112xf32>
!dM = tensor<4096x?xf32>
!hM = tensor<14336x?xf32>
!Md = tensor<?x4096xf32>
!Mh = tensor<?x14336xf32>
!HD = tensor<112x32xf32>
!DH = tensor<32x112xf32>

func.func @mlp_forward(%x: !md, %w_gate: !hd, %w_up: !hd, %w_down: !dh)
    -> (!md {kernel.name = "y"}, !mh {kernel.name = "gate"}, !mh {kernel.name = "up"}) {
  %wg_t = kernel.transpose %w_gate : (!hd) -> !dh
  %wg, %wg_s = kernel.quantize %wg_t block(128, 128) : (!dh) -> (!dh8, !DH)
  %wu_t = kernel.transpose %w_up : (!hd) -> !dh
  %wu, %wu_s = kernel.quantize %wu_t block(128, 128) : (!dh) -> (!dh8, !DH)
  %wd_t = kernel.transpose %w_down : (!dh) -> !hd
  %wd, %wd_s = kernel.quantize %wd_t block(128, 128) : (!hd) -> (!hd8, !HD)

  %xq, %xq_s = kernel.quantize %x block(1, 128) : (!md) -> (!md8, !mD)
  %gate = kernel.scaled_matmul %xq scale(%xq_s) block(1, 128), %wg scale(%wg_s) block(128, 128)
      : (!md8, !mD, !dh8, !DH) -> !mh
  %up = kernel.scaled_matmul %xq scale(%xq_s) block(1, 128), %wu scale(%wu_s) block(128, 128)
      : (!md8, !mD, !dh8, !DH) -> !mh
  %h = kernel.gated_act %gate, %up activation(silu) : (!mh, !mh) -> !mh
  %hq, %hq_s = kernel.quantize %h block(1, 128) : (!mh) -> (!mh8, !mH)
  %y = kernel.scaled_matmul %hq scale(%hq_s) block(1, 128), %wd scale(%wd_s) block(128, 128)
      : (!mh8, !mH, !hd8, !HD) -> !md
  return %y, %gate, %up : !md, !mh, !mh
}

func.func @mlp_backward(%dy: !md, %x: !md, %gate: !mh, %up: !mh, %w_gate: !hd, %w_up: !hd, %w_down: !dh)
    -> (!md {kernel.name = "dx"}, !hd {kernel.name = "dw_gate"}, !hd {kernel.name = "dw_up"},
        !dh {kernel.name = "dw_down"}) {
  %wg, %wg_s = kernel.quantize %w_gate block(128, 128) : (!hd) -> (!hd8, !HD)
  %wu, %wu_s = kernel.quantize %w_up block(128, 128) : (!hd) -> (!hd8, !HD)
  %wd, %wd_s = kernel.quantize %w_down block(128, 128) : (!dh) -> (!dh8, !DH)

  %dyq, %dyq_s = kernel.quantize %dy block(1, 128) : (!md) -> (!md8, !mD)
  %dh = kernel.scaled_matmul %dyq scale(%dyq_s) block(1, 128), %wd scale(%wd_s) block(128, 128)
      : (!md8, !mD, !dh8, !DH) -> !mh
  %dgate, %dup = kernel.gated_act_backward %dh, %gate, %up activation(silu) : (!mh, !mh, !mh) -> (!mh, !mh)
  %dgq, %dgq_s = kernel.quantize %dgate block(1, 128) : (!mh) -> (!mh8, !mH)
  %duq, %duq_s = kernel.quantize %dup block(1, 128) : (!mh) -> (!mh8, !mH)
  %dx_gate = kernel.scaled_matmul %dgq scale(%dgq_s) block(1, 128), %wg scale(%wg_s) block(128, 128)
      : (!mh8, !mH, !hd8, !HD) -> !md
  %dx_up = kernel.scaled_matmul %duq scale(%duq_s) block(1, 128), %wu scale(%wu_s) block(128, 128)
      : (!mh8, !mH, !hd8, !HD) -> !md
  %dx = arith.addf %dx_gate, %dx_up : !md

  // The weights' gradients sum over the tokens, so their operands are quantized along m.
  %h = kernel.gated_act %gate, %up activation(silu) : (!mh, !mh) -> !mh
  %hq, %hq_s = kernel.quantize %h block(128, 1) : (!mh) -> (!mh8, !Mh)
  %dy_t = kernel.transpose %dy : (!md) -> !dm
  %dytq, %dytq_s = kernel.quantize %dy_t block(1, 128) : (!dm) -> (!dm8, !dM)
  %dw_down = kernel.scaled_matmul %dytq scale(%dytq_s) block(1, 128), %hq scale(%hq_s) block(128, 1)
      : (!dm8, !dM, !mh8, !Mh) -> !dh
  %xq, %xq_s = kernel.quantize %x block(128, 1) : (!md) -> (!md8, !Md)
  %dgate_t = kernel.transpose %dgate : (!mh) -> !hm
  %dgtq, %dgtq_s = kernel.quantize %dgate_t block(1, 128) : (!hm) -> (!hm8, !hM)
  %dw_gate = kernel.scaled_matmul %dgtq scale(%dgtq_s) block(1, 128), %xq scale(%xq_s) block(128, 1)
      : (!hm8, !hM, !md8, !Md) -> !hd
  %dup_t = kernel.transpose %dup : (!mh) -> !hm
  %dutq, %dutq_s = kernel.quantize %dup_t block(1, 128) : (!hm) -> (!hm8, !hM)
  %dw_up = kernel.scaled_matmul %dutq scale(%dutq_s) block(1, 128), %xq scale(%xq_s) block(128, 1)
      : (!hm8, !hM, !md8, !Md) -> !hd
  return %dx, %dw_gate, %dw_up, %dw_down : !md, !hd, !hd, !dh
}
