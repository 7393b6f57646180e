// The block of examples/fp8_mlp_block.mlir with and without kernel.batch_invariant, for kernel-bench --variants.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!xq = tensor<?x4096xf8E4M3FN>
!xs = tensor<?x32xf32>
!h = tensor<?x14336xbf16>
!hq = tensor<?x14336xf8E4M3FN>
!hs = tensor<?x112xf32>
!w_in = tensor<4096x14336xf8E4M3FN>
!s_in = tensor<32x112xf32>
!w_out = tensor<14336x4096xf8E4M3FN>
!s_out = tensor<112x32xf32>

func.func @block__plain(%x: !x, %norm: tensor<4096xbf16>,
                        %w_gate: !w_in {kernel.layout = #col}, %s_gate: !s_in {kernel.layout = #col},
                        %w_up: !w_in {kernel.layout = #col}, %s_up: !s_in {kernel.layout = #col},
                        %w_down: !w_out {kernel.layout = #col}, %s_down: !s_out {kernel.layout = #col}) -> !x
    attributes {kernel.max_launches = 3} {
  %n = kernel.rms_norm %x, %norm eps(1.0e-5) : (!x, tensor<4096xbf16>) -> !x
  %nq, %ns = kernel.quantize %n block(1, 128) : (!x) -> (!xq, !xs)
  %gate = kernel.scaled_matmul %nq scale(%ns) block(1, 128), %w_gate scale(%s_gate) block(128, 128)
      : (!xq, !xs, !w_in, !s_in) -> !h
  %up = kernel.scaled_matmul %nq scale(%ns) block(1, 128), %w_up scale(%s_up) block(128, 128)
      : (!xq, !xs, !w_in, !s_in) -> !h
  %h = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  %hq, %hs = kernel.quantize %h block(1, 128) : (!h) -> (!hq, !hs)
  %down = kernel.scaled_matmul %hq scale(%hs) block(1, 128), %w_down scale(%s_down) block(128, 128)
      : (!hq, !hs, !w_out, !s_out) -> !x
  %y = arith.addf %x, %down : !x
  return %y : !x
}

func.func @block__invariant(%x: !x, %norm: tensor<4096xbf16>,
                            %w_gate: !w_in {kernel.layout = #col}, %s_gate: !s_in {kernel.layout = #col},
                            %w_up: !w_in {kernel.layout = #col}, %s_up: !s_in {kernel.layout = #col},
                            %w_down: !w_out {kernel.layout = #col}, %s_down: !s_out {kernel.layout = #col}) -> !x
    attributes {kernel.batch_invariant, kernel.max_launches = 3} {
  %y = call @block__plain(%x, %norm, %w_gate, %s_gate, %w_up, %s_up, %w_down, %s_down)
      : (!x, tensor<4096xbf16>, !w_in, !s_in, !w_in, !s_in, !w_out, !s_out) -> !x
  return %y : !x
}
